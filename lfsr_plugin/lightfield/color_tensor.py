"""BT.601 limited-range YCbCr for tensors with white at 1; `color` is the NumPy version.

`dim` is the channel axis. Its default suits the layout (..., C, U, V, H, W).
"""

import torch
from torch import Tensor

from lfsr_plugin.lightfield.color import RGB_TO_YCBCR, YCBCR_TO_RGB
from lfsr_plugin.lightfield.resize import upsample

BLACK_LUMA = float(RGB_TO_YCBCR[0, 3])
_TO_YCBCR, _TO_RGB = RGB_TO_YCBCR[:3].tolist(), YCBCR_TO_RGB[:3].tolist()
_TO_RGB_RESIDUAL = (YCBCR_TO_RGB[:3] * [1, 1, 1, 0]).tolist()
_TO_GRAYSCALE = (RGB_TO_YCBCR[:1] * [1, 1, 1, 0] / RGB_TO_YCBCR[0, :3].sum()).tolist()
_LUMA_TO_RGB_GAIN = float(YCBCR_TO_RGB[0, 0])


def _apply_affine(x: Tensor, matrix: list[list[float]], dim: int) -> Tensor:
    # A matrix product would need a host-to-device copy, and autocast would round it.
    first, second, third = x.unbind(dim)
    planes = [
        (first * a).add_(second, alpha=b).add_(third, alpha=c).add_(offset)
        for a, b, c, offset in matrix
    ]
    return torch.stack(planes, dim)


def to_luma(x: Tensor, dim: int = -5) -> Tensor:
    """Convert RGB to one luma channel. A single channel is returned unchanged."""
    return x if x.shape[dim] == 1 else _apply_affine(x, _TO_YCBCR[:1], dim)


def to_grayscale(rgb: Tensor, dim: int = -5) -> Tensor:
    """Convert RGB to one full-range luma channel, so that gray pixels keep their value."""
    return _apply_affine(rgb, _TO_GRAYSCALE, dim)


def to_ycbcr(rgb: Tensor, dim: int = -5) -> Tensor:
    """Convert RGB to YCbCr."""
    return _apply_affine(rgb, _TO_YCBCR, dim)


def to_rgb(ycbcr: Tensor, dim: int = -5) -> Tensor:
    """Convert YCbCr to RGB, without clipping."""
    return _apply_affine(ycbcr, _TO_RGB, dim)


def to_rgb_residual(residual: Tensor, dim: int = -5) -> Tensor:
    """Convert a YCbCr difference to an RGB difference: `to_rgb` without the offsets."""
    return _apply_affine(residual, _TO_RGB_RESIDUAL, dim)


def add_bicubic_chroma(lq: Tensor, sr: Tensor, dim: int = -5) -> Tensor:
    """Combine upscaled luma with the bicubically upsampled chroma of its input.

    Args:
        lq: RGB input with views of size (H, W).
        sr: Luma with views of size (H * scale, W * scale).
        dim: The channel axis.

    Returns:
        RGB at the size of `sr`, or `sr` itself if it has at least as many channels as `lq`.
    """
    if sr.shape[dim] >= lq.shape[dim]:
        return sr
    chroma = lq - _LUMA_TO_RGB_GAIN * to_luma(lq, dim)
    return upsample(chroma, sr.shape[-1] // lq.shape[-1]).add_(sr, alpha=_LUMA_TO_RGB_GAIN)
