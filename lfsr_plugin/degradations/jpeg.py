"""JPEG compression artifacts as tensor operations. The tables are from Annex K of the standard."""

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from scipy.fft import dct
from torch import Tensor

from lfsr_plugin.degradations.batch_rng import BatchRNG
from lfsr_plugin.lightfield.color_tensor import to_rgb, to_ycbcr
from lfsr_plugin.lightfield.resize import pad_symmetric

_LUMA_TABLE = np.array([
    [16, 11, 10, 16, 24, 40, 51, 61], [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56], [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77], [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101], [72, 92, 95, 98, 112, 100, 103, 99],
])  # fmt: skip
_CHROMA_TABLE = np.full((8, 8), 99)
_CHROMA_TABLE[:4, :4] = [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]
_DCT_MATRIX = dct(np.eye(8), axis=0, norm="ortho")
# One full-range JPEG level in limited-range YCbCr, which has 219 luma and 224 chroma levels.
_LUMA_LEVEL, _CHROMA_LEVEL = 219 / 255**2, 224 / 255**2
_LUMA_OFFSET, _CHROMA_OFFSET = 16 / 255 + 128 * _LUMA_LEVEL, 128 / 255


def _quantize_blocks(planes: Tensor, steps: Tensor, batch_rng: BatchRNG) -> Tensor:
    """Round the DCT of each 8x8 block to multiples of `steps`, (B, 1, 1, 1, 1, 64)."""
    transform = batch_rng.to_device(np.kron(_DCT_MATRIX, _DCT_MATRIX))
    blocks = rearrange(planes, "... (h i) (w j) -> ... (h w) (i j)", i=8, j=8)
    blocks = ((blocks @ transform.T / steps).round() * steps) @ transform
    return rearrange(blocks, "... (h w) (i j) -> ... (h i) (w j)", h=planes.shape[-2] // 8, i=8)


def apply_jpeg(rgb: Tensor, quality: Tensor, is_subsampled: Tensor, batch_rng: BatchRNG) -> Tensor:
    """Simulate JPEG encoding and decoding of every view.

    Args:
        rgb: Batch of shape (B, 3, U, V, H, W).
        quality: libjpeg quality of each sample, from 50 to 100; broadcastable to `rgb`.
        is_subsampled: Whether each sample's chroma is 4:2:0 instead of 4:4:4; broadcastable too.
        batch_rng: Used only to copy constants to the device.

    Returns:
        Unclipped RGB with the shape of `rgb`.
    """
    luma_steps, chroma_steps = (
        (batch_rng.to_device(table).flatten() * (2 - quality / 50) + 0.5).floor().clamp(min=1) * lsb
        for table, lsb in ((_LUMA_TABLE, _LUMA_LEVEL), (_CHROMA_TABLE, _CHROMA_LEVEL))
    )
    height, width = rgb.shape[-2:]
    ycbcr = pad_symmetric(pad_symmetric(to_ycbcr(rgb), -2, 0, -height % 16), -1, 0, -width % 16)
    luma = _quantize_blocks(ycbcr[:, :1] - _LUMA_OFFSET, luma_steps, batch_rng)
    chroma = ycbcr[:, 1:] - _CHROMA_OFFSET
    chroma_420 = F.avg_pool2d(chroma.flatten(1, 3), 2).unflatten(1, chroma.shape[1:4])
    chroma_420 = _quantize_blocks(chroma_420, chroma_steps, batch_rng).flatten(1, 3)
    chroma_420 = F.interpolate(chroma_420, scale_factor=2, mode="bilinear").view_as(chroma)
    chroma_444 = _quantize_blocks(chroma, chroma_steps, batch_rng)
    chroma = torch.where(is_subsampled, chroma_420, chroma_444)
    decoded = torch.cat([luma + _LUMA_OFFSET, chroma + _CHROMA_OFFSET], 1)
    return to_rgb(decoded[..., :height, :width])


def apply_random_jpeg(rgb: Tensor, batch_rng: BatchRNG) -> Tensor:
    """Call `apply_jpeg` with a random quality and chroma subsampling for each sample."""
    quality = batch_rng.draw_uniform(62, 96)
    return apply_jpeg(rgb, quality, batch_rng.draw_uniform(0, 1) < 0.8, batch_rng)
