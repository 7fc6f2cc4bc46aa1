"""Conversion between (U, V, H, W, C) arrays and (C, U, V, H, W) tensors."""

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from lfsr_plugin.lightfield.color import to_float


def to_channels_first(lf: np.ndarray) -> Tensor:
    """Convert a (U, V, H, W, C) array to a contiguous (C, U, V, H, W) CPU tensor.

    uint8 stays uint8, which transfers four times as fast; other dtypes become float32 in [0, 1].
    """
    planes = rearrange(lf if lf.dtype == np.uint8 else to_float(lf), "u v h w c -> c u v h w")
    planes = np.require(planes, requirements=["C", "W"])
    # NumPy considers a reversed axis of length 1 contiguous, but PyTorch rejects its stride.
    return torch.from_numpy(planes.reshape(-1)).view(planes.shape)


def to_unit_range(lf: Tensor) -> Tensor:
    """Convert a uint8 tensor to float32 in [0, 1]; return any other tensor unchanged."""
    return lf.float().div_(255) if lf.dtype == torch.uint8 else lf


def to_tensor(lf: np.ndarray, device: torch.device | None = None) -> Tensor:
    """Convert a (U, V, H, W, C) array to a float32 (C, U, V, H, W) tensor with white at 1.

    uint8 samples are scaled after the transfer to `device`.
    """
    return to_unit_range(to_channels_first(lf).to(device))


def to_pixels(lf: Tensor, dtype: torch.dtype) -> Tensor:
    """Clip `lf` to [0, 1] and convert it to `dtype`, rounding to the full range of an integer."""
    clipped = lf.clamp(0, 1)
    if dtype.is_floating_point:
        return clipped.to(dtype)
    return clipped.mul_(torch.iinfo(dtype).max).round_().to(dtype)


def to_array(lf: Tensor) -> np.ndarray:
    """Convert a (C, U, V, H, W) tensor to a float32 (U, V, H, W, C) array."""
    return rearrange(lf.detach().float().cpu().numpy(), "c u v h w -> u v h w c")


def to_image_batch(lf: Tensor) -> Tensor:
    """Convert (B, C, U, V, H, W) light fields to a (B * U * V, C, H, W) batch of images."""
    return rearrange(lf, "b c u v h w -> (b u v) c h w")
