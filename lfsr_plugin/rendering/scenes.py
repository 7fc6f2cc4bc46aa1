"""Rendering of light fields from slanted, curved, occluding layers."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.rendering import lenses
from lfsr_plugin.rendering.drawing import sample_log_uniform
from lfsr_plugin.rendering.materials import make_alpha_mask, make_material

Surface = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps (y, x) in the central view to the disparity in pixels per view."""

_TEXELS_PER_PIXEL = 2  # Oversampling, so that interpolation at subpixel shifts does not blur.
_NODE_SPACING = 8  # Pixels between the points at which the projection is solved.
_MAX_LENSLET_DISPARITY = 3
_MIN_CONTRAST = 0.015
_MAX_ATTEMPTS = 4


def make_scene_rng(seed: int, split: str, index: int) -> Generator:
    """Return the generator of scene `index`. The "train" split has its own stream for any seed."""
    return np.random.default_rng([int(split == "train"), seed, index])


def _sample_surface(rng: Generator, size: tuple[int, int], low: float, high: float) -> Surface:
    """Sample a slanted plane, with or without ripples, with disparities from `low` to `high`."""
    center = rng.uniform(low, high)
    max_deviation = min(center - low, high - center, 0.012 * max(size))
    slope = rng.uniform(-1, 1, 2) * max_deviation / size
    frequencies = rng.normal(0, 0.04, (2, 2))
    amplitude = (max_deviation - np.abs(slope) @ size / 2) / 2 * (rng.random() < 0.5)
    amplitude = min(amplitude, 0.02 / np.abs(frequencies).sum())
    waves = list(zip(frequencies, rng.uniform(0, 2 * np.pi, 2), strict=True))

    def get_disparity(y: np.ndarray, x: np.ndarray) -> np.ndarray:
        plane = center + slope[0] * (y - size[0] / 2) + slope[1] * (x - size[1] / 2)
        return plane + amplitude * sum(np.sin(ky * y + kx * x + phase) for (ky, kx), phase in waves)

    return get_disparity


def _make_interpolation_matrix(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes of one axis, and the matrix that interpolates them to `size` pixels."""
    nodes = np.arange(0, size + _NODE_SPACING, _NODE_SPACING)
    weights = 1 - np.abs(np.arange(size)[:, None] - nodes) / _NODE_SPACING
    return nodes, weights.clip(min=0).astype(np.float32)


def project_layer(
    texture: np.ndarray,
    texture_transform: np.ndarray,
    surface: Surface,
    offsets: np.ndarray,
    size: tuple[int, int],
) -> np.ndarray:
    """Project a textured surface into each camera.

    Args:
        texture: float32 image of shape (height, width, C).
        texture_transform: The (2, 3) affine map from (x, y) in the central view to `texture`.
        surface: The disparity of the layer.
        offsets: The (du, dv) of each camera, of shape (N, 2).
        size: The (H, W) of the views.

    Returns:
        float32 views of shape (N, H, W, C).
    """
    (rows, weights_y), (columns, weights_x) = map(_make_interpolation_matrix, size)
    du, dv = offsets.T[..., None, None]
    y, x = np.broadcast_arrays(rows[:, None] + 0 * du, columns + 0 * dv)
    # A surface point p appears at p + disparity(p) * offset. Solve for p by fixed-point iteration.
    for _ in range(4):
        disparity = surface(y, x)
        y, x = rows[:, None] - disparity * du, columns - disparity * dv
    maps_x, maps_y = (
        weights_y @ (a * x + b * y + c).astype(np.float32) @ weights_x.T
        for a, b, c in texture_transform
    )
    views = np.empty((len(offsets), *size, texture.shape[-1]), np.float32)
    for view, map_x, map_y in zip(views, maps_x, maps_y, strict=True):
        cv2.remap(texture, map_x, map_y, cv2.INTER_LINEAR, view, cv2.BORDER_REFLECT)
    return views


def _sample_texture_transform(
    rng: Generator, size: tuple[int, int], texture_size: int
) -> np.ndarray:
    axis_aligned_angle = rng.normal(0, 0.06) + np.pi / 2 * rng.integers(4)
    angle = axis_aligned_angle if rng.random() < 0.45 else rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    skew = np.eye(2) + rng.normal(0, 0.1, (2, 2)).clip(-0.2, 0.2)
    linear = _TEXELS_PER_PIXEL * skew @ rotation
    return np.column_stack([linear, texture_size / 2 - linear @ size[::-1] / 2])


def _sample_layer_bounds(rng: Generator, layer_count: int, max_disparity: float) -> np.ndarray:
    """Sample the `layer_count + 1` disparities that bound the layers, from back to front."""
    # Most scenes use a small part of the range.
    fraction = np.interp(rng.random(), [0, 0.15, 0.65, 0.9, 1], [0.02, 0.1, 0.3, 0.65, 1])
    limit = max_disparity * float(fraction)
    # Depending on the rig, near objects have the higher or the lower disparity.
    return np.sort(rng.uniform(-limit, limit, layer_count + 1)) * rng.choice([-1, 1])


def _make_linear_texture(
    rng: Generator, size: int, channels: int, gamma: float, is_smooth: bool
) -> np.ndarray:
    """Return a material with random zoom and exposure in linear light, where lens blur applies."""
    zoom = rng.choice([rng.uniform(0.5, 0.85), 1, rng.uniform(1.2, 3)], p=[0.2, 0.62, 0.18])
    image = make_material(rng, int(size / zoom), channels, is_smooth)
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    image = cv2.resize(image, (size, size), interpolation=interpolation)
    exposure = rng.uniform(1, 3) if rng.random() < 0.15 else 1
    return exposure * cv2.pow(image, gamma).reshape(size, size, channels)


def _add_alpha_channel(rng: Generator, texture: np.ndarray) -> np.ndarray:
    """Return `texture` premultiplied by a random mask, with that mask as an additional channel."""
    alpha = make_alpha_mask(rng, len(texture))
    if rng.random() < 0.4:  # A rounded object is darker or brighter toward its silhouette.
        distance = cv2.distanceTransform((alpha > 0.5).astype(np.uint8), cv2.DIST_L2, 5)
        strength, falloff = rng.uniform(-0.9, 0.7), sample_log_uniform(rng, 3, 40)
        texture *= 1 + strength * np.exp(-distance.clip(max=200) / falloff)[..., None]
    alpha *= rng.uniform(0.1, 0.6) if rng.random() < 0.06 else 1
    return np.dstack([texture * alpha[..., None], alpha])


def _composite_over(foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Composite `foreground`, with premultiplied alpha last, over `background` in place."""
    transmittance = 1 - foreground[..., -1]
    for channel in range(background.shape[-1]):  # NumPy is slow on an inner axis of length 3.
        background[..., channel] *= transmittance
        background[..., channel] += foreground[..., channel]
    return background


def _apply_tone_mapping(rng: Generator, views: np.ndarray, gamma: float) -> None:
    """Gamma-encode (N, H, W, C) `views` in place, then randomly darken and desaturate them."""
    width, channels = views.shape[2:]
    views[:] = cv2.pow(views.reshape(-1, width).clip(min=0), 1 / gamma).reshape(views.shape)
    if rng.random() < 0.3:  # Photographs are often underexposed.
        views *= rng.uniform(0.3, 1)
    if channels == 3 and rng.random() < 0.35:  # They are often desaturated, and sometimes gray.
        saturation = max(0, rng.uniform(-0.1, 0.7))
        color_matrix = saturation * np.eye(3) + (1 - saturation) / 3
        views[:] = cv2.transform(views.reshape(-1, width, 3), color_matrix).reshape(views.shape)


def render_with_disparity(
    rng: Generator,
    grid: Grid = (5, 5),
    size: tuple[int, int] = (128, 128),
    *,
    channels: int = 3,
    max_disparity: float = 8.0,
    min_disparity: float = 0.0,
    camera_artifact_probability: float = 0.5,
) -> tuple[np.ndarray, np.ndarray]:
    """Render a random light field and its ground-truth disparity.

    Args:
        rng: The source of all randomness.
        grid: The (U, V) of the light field.
        size: The (H, W) of its views.
        channels: C, which is 1 or 3.
        max_disparity: Upper limit of each layer's absolute disparity, in pixels per view.
        min_disparity: Lower limit of each layer's absolute disparity.
        camera_artifact_probability: Probability of simulating a real camera, not an ideal one.

    Returns:
        A float32 (U, V, H, W, C) light field in [0, 1], and the (H, W) disparity of its central
        view.
    """
    offsets = np.indices(grid).reshape(2, -1).T - np.array(grid) // 2.0
    has_artifacts = rng.random() < camera_artifact_probability
    if has_artifacts:
        offsets = offsets * rng.normal(1, 0.015, 2) + rng.normal(0, 0.01, offsets.shape)
    has_lenslets = has_artifacts and rng.random() < 0.6
    sigma_range = (0.2, 0.8) if has_lenslets else (0.35, 1.1) if has_artifacts else (0.15, 0.55)
    lens_sigma, gamma = sample_log_uniform(rng, *sigma_range), rng.uniform(1.2, 2.4)

    layer_count = int(rng.choice([1, 2, 2, 3, 3, 4])) + max(size) // 160
    span = min(max_disparity - min_disparity, _MAX_LENSLET_DISPARITY if has_lenslets else np.inf)
    bounds = _sample_layer_bounds(rng, layer_count, span)
    if min_disparity:
        bounds = np.copysign(min_disparity + np.sort(np.abs(bounds)), bounds[0])

    texture_size = _TEXELS_PER_PIXEL * (max(size) + 16)
    views: np.ndarray = np.zeros((len(offsets), *size, channels), np.float32)
    disparity = np.zeros(size, np.float32)
    center_index = np.ravel_multi_index((grid[0] // 2, grid[1] // 2), grid)
    smooth_probability = rng.choice([0.1, 0.6, 1])
    for layer in range(layer_count):  # Layer 0 is the opaque background.
        is_smooth = bool(rng.random() < smooth_probability)
        texture = _make_linear_texture(rng, texture_size, channels, gamma, is_smooth)
        texture = _add_alpha_channel(rng, texture) if layer else texture
        defocus_sigma = rng.uniform(0, 1.5) if rng.random() < 0.12 else 0
        sigma = _TEXELS_PER_PIXEL * np.hypot(lens_sigma, defocus_sigma)
        texture = cv2.GaussianBlur(texture, (0, 0), sigma).reshape(texture.shape)
        surface = _sample_surface(rng, size, *sorted(bounds[layer : layer + 2]))
        texture_transform = _sample_texture_transform(rng, size, texture_size)
        projected = project_layer(texture, texture_transform, surface, offsets, size)
        is_opaque = projected[center_index, ..., -1] > 0.5 if layer else True
        np.copyto(disparity, surface(*np.indices(size, sparse=True)), where=is_opaque)
        views = _composite_over(projected, views) if layer else projected

    _apply_tone_mapping(rng, views, gamma)
    if has_lenslets:
        views = lenses.apply_lenslet_artifacts(rng, views, grid)
    if has_artifacts and channels == 3 and rng.random() < 0.7:
        views = lenses.blur_chroma(rng, views)
    if has_artifacts:
        views = lenses.apply_sensor_artifacts(rng, views, offsets)
    return np.clip(views, 0, 1, out=views).reshape(*grid, *size, channels), disparity


def render_scene(*args: Any, **kwargs: Any) -> np.ndarray:
    """Render a (U, V, H, W, C) light field; the arguments are those of `render_with_disparity`.

    A nearly constant scene is rendered again, because its PSNR would dominate any mean.
    """
    for _ in range(_MAX_ATTEMPTS):
        lf = render_with_disparity(*args, **kwargs)[0]
        if lf[0, 0].std((0, 1)).max() > _MIN_CONTRAST:
            break
    return lf
