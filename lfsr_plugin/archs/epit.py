"""EPIT (Liang et al., "Learning Non-Local Spatial-Angular Correlation", ICCV 2023)."""

import math
from typing import Any, ClassVar

from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.attention import AxisBlocks, LocalAttention
from lfsr_plugin.archs.base import count_weights
from lfsr_plugin.archs.onednn import add_skip, apply_linear
from lfsr_plugin.archs.registry import register
from lfsr_plugin.archs.transformer import (
    Attention,
    TransformerLayer,
    TransformerNetwork,
    make_conv_stack,
    map_chunks,
)
from lfsr_plugin.lightfield.grid import Grid

ATTENTION_RADIUS = 5
"""A token attends to all views of its epipolar image, up to this distance in pixels."""
_BLOCK_SIZE = 6  # Gives 16 keys per view. CPU attention is slow on partial SIMD vectors.
_EPIPOLAR_LAYOUTS = "(b v w) u h c", "(b u h) v w c"


class EpipolarBlock(nn.Module):
    """A transformer and convolutions on vertical, then with the same weights horizontal, EPIs."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed = nn.Linear(channels, 2 * channels, bias=False)
        self.layer = TransformerLayer(2 * channels, channels)
        self.conv = make_conv_stack(channels, None)

    def _transform(self, x: Tensor, layout: str, attend: Attention) -> Tensor:
        sizes = dict(zip("bvuhw", x.shape, strict=False))
        images = map_chunks(
            lambda chunk: self.layer(apply_linear(chunk, self.embed.weight), attend),
            rearrange(x, f"b v u h w c -> {layout}"),
        )
        return rearrange(images, f"{layout} -> b v u h w c", **sizes)

    def forward(self, x: Tensor, *attentions: Attention) -> Tensor:
        skip = x  # Both halves add the block's input.
        for layout, attend in zip(_EPIPOLAR_LAYOUTS, attentions, strict=True):
            x = add_skip(self.conv(self._transform(x, layout, attend)), skip)
        return x


@register
class EPIT(TransformerNetwork):
    """EPIT, with the paper's configuration by default. It accepts any grid.

    Args:
        upscale: Spatial scale factor.
        num_feat: Number of feature channels, a multiple of 8. Tokens have twice as many.
        num_block: Number of blocks.
    """

    key_replacements: ClassVar = TransformerNetwork.key_replacements | {
        r"epi_trans\.": "",
        r"linear_in": "embed",
        r"linear_out": "layer.project",
    }

    def __init__(self, upscale: int = 4, num_feat: int = 64, num_block: int = 5) -> None:
        super().__init__(upscale, num_feat, num_block)
        self.blocks = nn.ModuleList(EpipolarBlock(num_feat) for _ in range(num_block))

    def forward_features(self, x: Tensor) -> Tensor:
        _, column_count, row_count, height, width, _ = x.shape
        attentions = [
            LocalAttention.from_axes(
                AxisBlocks.from_length(view_count, x.device),
                AxisBlocks.from_radius(length, ATTENTION_RADIUS, _BLOCK_SIZE, x.device),
            )
            for view_count, length in ((row_count, height), (column_count, width))
        ]
        for block in self.blocks:
            x = self.run_block(block, x, *attentions)
        return x

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        key_count = (2 * ATTENTION_RADIUS + 1) * sum(grid)
        attention = len(self.blocks) * key_count * 4 * self.stem.out_channels
        per_pixel = count_weights(self.blocks) + attention  # Each block's weights apply twice.
        linear = self.count_linear_multiply_adds(grid, pixel_count)
        return linear + per_pixel * pixel_count * math.prod(grid)

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        return cls.infer_sizes(state_dict)
