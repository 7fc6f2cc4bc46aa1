"""Camera artifacts that real ground truth contains.

`views` is a float32 array of shape (U * V, H, W, C), which the functions may overwrite.
"""

import cv2
import numpy as np
from numpy.random import Generator

from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.rendering.drawing import sample_log_uniform


def _make_crosstalk_matrix(view_count: int, weight: float) -> np.ndarray:
    """Return the matrix that mixes each view on one axis with `weight` of its two neighbors."""
    neighbors = np.eye(view_count, k=1) + np.eye(view_count, k=-1)
    matrix = (1 - 2 * weight) * np.eye(view_count) + weight * neighbors
    return (matrix / matrix.sum(1, keepdims=True)).astype(np.float32)


def apply_lenslet_artifacts(rng: Generator, views: np.ndarray, grid: Grid) -> np.ndarray:
    """Add noise and then mix adjacent views of `grid`, as decoding a plenoptic sensor does."""
    count, height, width, _ = views.shape
    noise: np.ndarray = rng.standard_normal((count, height, width, 1), dtype=np.float32)
    views += sample_log_uniform(rng, 0.002, 0.025) * noise
    weight = rng.uniform(0.03, 0.25)
    crosstalk = np.kron(*(_make_crosstalk_matrix(view_count, weight) for view_count in grid))
    views = (crosstalk @ views.reshape(count, -1)).reshape(views.shape)
    if rng.random() < 0.6:
        # Rows of hexagonal lenslets are interpolated to square pixels, which blurs some pixels.
        pitch = rng.choice([1, 3**0.5 / 2])
        positions = pitch * np.arange(1, width - 1) + np.arange(height)[:, None] / 2
        phase = (positions + rng.random()) % 1
        blur = (phase * (1 - phase) / 2).astype(np.float32)[..., None]
        views[:, :, 1:-1] += blur * (views[:, :, 2:] + views[:, :, :-2] - 2 * views[:, :, 1:-1])
    return views


def blur_chroma(rng: Generator, views: np.ndarray) -> np.ndarray:
    """Blur the chroma of RGB `views` and keep the luma, as color filter arrays and codecs do."""
    sigma = rng.uniform(0.6, 1.4)
    for view in views:
        blurred = cv2.GaussianBlur(view, (0, 0), sigma)
        view[:] = blurred + cv2.cvtColor(view - blurred, cv2.COLOR_RGB2GRAY)[..., None]
    return views


def apply_sensor_artifacts(rng: Generator, views: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Add gain errors, vignetting, dark borders and noise, for cameras at (U * V, 2) `offsets`."""
    count, height, width, _ = views.shape
    squared_radius = (offsets**2).sum(1) / max((offsets**2).sum(1).max(), 1)
    gains = 1 + rng.normal(0, sample_log_uniform(rng, 0.001, 0.02), count)
    gains -= squared_radius * sample_log_uniform(rng, 0.002, 0.15)
    views *= gains.astype(np.float32)[:, None, None, None]
    if rng.random() < 0.3:
        falloff = np.outer(offsets[:, 1], np.linspace(-1, 1, width)) * rng.normal(0, 0.004)
        views *= (1 + falloff).astype(np.float32)[:, None, :, None]
    if rng.random() < 0.12:
        border = int(rng.integers(1, 4))
        edges = np.s_[:, :border], np.s_[:, -border:], np.s_[:, :, :border], np.s_[:, :, -border:]
        views[edges[rng.integers(4)]] *= rng.uniform(0, 0.5)
    noise: np.ndarray = rng.standard_normal((count * height, width), dtype=np.float32)
    if rng.random() < 0.5:
        noise = 2 * cv2.GaussianBlur(noise, (3, 3), 0.7)
    views += sample_log_uniform(rng, 0.001, 0.008) * noise.reshape(count, height, width, 1)
    return views
