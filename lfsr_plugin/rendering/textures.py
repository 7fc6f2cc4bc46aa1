"""Procedural textures. Each function returns a (size, size, 3) uint8 RGB image."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from lfsr_plugin.rendering.drawing import (
    FRACTION_BITS,
    draw_shapes,
    draw_strokes,
    make_canvas,
    make_fractal_noise,
    sample_colors,
    sample_count,
    sample_log_uniform,
    sample_palette,
    to_fixed_point,
)

_CHARACTERS = np.array(list(string.ascii_letters + string.digits + "  .,-"))


def make_dead_leaves(rng: Generator, size: int) -> np.ndarray:
    """Draw overlapping shapes with power-law sizes, which have the statistics of photographs."""
    canvas, min_radius = make_canvas(rng, size, size), sample_log_uniform(rng, 4, 16)
    radii = min_radius * (1 - rng.random(sample_count(rng, size, 20, 300))) ** -0.6
    draw_shapes(rng, canvas, np.sort(radii.clip(max=150))[::-1])
    if rng.random() < 0.4:
        colors = sample_colors(rng, sample_count(rng, size, 2, 30))
        draw_strokes(rng, canvas, colors, sample_log_uniform(rng, 1, 8))
    return canvas


def make_text(rng: Generator, size: int) -> np.ndarray:
    """Draw lines of random characters in a color that contrasts with the background."""
    canvas = make_canvas(rng, size, size)
    draw_shapes(rng, canvas, rng.uniform(20, 120, sample_count(rng, size, 1, 5)))
    color = rng.uniform(0, 70, 3) if canvas.mean() > 128 else rng.uniform(185, 255, 3)
    baseline = 0.0
    while baseline < size:
        height = sample_log_uniform(rng, 14, 70)
        baseline += height * rng.uniform(1, 1.6)
        text = "".join(rng.choice(_CHARACTERS, int(2 * size / height) + 1))
        font, weight = int(rng.choice([0, 2, 3, 4, 6, 7])), 1 + int(height * rng.uniform(0, 0.12))
        origin = (int(rng.uniform(-20, size / 3)), int(baseline))
        cv2.putText(canvas, text, origin, font, height / 30, color.tolist(), weight, cv2.LINE_AA)
    return canvas


def make_tiled_pattern(rng: Generator, size: int) -> np.ndarray:
    """Repeat a small tile, as in cloth, bricks or wallpaper."""
    height = int(sample_log_uniform(rng, 9, 70))
    width = height if rng.random() < 0.6 else int(sample_log_uniform(rng, 9, 70))
    tile = make_canvas(rng, height, width)
    draw_shapes(rng, tile, rng.uniform(0.15, 0.7, rng.integers(1, 7)) * min(height, width))
    if rng.random() < 0.4:
        gap = int(rng.integers(1, 5))
        tile[:gap] = tile[:, :gap] = sample_palette(rng, 1)
    if rng.random() < 0.3:
        tile = np.vstack([tile, np.roll(tile, width // 2, axis=1)])
    border_mode = cv2.BORDER_WRAP if rng.random() < 0.6 else cv2.BORDER_REFLECT
    return cv2.copyMakeBorder(tile, 0, size, 0, size, border_mode)[:size, :size]


def make_stripes(rng: Generator, size: int) -> np.ndarray:
    """Draw regular or irregular parallel stripes, as in blinds, planks or book spines."""
    count = int(rng.choice([2, 2, 3, 40]))
    widths = np.ceil(sample_log_uniform(rng, 4, 30) * rng.uniform(0.2, 1.5, count)).astype(int)
    profile = np.resize(np.repeat(sample_palette(rng, count), widths, axis=0), (size, 1, 3))
    return cv2.resize(profile.astype(np.uint8), (size, size))


def make_strands(rng: Generator, size: int) -> np.ndarray:
    """Draw thin lines, as in wires, twigs or hair."""
    canvas = make_canvas(rng, size, size)
    colors = sample_colors(rng, sample_count(rng, size, 5, 100))
    draw_strokes(rng, canvas, colors, sample_log_uniform(rng, 1, 9))
    return canvas


def make_colormapped_noise(rng: Generator, size: int) -> np.ndarray:
    """Apply a random colormap to fractal noise, which resembles stone, wood, foliage or clouds."""
    stretch = sample_log_uniform(rng, 2, 20) if rng.random() < 0.4 else 1
    noise = make_fractal_noise(rng, size, stretch)
    palette = sample_palette(rng, int(rng.integers(2, 7))).astype(np.uint8)
    interpolation = cv2.INTER_NEAREST if rng.random() < 0.3 else cv2.INTER_LINEAR
    colormap = cv2.resize(palette[:, None], (1, 256), interpolation=interpolation)
    return cv2.applyColorMap(np.clip(128 + 45 * noise, 0, 255).astype(np.uint8), colormap)


def make_large_shapes(rng: Generator, size: int) -> np.ndarray:
    """Draw a few shapes with radii of 30 to 160 pixels."""
    canvas = make_canvas(rng, size, size)
    draw_shapes(rng, canvas, rng.uniform(30, 160, sample_count(rng, size, 1, 10)))
    return canvas


def make_solid_color(rng: Generator, size: int) -> np.ndarray:
    """Fill the image with one color."""
    return make_canvas(rng, size, size)


def make_rectangles(rng: Generator, size: int) -> np.ndarray:
    """Draw long rectangles, some with a bright or dark outline, as in furniture or frames."""
    canvas, count = make_canvas(rng, size, size), int(rng.integers(2, 12))
    angle_std = rng.choice([0.01, 0.1, 1])
    for color in sample_colors(rng, count):
        direction = np.exp(1j * (rng.normal(0, angle_std) + np.pi / 2 * rng.integers(2)))
        half_length = size * (2 if rng.random() < 0.6 else rng.uniform(0.1, 0.5))
        thickness = sample_log_uniform(rng, 2, 200)
        offsets = np.array([-1, 1, 1, -1]) * half_length + np.array([0, 0, 1j, 1j]) * thickness
        vertices = complex(*rng.uniform(0, size, 2)) + direction * offsets
        polygon = to_fixed_point(np.stack([vertices.real, vertices.imag], -1))
        cv2.fillConvexPoly(canvas, polygon, color.tolist(), cv2.LINE_AA, FRACTION_BITS)
        if rng.random() < 0.4:
            edge_color = (color * sample_log_uniform(rng, 0.2, 2.5)).clip(0, 255).tolist()
            width = int(rng.integers(1, 6))
            cv2.polylines(canvas, [polygon], True, edge_color, width, cv2.LINE_AA, FRACTION_BITS)
    return canvas


def make_line_pairs(rng: Generator, size: int) -> np.ndarray:
    """Draw a Siemens star or concentric rings, as in test charts, grilles and spokes."""
    x, y = np.arange(size, dtype=np.float32) - rng.uniform(-0.3, 1.3, (2, 1)).astype("f4") * size
    radius, angle = np.hypot(x, y[:, None]) + 1, np.arctan2(y[:, None], x)
    if rng.random() < 0.6:
        spoke_count = int(sample_log_uniform(rng, 20, 160))
        wave = np.sin(spoke_count * angle) * radius / spoke_count
    else:
        period = sample_log_uniform(rng, 8, 40)
        wave = np.sin(2 * np.pi * radius / period) * period / (2 * np.pi)
    first, second = sample_palette(rng, 2).astype(np.float32)
    return (first + (second - first) * (wave + 0.5).clip(0, 1)[..., None]).astype(np.uint8)
