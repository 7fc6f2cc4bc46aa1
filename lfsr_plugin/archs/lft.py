"""LFT (Liang et al., "Light Field Image Super-Resolution with Transformers", SPL 2022)."""

import math
from typing import Any, ClassVar

import torch
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.attention import AxisBlocks, LocalAttention, attend_globally
from lfsr_plugin.archs.onednn import convolve_views
from lfsr_plugin.archs.registry import register
from lfsr_plugin.archs.transformer import (
    Attention,
    TransformerLayer,
    TransformerNetwork,
    map_chunks,
)
from lfsr_plugin.lightfield.grid import Grid

ATTENTION_RADIUS = 2
"""A token attends to the pixels of its view up to this distance along each axis."""
_BLOCK_SIZE = 4, 8
_MAX_WAVELENGTH = 10_000
_TRAINING_SIZE = 32


def encode_positions(positions: Tensor, channels: int) -> Tensor:
    """Return the sines, then the cosines, that encode N integer `positions`: (N, channels)."""
    exponents = torch.arange(0, channels, 2, device=positions.device) / channels
    angles = positions[:, None] / _MAX_WAVELENGTH**exponents
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def get_pixel_positions(length: int, device: torch.device) -> Tensor:
    """Return the position of each pixel along an axis of `length` pixels.

    The published weights have seen only the positions of a training patch, and lose accuracy
    beyond them. On a longer axis, each pixel gets the position that it has in BasicLFSR's tiles.
    """
    indices = torch.arange(length, device=device)
    tile_positions = _TRAINING_SIZE // 4 + indices % (_TRAINING_SIZE // 2)
    return torch.where(indices[-1:] < _TRAINING_SIZE, indices, tile_positions)


class AngularTransformer(nn.Module):
    """Attention among the views of each pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer = TransformerLayer(channels)

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        macro_pixels = map_chunks(
            lambda chunk: self.layer(chunk, attend_globally, position),
            rearrange(x, "b v u h w c -> (b h w) u v c"),
        )
        return rearrange(macro_pixels, "(b h w) u v c -> b v u h w c", h=x.shape[3], w=x.shape[4])


class SpatialTransformer(nn.Module):
    """Local attention within each view, on tokens that embed 3x3 pixels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(channels, 2 * channels, 3, bias=False)
        self.layer = TransformerLayer(2 * channels, channels)

    def forward(self, x: Tensor, position: Tensor, attend: Attention) -> Tensor:
        position = convolve_views(position[None], self.embed.weight)
        views = map_chunks(
            lambda chunk: self.layer(convolve_views(chunk, self.embed.weight), attend, position),
            x.flatten(0, 2),
        )
        return views.reshape(x.shape)


class AlternatingBlock(nn.Module):
    """An angular transformer, then a spatial one."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.angular, self.spatial = AngularTransformer(channels), SpatialTransformer(channels)

    def forward(
        self, x: Tensor, view_position: Tensor, pixel_position: Tensor, attend: Attention
    ) -> Tensor:
        return self.spatial(self.angular(x, view_position), pixel_position, attend)


@register
class LFT(TransformerNetwork):
    """LFT, with the paper's configuration by default. It accepts any grid.

    Args:
        upscale: Spatial scale factor.
        num_feat: Number of feature channels, a multiple of 8. Spatial tokens have twice as many.
        num_block: Number of blocks.
    """

    key_replacements: ClassVar = TransformerNetwork.key_replacements | {
        r"ang_trans": "angular",
        r"spa_trans": "spatial",
        r"MLP": "embed",
        r"linear\.0": "layer.project",
    }

    def __init__(self, upscale: int = 4, num_feat: int = 64, num_block: int = 4) -> None:
        super().__init__(upscale, num_feat, num_block)
        self.blocks = nn.ModuleList(AlternatingBlock(num_feat) for _ in range(num_block))

    def forward_features(self, x: Tensor) -> Tensor:
        _, column_count, row_count, height, width, channels = x.shape
        views, rows, columns = (
            encode_positions(indices, channels).to(x.dtype)
            for indices in (
                torch.arange(row_count * column_count, device=x.device),
                get_pixel_positions(height, x.device),
                get_pixel_positions(width, x.device),
            )
        )
        positions = views.unflatten(0, (row_count, column_count)), (rows[:, None] + columns) / 2
        attend = LocalAttention.from_axes(
            AxisBlocks.from_radius(height, ATTENTION_RADIUS, _BLOCK_SIZE[0], x.device),
            AxisBlocks.from_radius(width, ATTENTION_RADIUS, _BLOCK_SIZE[1], x.device),
        )
        for block in self.blocks:
            x = self.run_block(block, x, *positions, attend)
        return x

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        view_count, window_area = math.prod(grid), (2 * ATTENTION_RADIUS + 1) ** 2
        attention = 2 * self.stem.out_channels * (view_count + 2 * window_area)
        linear = self.count_linear_multiply_adds(grid, pixel_count)
        return linear + len(self.blocks) * attention * pixel_count * view_count

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        return cls.infer_sizes(state_dict)
