"""Synthetic arrays and light fields with known geometry."""

import cv2
import numpy as np


def make_random_array(*shape, dtype=np.uint8, seed=0):
    """Return uniform noise in [0, 1) for a float `dtype`, or over an integer one's full range."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def make_planar_scene(grid=(3, 5), size=(40, 56), disparity=1, channels=3, seed=0):
    """Return a textured plane as a uint8 light field of shape (*grid, *size, channels).

    Adjacent views are exact translations of each other by the integer `disparity`.
    """
    height, width = size
    margin = abs(disparity) * max(grid)
    texture = make_random_array(
        height + 2 * margin, width + 2 * margin, channels, dtype=np.float32, seed=seed
    )
    texture = cv2.normalize(cv2.GaussianBlur(texture, (0, 0), 2), None, 0, 255, cv2.NORM_MINMAX)
    lf = np.empty((*grid, height, width, channels), np.uint8)
    for u, v in np.ndindex(grid):
        top = margin - disparity * (u - grid[0] // 2)
        left = margin - disparity * (v - grid[1] // 2)
        lf[u, v] = np.atleast_3d(texture)[top : top + height, left : left + width]
    return lf
