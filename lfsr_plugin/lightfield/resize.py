"""Antialiased bicubic resizing of the last two axes. Integer factors match MATLAB's `imresize`."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

UPSAMPLE_MARGIN = 2
"""The radius of the kernel of `upsample`, in input pixels."""


def evaluate_cubic_kernel[T: (float, np.ndarray, Tensor)](distance: T, a: float = -0.5) -> T:
    """Evaluate Keys' cubic kernel with coefficient `a` at `distance`. MATLAB uses a = -0.5."""
    x = abs(distance)
    inner = ((a + 2) * x - (a + 3)) * x**2 + 1
    outer = a * (((x - 5) * x + 8) * x - 4)
    return inner * (x <= 1) + outer * ((x > 1) & (x < 2))


def pad_symmetric(x: Tensor, dim: int, before: int, after: int) -> Tensor:
    """Pad axis `dim` by reflection that repeats the edge sample, as MATLAB does.

    The padding widths `before` and `after` may exceed the length of the axis.
    """
    size = x.shape[dim]
    if max(before, after) > size:
        padded = pad_symmetric(x, dim, min(before, size), min(after, size))
        return pad_symmetric(padded, dim, max(before - size, 0), max(after - size, 0))
    head, tail = x.narrow(dim, 0, before).flip(dim), x.narrow(dim, size - after, after).flip(dim)
    return torch.cat([head, x, tail], dim)


def sum_weighted(terms: Iterable[Tensor], weights: Iterable[float]) -> Tensor:
    """Return the sum of `weights[i] * terms[i]`, skipping zero weights.

    Filters use this instead of a convolution, which would round the image under autocast or TF32.
    """
    (first, first_weight), *others = ((t, w) for t, w in zip(terms, weights, strict=True) if w)
    total = first * first_weight
    for term, weight in others:
        total.add_(term, alpha=weight)
    return total


def _compute_upsample_taps(scale: int) -> list[list[float]]:
    """Return the filter taps of each of the `scale` output phases."""
    # `torch.compile` treats Python floats as constants.
    phases = [(index + 0.5) / scale - 0.5 for index in range(scale)]
    offsets = range(-UPSAMPLE_MARGIN, UPSAMPLE_MARGIN + 1)
    return [[evaluate_cubic_kernel(phase - offset) for offset in offsets] for phase in phases]


def _upsample_axis(x: Tensor, dim: int, scale: int) -> Tensor:
    padded = pad_symmetric(x, dim, UPSAMPLE_MARGIN, UPSAMPLE_MARGIN)
    shifted = [padded.narrow(dim, start, x.shape[dim]) for start in range(2 * UPSAMPLE_MARGIN + 1)]
    phases = [sum_weighted(shifted, taps) for taps in _compute_upsample_taps(scale)]
    return torch.stack(phases, dim).flatten(dim - 1, dim)


def upsample(x: Tensor, scale: int) -> Tensor:
    """Upsample `x` from (..., H, W) to (..., H * scale, W * scale)."""
    return _upsample_axis(_upsample_axis(x, -1, scale), -2, scale)


@cache
def _compute_downsample_taps(scale: int) -> list[float]:
    tap_count = 4 * scale + scale % 2
    taps = evaluate_cubic_kernel((np.arange(tap_count) - (tap_count - 1) / 2) / scale)
    return list(taps / taps.sum())


def _downsample_rows(x: Tensor, scale: int) -> Tensor:
    taps = _compute_downsample_taps(scale)
    margin = (len(taps) - scale) // 2
    padded = pad_symmetric(x, -2, margin, margin + -x.shape[-2] % scale)
    return sum_weighted(padded.unfold(-2, len(taps), scale).unbind(-1), taps)


def downsample(x: Tensor, scale: int) -> Tensor:
    """Downsample `x` from (..., H, W) to (..., ceil(H / scale), ceil(W / scale))."""
    return _downsample_rows(_downsample_rows(x, scale).mT.contiguous(), scale).mT.contiguous()


def resize_bicubic(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize `x` from (..., H, W) to float32 (..., *size), by any ratio.

    The kernel is that of `upsample` and `downsample`, but it is truncated at the borders.
    """
    planes = x.reshape(1, -1, *x.shape[-2:]).float()
    return F.interpolate(planes, size, mode="bicubic", antialias=True).view(*x.shape[:-2], *size)
