"""The layers that LFT and EPIT share. Features are (B, V, U, H, W, C)."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.attention import HEAD_COUNT
from lfsr_plugin.archs.base import LFNetwork, count_submodules, count_weights, validate_positive
from lfsr_plugin.archs.layers import PlaneConv, to_features
from lfsr_plugin.archs.onednn import add_skip, apply_linear, disable_autocast
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid

NEGATIVE_SLOPE = 0.2
_CPU_CHUNK_TOKENS = 1 << 13  # The intermediate tensors of a layer then stay in the cache.
_GPU_CHUNK_TOKENS = 1 << 17  # Bounds memory, and the batch size of the attention kernels.

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps queries, keys and values, each (N, rows, columns, C), to a tensor of that shape."""


def map_chunks(function: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    """Return `function(tokens)`, computed in chunks along axis 0 of (N, rows, columns, C)."""
    if torch.compiler.is_compiling():
        return function(tokens)
    token_count = _CPU_CHUNK_TOKENS if tokens.is_cpu else _GPU_CHUNK_TOKENS
    chunks = tokens.split(max(token_count // math.prod(tokens.shape[1:3]), 1))
    return torch.cat([function(chunk) for chunk in chunks])


def make_conv_stack(channels: int, last_slope: float | None) -> nn.Sequential:
    """Return three 3x3 convolutions of each view. `last_slope` is the last one's activation."""
    slopes = NEGATIVE_SLOPE, NEGATIVE_SLOPE, last_slope
    return nn.Sequential(
        *(PlaneConv("yx", channels, channels, bias=False, slope=slope) for slope in slopes)
    )


class FullPrecisionLayerNorm(nn.LayerNorm):
    """Casts its input up, because for bf16 input the CPU kernel sums gradients in bf16."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype))


class TransformerLayer(nn.Module):
    """Attention and a feed-forward network, each with a skip connection.

    As in both papers, the values are computed from the tokens before normalization.

    Args:
        channels: Number of channels of a token.
        out_channels: The output channels of a final linear layer, or None to omit that layer.
    """

    def __init__(self, channels: int, out_channels: int | None = None) -> None:
        super().__init__()
        self.attention_norm = FullPrecisionLayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.merge_heads = nn.Linear(channels, channels, bias=False)
        self.feed_forward_norm = FullPrecisionLayerNorm(channels)
        self.expand = nn.Linear(channels, 2 * channels, bias=False)
        self.reduce = nn.Linear(2 * channels, channels, bias=False)
        self.project = nn.Linear(channels, out_channels, bias=False) if out_channels else None

    def forward(self, tokens: Tensor, attend: Attention, position: Tensor | None = None) -> Tensor:
        """Transform (N, rows, columns, C) `tokens`; `position` is added for queries and keys."""
        normalized = self.attention_norm(tokens if position is None else tokens + position)
        inputs = normalized, normalized, tokens
        attended = attend(*map(apply_linear, inputs, self.qkv.weight.chunk(3)))
        tokens = add_skip(apply_linear(attended, self.merge_heads.weight), tokens)
        hidden = apply_linear(self.feed_forward_norm(tokens), self.expand.weight, slope=0.0)
        if self.project is None:
            return add_skip(apply_linear(hidden, self.reduce.weight), tokens)
        update = apply_linear(hidden, self.project.weight @ self.reduce.weight)
        return add_skip(update, apply_linear(tokens, self.project.weight))


class TransformerNetwork(LFNetwork):
    """The stem and the head of LFT and EPIT. A subclass implements `forward_features`."""

    grid = (5, 5)  # No weight depends on the grid. The published weights are for this one.
    capturable = True
    tile_margin = 4
    key_replacements: ClassVar = {
        r"^conv_init0\.0": "stem",
        r"^conv_init\.": "stem_convs.",
        r"(convs?)\.2\.": r"\1.1.",
        r"(convs?)\.4\.": r"\1.2.",
        r"^altblock": "blocks",
        r"\.norm\.": ".layer.attention_norm.",
        r"attention\.in_proj_weight": "layer.qkv.weight",
        r"attention\.out_proj": "layer.merge_heads",
        r"feed_forward\.0": "layer.feed_forward_norm",
        r"feed_forward\.1": "layer.expand",
        r"feed_forward\.4": "layer.reduce",
        r"^upsampling\.0": "expand",
        r"^upsampling\.3": "project",
    }

    def __init__(self, upscale: int, num_feat: int, num_block: int) -> None:
        super().__init__(upscale)
        validate_positive(num_block=num_block)
        if num_feat < HEAD_COUNT or num_feat % HEAD_COUNT:
            raise LFError(f"num_feat must be a positive multiple of {HEAD_COUNT}, got {num_feat}")
        self.floats_per_pixel = max(8 * num_feat, 2 * num_feat + 28 * upscale**2)
        self.stem = PlaneConv("yx", 1, num_feat, bias=False)
        self.stem_convs = make_conv_stack(num_feat, NEGATIVE_SLOPE)
        self.expand = nn.Linear(num_feat, num_feat * upscale**2, bias=False)
        self.project = nn.Conv2d(num_feat, 1, 3, bias=False)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        with disable_autocast(lf):
            x = self.stem(to_features(lf).to(self.stem.weight.dtype))
        x = add_skip(self.stem_convs(x), x)
        x = add_skip(self.forward_features(x), x)
        with disable_autocast(lf):
            views = F.interpolate(lf.flatten(1, 3), scale_factor=self.upscale, mode="bicubic")
            return views.unflatten(1, lf.shape[1:4]) + self.forward_head(x)

    def forward_features(self, x: Tensor) -> Tensor:
        """Apply the transformer blocks to the features `x`."""
        raise NotImplementedError

    def forward_head(self, x: Tensor) -> Tensor:
        """Apply `expand`, a pixel shuffle, an activation and `project`.

        The published weights expect `project` to run on the mosaic of all views. Its nine taps
        are computed before the shuffle, so the upscaled features never exist at once.
        """
        _, column_count, row_count, height, width, channels = x.shape
        expand = rearrange(self.expand.weight, "(o n) c -> (n o) c", o=channels)
        project = rearrange(self.project.weight, "1 c y x -> (y x) c")

        def compute_taps(rows: Tensor) -> Tensor:
            subpixels = apply_linear(rows, expand, slope=NEGATIVE_SLOPE)
            return F.linear(subpixels.unflatten(-1, (-1, channels)), project).flatten(-2)

        taps = map_chunks(compute_taps, x.reshape(-1, 1, width, channels))
        taps = taps.reshape(*x.shape[:-1], self.upscale, self.upscale, 9)
        taps = F.pad(rearrange(taps, "b v u h w i j t -> t b (u h i) (v w j)"), (1, 1, 1, 1))
        size = row_count * height * self.upscale, column_count * width * self.upscale
        shifted_taps = (
            tap.narrow(1, top, size[0]).narrow(2, left, size[1])
            for tap, (top, left) in zip(taps.unbind(), product(range(3), repeat=2), strict=True)
        )
        mosaic = reduce(torch.add, shifted_taps)
        return rearrange(mosaic, "b (u h) (v w) -> b 1 u v h w", u=row_count, v=column_count)

    def count_linear_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        """Count the multiply-adds of applying each weight once to each pixel of its input."""
        per_pixel = count_weights(self) + count_weights(self.project) * (self.upscale**2 - 1)
        return per_pixel * pixel_count * math.prod(grid)

    def convert_state_dict(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        # The published code implements 2-D convolutions with 3-D and linear layers.
        converted = super().convert_state_dict(state_dict)
        for key, parameter in self.named_parameters():
            if key in converted and converted[key].numel() == parameter.numel():
                converted[key] = converted[key].reshape(parameter.shape)
        return converted

    @classmethod
    def infer_sizes(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        """Implement `infer_arguments` for a subclass."""
        out_channels, channels, _, _ = state_dict["upsampling.0.weight"].shape
        return cls.verify_arguments(
            state_dict,
            upscale=math.isqrt(out_channels // channels),
            num_feat=channels,
            num_block=count_submodules(state_dict, "altblock"),
        )
