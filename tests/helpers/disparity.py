"""A scene with occlusions, and checks for tests of disparity."""

import numpy as np
import torch

from tests.helpers.light_fields import make_planar_scene

VIEW_SIZE = (48, 64)


def make_two_layer_scene(grid=(5, 5), near=-2, far=1):
    """Return a rectangle at disparity `near` over a plane at `far`, and the disparity map.

    With `near < far`, the cameras are ordered from left to right.
    """
    lf = make_planar_scene(grid, VIEW_SIZE, far)
    foreground = make_planar_scene(grid, VIEW_SIZE, near, seed=1)
    gt_disparity = np.full(VIEW_SIZE, far, np.float32)
    gt_disparity[14:34, 20:44] = near
    for u, v in np.ndindex(grid):
        shift = near * (u - grid[0] // 2), near * (v - grid[1] // 2)
        mask = np.roll(gt_disparity == near, shift, (0, 1))
        lf[u, v][mask] = foreground[u, v][mask]
    return lf, gt_disparity


def has_identical_views(lf, border):
    """Return whether all views of `lf`, (..., U, V, H, W), are equal outside a `border`."""
    interior = lf[..., border:-border, border:-border]
    return torch.equal(interior, interior[..., :1, :1, :, :].expand_as(interior))
