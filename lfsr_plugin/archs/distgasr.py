"""DistgASR (Wang et al., "Disentangling Light Fields", TPAMI 2022), for angular SR."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, cast

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork, count_submodules, count_weights, validate_positive
from lfsr_plugin.archs.fused_linear import ConcatConv
from lfsr_plugin.archs.layers import BRIGHTNESS_GAIN, CONTRAST_GAIN, init_zero_mean_stem
from lfsr_plugin.archs.macro_pixel import (
    NEGATIVE_SLOPE,
    AngularBranch,
    AngularConv,
    EpipolarBranch,
    PointwiseConv,
    SpatialConv,
    to_macro_pixels,
)
from lfsr_plugin.archs.onednn import add_skip, convolve_views, disable_autocast
from lfsr_plugin.archs.registry import register
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid


def _fuse_outputs(layer: ConcatConv, outputs: list[Tensor]) -> Tensor:
    return layer(*(x.flatten(3, 4) for x in outputs)).reshape(outputs[0].shape)


def _freeze_rows(layer: nn.Conv2d, row_count: int) -> Tensor:
    """Zero the first `row_count` filters of `layer`, mask their gradient, and return them."""

    def mask_gradient(gradient: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(gradient[:row_count]), gradient[row_count:]])

    layer.weight.register_hook(mask_gradient)
    return layer.weight[:row_count].zero_()


def _init_identity(layer: nn.Conv2d, start: int) -> None:
    """Add the identity from input channel `start` on to a 1x1 layer. Output 0 is a fixed copy."""
    _freeze_rows(layer, 1)
    layer.weight[:, start:, 0, 0].diagonal().add_(1)


class DistgBlock(nn.Module):
    """Fuses its input with angular and epipolar features, then applies a spatial residual pair."""

    def __init__(self, channels: int, ang_res: int) -> None:
        super().__init__()
        self.angular = AngularBranch(channels, channels, ang_res, None)
        self.epipolar = EpipolarBranch(channels, channels, ang_res, None)
        self.squeeze = PointwiseConv(4 * channels, channels, NEGATIVE_SLOPE)
        self.spatial = nn.Sequential(
            SpatialConv(channels, channels, NEGATIVE_SLOPE), SpatialConv(channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(torch.cat([x, self.angular(x), *self.epipolar(x)], dim=-1))
        return add_skip(self.spatial(x), x)


class DistgGroup(nn.Module):
    """A sequence of blocks, and a 1x1 convolution of the input and of every block's output."""

    def __init__(self, channels: int, ang_res: int, block_count: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(DistgBlock(channels, ang_res) for _ in range(block_count))
        self.fuse = ConcatConv((block_count + 1) * channels, channels, 1)

    def forward(self, x: Tensor, run_block: Callable[[nn.Module, Tensor], Tensor]) -> Tensor:
        outputs = [x]
        for block in self.blocks:
            outputs.append(run_block(block, outputs[-1]))
        return _fuse_outputs(self.fuse, outputs)


@register
class DistgASR(LFNetwork):
    """DistgASR, which maps (B, 1, a, a, H, W) to (B, 1, A, A, H, W), with a < A.

    Args:
        input_ang_res: Number of input views per axis, a. The network accepts no other grid.
        ang_res: Number of output views per axis, A.
        num_feat: Number of feature channels.
        num_group: Number of groups.
        num_block: Number of blocks per group.
    """

    fixed_grid = capturable = True
    tile_margin = 16
    key_replacements: ClassVar = {
        r"^init_conv": "stem",
        r"^DistgGroup\.fuse": "fuse",
        r"^DistgGroup\.Group": "groups",
        r"\.Blocks\.": ".blocks.",
        r"squeezeConv\.0": "squeeze",
        r"SpaConv\.0": "spatial.0",
        r"SpaConv\.2": "spatial.1",
        r"(AngConv|EPIConv)\.0": r"\1.extract",
        r"(AngConv|EPIConv)\.2": r"\1.expand",
        r"AngConv": "angular",
        r"EPIConv": "epipolar",
        r"^UpSample\.0": "collapse",
        r"^UpSample\.2": "expand",
        r"^UpSample\.4": "project",
    }

    def __init__(
        self,
        input_ang_res: int = 2,
        ang_res: int = 7,
        num_feat: int = 64,
        num_group: int = 4,
        num_block: int = 4,
    ) -> None:
        super().__init__(1)
        validate_positive(num_feat=num_feat, num_group=num_group, num_block=num_block)
        if not 2 <= input_ang_res < ang_res:
            raise LFError(
                f"input_ang_res must be at least 2 and less than ang_res={ang_res}, "
                f"got {input_ang_res}"
            )
        self.ang_res = ang_res
        self.grid, self.output_grid = (input_ang_res, input_ang_res), (ang_res, ang_res)
        self.margin = num_group * num_block * (input_ang_res // 2 + 2) + 2
        output_floats = 4 * math.ceil(ang_res / input_ang_res) ** 2
        self.floats_per_pixel = (num_group + num_block + 8) * num_feat + output_floats
        self.stem = SpatialConv(1, num_feat)
        self.groups = nn.ModuleList(
            DistgGroup(num_feat, input_ang_res, num_block) for _ in range(num_group)
        )
        self.fuse = ConcatConv(num_group * num_feat, num_feat, 1)
        self.collapse = AngularConv(num_feat, num_feat, input_ang_res)
        self.expand = nn.Conv2d(num_feat, num_feat * ang_res**2, 1, bias=False)
        self.project = nn.Conv2d(num_feat, 1, 3, bias=False)

    @torch.no_grad()
    def init_weights(self) -> None:
        """Initialize the network as linear blending.

        There is no global skip connection, so channel 0 carries the input through frozen filters.
        """
        channels, input_ang_res = self.stem.out_channels, self.collapse.kernel_size[0]
        if (view_count := input_ang_res**2) >= channels:
            return
        init_zero_mean_stem(self.stem, 2 * CONTRAST_GAIN)
        self.stem.weight[0].zero_()[0, 1, 1] = BRIGHTNESS_GAIN
        for module in self.modules():
            if isinstance(module, DistgBlock):
                _init_identity(module.squeeze, 0)
                _freeze_rows(cast(nn.Conv2d, module.spatial[1]), 1)
            elif isinstance(module, DistgGroup | DistgASR):
                _init_identity(module.fuse, -channels)
        _freeze_rows(self.collapse, view_count)[:, 0].flatten(1).diagonal().fill_(1)
        views = torch.eye(view_count).view(-1, 1, input_ang_res, input_ang_res)
        weights = F.interpolate(views, self.output_grid, mode="bilinear", align_corners=True)
        self.expand.weight.zero_()
        _freeze_rows(self.expand, self.ang_res**2)[:, :view_count, 0, 0] = weights.flatten(1).T
        self.project.weight.div_(CONTRAST_GAIN)[0, 0].zero_()[1, 1] = 1 / BRIGHTNESS_GAIN
        self.project.requires_grad_(False)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        with disable_autocast(lf):
            x = self.stem(to_macro_pixels(lf).to(self.stem.weight.dtype))
        outputs = []
        for group in self.groups:
            x = group(x, self.run_block)
            outputs.append(x)
        return self.forward_head(self.collapse(_fuse_outputs(self.fuse, outputs)))

    def forward_head(self, x: Tensor) -> Tensor:
        """Apply `expand`, a shuffle to views and `project`, fused into one 3x3 convolution."""
        with disable_autocast(x):
            expand = rearrange(self.expand.weight, "(o n) c 1 1 -> o n c", n=self.ang_res**2)
            weight = einsum(expand, self.project.weight[0], "o n c, o y x -> n c y x")
            out = convolve_views(x.to(weight.dtype), weight)
        return rearrange(out, "b h w (u v) -> b 1 u v h w", u=self.ang_res)

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        angular, epipolar = (
            count_weights(*(module for module in self.modules() if isinstance(module, branch)))
            for branch in (AngularBranch, EpipolarBranch)
        )
        angular += count_weights(self.collapse, self.expand)
        per_view = count_weights(self) - angular - epipolar - count_weights(self.project)
        angular += count_weights(self.project) * self.ang_res**2
        return pixel_count * (per_view * math.prod(grid) + epipolar * sum(grid) + angular)

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        _, channels, input_ang_res, _ = state_dict["UpSample.0.weight"].shape
        return cls.verify_arguments(
            state_dict,
            input_ang_res=input_ang_res,
            ang_res=math.isqrt(len(state_dict["UpSample.2.weight"]) // channels),
            num_feat=channels,
            num_group=count_submodules(state_dict, "DistgGroup.Group"),
            num_block=count_submodules(state_dict, "DistgGroup.Group.0.Blocks"),
        )
