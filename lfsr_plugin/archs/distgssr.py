"""DistgSSR (Wang et al., "Disentangling Light Fields", TPAMI 2022)."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork, count_submodules, count_weights, validate_positive
from lfsr_plugin.archs.fused_linear import fuse_pixel_shuffle
from lfsr_plugin.archs.macro_pixel import (
    NEGATIVE_SLOPE,
    AngularBranch,
    EpipolarBranch,
    PointwiseConv,
    SpatialConv,
    to_macro_pixels,
)
from lfsr_plugin.archs.onednn import add_skip, apply_linear, disable_autocast, get_compute_dtype
from lfsr_plugin.archs.registry import register
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid


class DistgBlock(nn.Module):
    """Fuses spatial, angular and epipolar features, and adds the result to its input."""

    def __init__(self, channels: int, ang_res: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential(
            SpatialConv(channels, channels, NEGATIVE_SLOPE),
            SpatialConv(channels, channels, NEGATIVE_SLOPE),
        )
        self.angular = AngularBranch(channels, channels // 4, ang_res, NEGATIVE_SLOPE)
        self.epipolar = EpipolarBranch(channels, channels // 2, ang_res, NEGATIVE_SLOPE)
        self.fuse = PointwiseConv(2 * channels + channels // 4, channels, NEGATIVE_SLOPE)
        self.tail = SpatialConv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        fused = self.fuse(torch.cat([self.spatial(x), self.angular(x), *self.epipolar(x)], dim=-1))
        return add_skip(self.tail(fused), x)


class DistgGroup(nn.Module):
    """A sequence of blocks, a spatial convolution and a skip connection."""

    def __init__(self, channels: int, ang_res: int, block_count: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(DistgBlock(channels, ang_res) for _ in range(block_count))
        self.tail = SpatialConv(channels, channels)

    def forward(self, x: Tensor, run_block: Callable[[nn.Module, Tensor], Tensor]) -> Tensor:
        features = x
        for block in self.blocks:
            features = run_block(block, features)
        return add_skip(self.tail(features), x)


@register
class DistgSSR(LFNetwork):
    """DistgSSR, with the paper's configuration by default.

    Args:
        ang_res: Number of views per axis. The network accepts no other grid.
        upscale: Spatial scale factor.
        num_feat: Number of feature channels, a multiple of 4.
        num_group: Number of residual groups.
        num_block: Number of blocks per group.
    """

    fixed_grid = capturable = True
    tile_margin = 4
    mirror_padding = 4  # The interpolated mosaic blends each border with the opposite one.
    key_replacements: ClassVar = {
        r"^init_conv": "stem",
        r"^disentg\.conv": "tail",
        r"^disentg\.Group": "groups",
        r"\.Block\.": ".blocks.",
        r"\.(conv|fuse\.2)\.": ".tail.",
        r"fuse\.0": "fuse",
        r"SpaConv\.0": "spatial.0",
        r"SpaConv\.2": "spatial.1",
        r"(AngConv|EPIConv)\.0": r"\1.extract",
        r"(AngConv|EPIConv)\.2": r"\1.expand",
        r"AngConv": "angular",
        r"EPIConv": "epipolar",
        r"^upsample\.0": "expand",
        r"^upsample\.2": "project",
    }

    def __init__(
        self,
        ang_res: int = 5,
        upscale: int = 4,
        num_feat: int = 64,
        num_group: int = 4,
        num_block: int = 4,
    ) -> None:
        super().__init__(upscale)
        validate_positive(ang_res=ang_res, num_group=num_group, num_block=num_block)
        if num_feat < 4 or num_feat % 4:
            raise LFError(f"num_feat must be a positive multiple of 4, got {num_feat}")
        self.ang_res, self.grid = ang_res, (ang_res, ang_res)
        self.floats_per_pixel = 9 * num_feat + 4 * upscale**2
        self.stem = SpatialConv(1, num_feat)
        self.groups = nn.ModuleList(
            DistgGroup(num_feat, ang_res, num_block) for _ in range(num_group)
        )
        self.tail = SpatialConv(num_feat, num_feat)
        self.expand = nn.Conv2d(num_feat, num_feat * upscale**2, 1)
        self.project = nn.Conv2d(num_feat, 1, 1, bias=False)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        with disable_autocast(lf):
            skip = self.stem(to_macro_pixels(lf).to(self.stem.weight.dtype))
        x = skip.to(get_compute_dtype(skip))
        for group in self.groups:
            x = group(x, self.run_block)
        return self._interpolate_mosaic(lf) + self.forward_head(skip + self.tail(x))

    def _interpolate_mosaic(self, lf: Tensor) -> Tensor:
        """Upsample all views as one image. The published weights expect the resulting borders."""
        mosaic = rearrange(lf, "b c u v h w -> b c (u h) (v w)")
        mosaic = F.interpolate(mosaic, scale_factor=self.upscale, mode="bilinear")
        return rearrange(mosaic, "b c (u h) (v w) -> b c u v h w", u=self.ang_res, v=self.ang_res)

    def forward_head(self, x: Tensor) -> Tensor:
        """Apply `expand`, a pixel shuffle and `project`, fused into one linear layer."""
        assert self.expand.bias is not None
        with disable_autocast(x):
            weight = fuse_pixel_shuffle(self.expand.weight.flatten(1), self.project.weight)
            bias = fuse_pixel_shuffle(self.expand.bias, self.project.weight)
            out = apply_linear(x, weight, bias)
        return rearrange(out, "b h u w v (i j) -> b 1 u v (h i) (w j)", i=self.upscale)

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        angular, epipolar = (
            count_weights(*(module for module in self.modules() if isinstance(module, branch)))
            for branch in (AngularBranch, EpipolarBranch)
        )
        per_view = count_weights(self) - angular - epipolar
        per_view += count_weights(self.project) * (self.upscale**2 - 1)
        return pixel_count * (per_view * math.prod(grid) + epipolar * sum(grid) + angular)

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        _, channels, ang_res, _ = state_dict["disentg.Group.0.Block.0.AngConv.0.weight"].shape
        return cls.verify_arguments(
            state_dict,
            ang_res=ang_res,
            upscale=math.isqrt(len(state_dict["upsample.0.weight"]) // channels),
            num_feat=channels,
            num_group=count_submodules(state_dict, "disentg.Group"),
            num_block=count_submodules(state_dict, "disentg.Group.0.Block"),
        )
