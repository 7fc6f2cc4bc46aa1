"""Shaded materials, and the alpha masks that give layers their shape."""

import cv2
import numpy as np
from numpy.random import Generator

from lfsr_plugin.rendering import drawing, textures
from lfsr_plugin.rendering.drawing import make_fractal_noise, make_smooth_noise, sample_log_uniform

# The probability of each texture in a (detailed, smooth) material.
_TEXTURE_PROBABILITIES = {
    textures.make_dead_leaves: (0.27, 0.08),
    textures.make_text: (0.13, 0.08),
    textures.make_tiled_pattern: (0.15, 0.03),
    textures.make_stripes: (0.06, 0.02),
    textures.make_strands: (0.09, 0.03),
    textures.make_colormapped_noise: (0.15, 0.08),
    textures.make_line_pairs: (0.04, 0.01),
    textures.make_large_shapes: (0.05, 0.17),
    textures.make_rectangles: (0.06, 0.28),
    textures.make_solid_color: (0, 0.22),
}


def make_alpha_mask(rng: Generator, size: int) -> np.ndarray:
    """Return a (size, size) float32 mask in [0, 1] of solid, irregular or thin occluders."""
    mask, selector = np.zeros((size, size), np.uint8), rng.random()
    if selector < 0.15:  # A large object of which one long edge is visible.
        polygon = drawing.make_polygons(rng, mask.shape, np.array([1.5 * size]))[0]
        edge_midpoint = drawing.to_fixed_point(rng.normal(0.5, 0.2, 2) * size)
        polygon += edge_midpoint - (polygon[0] + polygon[1]) // 2
        cv2.fillConvexPoly(mask, polygon, (255,), cv2.LINE_AA, drawing.FRACTION_BITS)
    elif selector < 0.65:
        radii = rng.uniform(0.15, 0.55, rng.integers(1, 4)) * size
        for polygon in drawing.make_polygons(rng, mask.shape, radii):
            cv2.fillConvexPoly(mask, polygon, (255,), cv2.LINE_AA, drawing.FRACTION_BITS)
        mask = drawing.warp_image(rng, mask) if rng.random() < 0.4 else mask
    elif selector < 0.78:
        noise = make_smooth_noise(rng, size, sample_log_uniform(rng, 14, 90))
        noise += 0.25 * make_fractal_noise(rng, size)
        return np.clip((noise - rng.uniform(0, 0.8)) * 20, 0, 1)
    else:
        colors = np.full((drawing.sample_count(rng, size, 2, 20), 1), 255)
        drawing.draw_strokes(rng, mask, colors, sample_log_uniform(rng, 2, 16))
    return mask.astype(np.float32) / 255


def _shade_height_map(rng: Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the diffuse and specular terms of a random height map under one directional light."""
    height_map = np.zeros((size, size), np.float32)
    for cell in sample_log_uniform(rng, 50, 220) / 2.7 ** np.arange(rng.integers(1, 4)):
        octave = make_smooth_noise(rng, size, cell, sample_log_uniform(rng, 1, 4))
        height_map += float(cell**1.2) * (np.abs(octave) if rng.random() < 0.5 else octave)
    grad_y, grad_x = np.gradient(height_map)
    slope = sample_log_uniform(rng, 0.2, 1.2) / float(grad_y.std() + 1e-6)
    light_y, light_x = rng.normal(0, 0.7, 2).tolist()
    cosine = 1 + slope * (light_y * grad_y + light_x * grad_x)
    cosine /= np.sqrt((1 + slope**2 * (grad_y**2 + grad_x**2)) * (1 + light_y**2 + light_x**2))
    cosine = cosine.clip(0.01, 1)
    gloss = rng.uniform(0.1, 1) * (rng.random() < 0.4)
    return 0.25 + 0.9 * cosine, gloss * np.exp((cosine - 1) * sample_log_uniform(rng, 15, 400))


def _sample_texture(rng: Generator, size: int, channels: int, is_smooth: bool) -> np.ndarray:
    probabilities = [pair[is_smooth] for pair in _TEXTURE_PROBABILITIES.values()]
    make_texture = list(_TEXTURE_PROBABILITIES)[rng.choice(len(probabilities), p=probabilities)]
    image = make_texture(rng, size)
    image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if channels == 1 else image
    if rng.random() < (0.15 if is_smooth else 0.35):
        image = drawing.warp_image(rng, image)
    return image.reshape(size, size, channels).astype(np.float32) / 255


def make_material(rng: Generator, size: int, channels: int, is_smooth: bool) -> np.ndarray:
    """Return a shaded texture, as float32 (size, size, channels) in [0, 1].

    With `is_smooth`, textures with little detail are more probable.
    """
    image = _sample_texture(rng, size, channels, is_smooth)
    if rng.random() < 0.3:
        overlay = _sample_texture(rng, size, channels, is_smooth)
        alpha = make_alpha_mask(rng, size)[..., None] if rng.random() < 0.6 else 0.3
        image += (overlay - image) * alpha
    if rng.random() < 0.5:  # Reduce the contrast.
        image += (np.array(cv2.mean(image)[:channels], np.float32) - image) * rng.uniform(0, 0.8)
    amplitude = rng.uniform(0, 0.25)
    illumination = 1 + amplitude * make_smooth_noise(rng, size, sample_log_uniform(rng, 25, 300))
    if rng.random() < 0.6:
        grain = sample_log_uniform(rng, 0.005, 0.08 if is_smooth else 0.2)
        stretch = 1 if rng.random() < 0.7 else rng.uniform(3, 20)
        illumination += grain * make_fractal_noise(rng, size, stretch)
    if rng.random() < 0.25:
        shadow = cv2.GaussianBlur(make_alpha_mask(rng, size), (0, 0), sample_log_uniform(rng, 1, 6))
        illumination *= 1 - rng.uniform(0.2, 0.7) * shadow
    image *= illumination[..., None]
    if rng.random() < (0.55 if is_smooth else 0.15):
        diffuse, specular = _shade_height_map(rng, size)
        image = image * diffuse[..., None] + specular[..., None]
    return np.clip(image, 0, 1)
