"""Augmentations of (..., U, V, H, W) tensors that apply to all views jointly."""

import math

import numpy as np
from torch import Tensor

from lfsr_plugin.lightfield.resize import downsample

VERTICAL_FLIP, HORIZONTAL_FLIP, TRANSPOSE = 1, 2, 4
"""An orientation is a bitwise OR of these flags."""
ORIENTATION_COUNT = 8
FLIP_COUNT = 4
"""The orientations in `range(FLIP_COUNT)` do not transpose."""


def _flip_axes(lf: Tensor, orientation: int) -> Tensor:
    dims = [-4, -2] if orientation & VERTICAL_FLIP else []
    if orientation & HORIZONTAL_FLIP:
        dims += [-3, -1]
    return lf.flip(dims) if dims else lf


def _transpose_axes(lf: Tensor, orientation: int) -> Tensor:
    return lf.transpose(-4, -3).mT if orientation & TRANSPOSE else lf


def apply_orientation(lf: Tensor, orientation: int) -> Tensor:
    """Flip and then transpose `lf` according to the flags in `orientation`.

    Each view axis is transformed together with its pixel axis, which preserves disparities.
    """
    return _transpose_axes(_flip_axes(lf, orientation), orientation)


def invert_orientation(lf: Tensor, orientation: int) -> Tensor:
    """Apply the inverse of `apply_orientation(lf, orientation)`."""
    return _flip_axes(_transpose_axes(lf, orientation), orientation)


def apply_cutmib(lq: Tensor, gt: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply CutMIB (Xiao et al., CVPR 2023): replace one box in all views with the views' mean.

    Args:
        lq: Input of shape (..., U, V, H, W).
        gt: Ground truth of shape (..., U, V, H * scale, W * scale). The mean is computed from it
            and downsampled.
        rng: Generator for the size and position of the box.

    Returns:
        An augmented copy of `lq`.
    """
    height, width = lq.shape[-2:]
    box_fraction = rng.uniform(0.2, 0.7)
    box_height, box_width = math.ceil(box_fraction * height), math.ceil(box_fraction * width)
    top, left = rng.integers(height - box_height + 1), rng.integers(width - box_width + 1)
    box = np.s_[..., top : top + box_height, left : left + box_width]
    augmented = lq.clone()
    augmented[box] = downsample(gt.mean((-4, -3), keepdim=True), gt.shape[-1] // width)[box]
    return augmented
