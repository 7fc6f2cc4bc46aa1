"""Shearing: shifting each view in proportion to its offset from the central view."""

import math

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.lightfield.resize import evaluate_cubic_kernel

# Sharper than MATLAB's -0.5: a half-pixel shift keeps 97% of a wave of 0.25 cycles per pixel.
SHEAR_KERNEL_COEFFICIENT = -0.75


def _make_source_coordinates(lf: Tensor, view_dim: int, pixel_dim: int, disparity: float) -> Tensor:
    """Return each pixel's source coordinate along `pixel_dim`, created on `lf.device`."""
    views, pixels = (
        torch.arange(lf.shape[dim], device=lf.device).view(-1, *[1] * (-1 - dim))
        for dim in (view_dim, pixel_dim)
    )
    return pixels + float(disparity) * (views - lf.shape[view_dim] // 2)


def _shear_axis(lf: Tensor, view_dim: int, pixel_dim: int, disparity: float) -> Tensor:
    coordinates = _make_source_coordinates(lf, view_dim, pixel_dim, disparity)

    def gather_pixels(index: Tensor) -> Tensor:
        return lf.gather(pixel_dim, index.long().clamp(0, lf.shape[pixel_dim] - 1).expand_as(lf))

    if disparity == round(disparity):
        return gather_pixels(coordinates)
    sheared = torch.zeros_like(lf)
    for tap in range(-1, 3):
        index = coordinates.floor() + tap
        weight = evaluate_cubic_kernel(coordinates - index, SHEAR_KERNEL_COEFFICIENT)
        sheared.addcmul_(gather_pixels(index), weight.to(lf.dtype))
    return sheared


def shear_views(lf: Tensor, disparity: float) -> Tensor:
    """Shift the views so that a plane at `disparity` is identical in all of them.

    `out[u, v, y, x] = lf[u, v, y + d (u - U // 2), x + d (v - V // 2)]`, with bicubic
    interpolation and coordinates clamped at the borders.

    Args:
        lf: Light field of shape (..., U, V, H, W).
        disparity: `d`, in pixels per view.

    Returns:
        A tensor of the same shape; `lf` itself if `disparity` is 0.
    """
    if disparity == 0:
        return lf
    return _shear_axis(_shear_axis(lf, -4, -2, disparity), -3, -1, disparity)


def shear_and_crop(lf: np.ndarray, disparity: int) -> np.ndarray:
    """Shear an array by an integer `disparity` and crop it to the pixels that all views contain.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        disparity: `d`, in pixels per view.

    Returns:
        A read-only view of `lf`, of shape (U, V, H - |d| (U - 1), W - |d| (V - 1), C).
    """
    rows, columns, height, width, channels = lf.shape
    crop_y, crop_x = abs(disparity) * (rows - 1), abs(disparity) * (columns - 1)
    origin = lf if disparity >= 0 else lf[:, :, crop_y:, crop_x:]
    u, v, y, x, c = lf.strides
    shape = rows, columns, height - crop_y, width - crop_x, channels
    strides = u + disparity * y, v + disparity * x, y, x, c
    return np.lib.stride_tricks.as_strided(origin, shape, strides, writeable=False)


def get_valid_mask(lf: Tensor, disparity: float) -> Tensor:
    """Return the (U, V, H, W) mask of the pixels that `shear_views` samples inside the view."""
    masks = []
    for view_dim, pixel_dim in ((-4, -2), (-3, -1)):
        coordinates = _make_source_coordinates(lf, view_dim, pixel_dim, disparity)
        masks.append((coordinates - (lf.shape[pixel_dim] - 1) / 2).abs() < lf.shape[pixel_dim] / 2)
    return masks[0] & masks[1]


def get_shear_margin(view_count: int, disparity: float) -> int:
    """Return the largest pixel offset that `shear_views` reads on an axis of `view_count` views."""
    return math.ceil(abs(disparity) * (view_count // 2)) + (disparity != round(disparity))
