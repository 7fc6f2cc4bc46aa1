"""LF-InterNet (Wang et al., ECCV 2020).

The paper operates on macro-pixel images. Here spatial features are (A², B, H, W, C) and angular
features (B, H, W, C), where A is `ang_res`. The paper's dilated convolutions then become undilated,
and its strided convolutions become matrix products. Parameters keep their published shapes.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork, count_submodules, count_weights, validate_positive
from lfsr_plugin.archs.fused_linear import ConcatConv, fuse_pixel_shuffle
from lfsr_plugin.archs.layers import BRIGHTNESS_GAIN, CONTRAST_GAIN, init_zero_mean_stem
from lfsr_plugin.archs.onednn import add_skip, convolve_views, disable_autocast, get_compute_dtype
from lfsr_plugin.archs.registry import register
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid

Upsampling = Literal["shuffle", "nearest", "bilinear"]

_KEY_REPLACEMENTS = {
    r"AngFE\.0": "angular_stem",
    r"SpaFE\.0": "spatial_stem",
    r"CascadeInterBlock\.body\.(\d+)\.chained_layers": r"groups.\1",
    r"BottleNeck\.AngBottle": "angular_bottleneck",
    r"BottleNeck\.SpaBottle": "spatial_bottleneck",
    r"BottleNeck\.Ang2Spa\.0": "to_spatial",
    r"Ang2Spa\.0": "to_spatial",
    r"Spa2Ang": "to_angular",
    r"AngConvSq": "angular",
    r"SpaConvSq": "spatial",
    r"ReconBlock\.PreConv": "expand",
    r"ReconBlock\.FinalConv": "project",
}


class ToAngular(nn.Conv2d):
    """The angular feature extractor, which computes one output for each macro-pixel."""

    def __init__(self, in_channels: int, out_channels: int, ang_res: int) -> None:
        super().__init__(in_channels, out_channels, ang_res, stride=ang_res, bias=False)

    def forward(self, spatial: Tensor) -> Tensor:
        weight = rearrange(self.weight, "o c u v -> (u v) c o").contiguous()
        return (spatial.flatten(1, 3) @ weight).sum(0).view(*spatial.shape[1:4], -1)


class ToSpatial(nn.Conv2d):
    """A 1x1 convolution of angular features, followed by upsampling from macro-pixels to views."""

    def __init__(self, channels: int, ang_res: int, mode: Upsampling) -> None:
        out_channels = channels * ang_res**2 if mode == "shuffle" else channels
        super().__init__(channels, out_channels, 1, bias=False)
        self.ang_res, self.mode = ang_res, mode

    def forward(self, angular: Tensor) -> Tensor:
        view_count = self.ang_res**2
        if self.mode == "shuffle":
            weight = rearrange(self.weight, "(o n) c 1 1 -> n c o", n=view_count).contiguous()
            pixels = angular.flatten(0, 2).expand(view_count, -1, -1)
            return torch.bmm(pixels, weight).view(view_count, *angular.shape)
        image = convolve_views(angular, self.weight).permute(0, 3, 1, 2)
        image = F.interpolate(image, scale_factor=self.ang_res, mode=self.mode)
        return rearrange(image, "b c (h u) (w v) -> (u v) b h w c", u=self.ang_res, v=self.ang_res)


class InterBlock(nn.Module):
    """Updates spatial and angular features. They do not interact if `upsampling` is None."""

    def __init__(
        self,
        channels: int,
        ang_res: int,
        kernel_size: int,
        has_angular: bool,
        upsampling: Upsampling | None,
    ) -> None:
        super().__init__()
        in_channels = 2 * channels if upsampling else channels
        self.to_angular = ToAngular(channels, channels, ang_res) if upsampling else None
        self.to_spatial = ToSpatial(channels, ang_res, upsampling) if upsampling else None
        self.angular = ConcatConv(in_channels, channels, 1) if has_angular else None
        self.spatial = ConcatConv(in_channels, channels, kernel_size)

    def forward(self, spatial: Tensor, angular: Tensor) -> tuple[Tensor, Tensor]:
        spatial_inputs, angular_inputs = [spatial], [angular]
        if self.to_spatial and self.to_angular:
            spatial_inputs.append(self.to_spatial(angular))
            angular_inputs.append(self.to_angular(spatial).relu())
        if self.angular:
            angular = angular + self.angular(*angular_inputs).relu()
        return add_skip(self.spatial(*spatial_inputs).relu_(), spatial), angular


@register
class LFInterNet(LFNetwork):
    """LF-InterNet. Keyword-only arguments select the paper's ablations.

    Args:
        ang_res: Number of views per axis. The network accepts no other grid.
        upscale: Spatial scale factor.
        num_feat: Number of feature channels.
        num_group: Number of interaction groups.
        num_block: Number of blocks per group.
        features: "spatial" removes the angular path; "angular" makes the spatial kernels 1x1;
            "coupled" (SACoupled) runs the spatial path once, on the views stacked as channels.
        interactions: The 1-based groups whose two paths exchange features. The default is all.
        upsampling: How angular features are upsampled to spatial features.
        initialization: "xavier" as in the paper, or PyTorch's default as in BasicLFSR.
    """

    fixed_grid = capturable = half_precision = True
    key_replacements = _KEY_REPLACEMENTS

    def __init__(
        self,
        ang_res: int = 5,
        upscale: int = 4,
        num_feat: int = 64,
        num_group: int = 4,
        num_block: int = 4,
        *,
        features: Literal["both", "spatial", "angular", "coupled"] = "both",
        interactions: Sequence[int] | None = None,
        upsampling: Upsampling = "shuffle",
        initialization: Literal["default", "xavier"] = "default",
    ) -> None:
        super().__init__(upscale)
        # It is no part of the architecture, so checkpoints neither store nor compare it.
        self.arguments.pop("initialization", None)
        validate_positive(
            ang_res=ang_res, num_feat=num_feat, num_group=num_group, num_block=num_block
        )
        group_numbers = range(1, num_group + 1)
        interacting_groups = group_numbers if interactions is None else interactions
        if not set(interacting_groups) <= set(group_numbers):
            raise LFError(f"interactions must be groups from 1 to {num_group}, got {interactions}")
        self.ang_res, self.grid = ang_res, (ang_res, ang_res)
        self.has_angular = features in ("both", "angular")
        self.stacked_view_count = ang_res**2 if features == "coupled" else 1
        kernel_size = 1 if features == "angular" else 3
        layer_count = num_group * num_block + 3
        self.margin = layer_count if upsampling != "bilinear" else 2 * layer_count
        self.floats_per_pixel = 10 * num_feat // self.stacked_view_count + 4 * upscale**2

        def make_block(group_number: int) -> InterBlock:
            mode = upsampling if self.has_angular and group_number in interacting_groups else None
            return InterBlock(num_feat, ang_res, kernel_size, self.has_angular, mode)

        self.spatial_stem = ConcatConv(self.stacked_view_count, num_feat, kernel_size)
        self.groups = nn.ModuleList(
            nn.ModuleList(make_block(number) for _ in range(num_block)) for number in group_numbers
        )
        if self.has_angular:
            self.angular_stem = ToAngular(1, num_feat, ang_res)
            self.angular_bottleneck = ConcatConv(num_group * num_feat, num_feat, 1)
            self.to_spatial = ToSpatial(num_feat, ang_res, upsampling)
        bottleneck_channels = (num_group + self.has_angular) * num_feat
        self.spatial_bottleneck = ConcatConv(bottleneck_channels, num_feat, kernel_size)
        self.expand = nn.Conv2d(num_feat, num_feat * upscale**2, kernel_size, bias=False)
        self.project = nn.Conv2d(num_feat, self.stacked_view_count, 1, bias=False)
        if initialization == "xavier":
            for weight in self.parameters():
                nn.init.xavier_normal_(weight)

    @torch.no_grad()
    def init_weights(self) -> None:
        """Initialize the network as nearest-neighbor upsampling.

        There is no global skip connection, so channel 0 carries the input and `expand` repeats it.
        """
        center = self.expand.kernel_size[0] // 2
        # A zero-mean 1x1 filter is zero, and one channel cannot carry stacked views.
        if not center or self.stacked_view_count > 1:
            return
        init_zero_mean_stem(self.spatial_stem, 2 * CONTRAST_GAIN)
        if self.has_angular:
            init_zero_mean_stem(self.angular_stem, 2 * CONTRAST_GAIN)
        self.spatial_stem.weight[0] = self.spatial_bottleneck.weight[0] = 0
        self.spatial_stem.weight[0, 0, center, center] = BRIGHTNESS_GAIN
        self.expand.weight.zero_()[:, 0, center, center] = CONTRAST_GAIN / BRIGHTNESS_GAIN
        self.project.requires_grad_(False)
        self.project.weight.fill_(1 / CONTRAST_GAIN / self.project.in_channels)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        pattern = "b (n c) h w -> n b h w c"
        views = rearrange(lf.flatten(1, 3), pattern, c=self.stacked_view_count).contiguous()
        with disable_autocast(lf):
            views = views.to(self.spatial_stem.weight.dtype)
            skip = self.spatial_stem(views)
            angular = self.angular_stem(views) if self.has_angular else views
        spatial, angular = skip.to(get_compute_dtype(skip)), angular.to(get_compute_dtype(skip))
        spatial_outputs, angular_outputs = [], []
        for group in self.groups:
            for block in group.children():
                spatial, angular = self.run_block(block, spatial, angular)
            spatial_outputs.append(spatial)
            angular_outputs.append(angular)
        if self.has_angular:
            angular = self.angular_bottleneck(*angular_outputs).relu()
            spatial_outputs.append(self.to_spatial(angular))
        return self.forward_head(skip + self.spatial_bottleneck(*spatial_outputs).relu_())

    def forward_head(self, x: Tensor) -> Tensor:
        """Apply `expand`, a pixel shuffle and `project`, fused into one convolution."""
        with disable_autocast(x):
            weights = [fuse_pixel_shuffle(self.expand.weight, row) for row in self.project.weight]
            out = convolve_views(x, torch.cat(weights))
        pattern = "n b h w (c i j) -> b 1 (n c) (h i) (w j)"
        out = rearrange(out, pattern, i=self.upscale, j=self.upscale)
        return out.unflatten(2, (self.ang_res, self.ang_res))

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        spatial = [block.spatial for block in self.modules() if isinstance(block, InterBlock)]
        per_view = count_weights(*spatial, self.spatial_stem, self.spatial_bottleneck, self.expand)
        per_macro_pixel = count_weights(self) - per_view - count_weights(self.project)
        per_view += count_weights(self.project) * self.upscale**2
        image_count = grid[0] * grid[1] // self.stacked_view_count
        return pixel_count * (per_view * image_count + per_macro_pixel)

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        channels, _, ang_res, _ = state_dict["AngFE.0.weight"].shape
        return {
            "ang_res": ang_res,
            "upscale": math.isqrt(len(state_dict["ReconBlock.PreConv.weight"]) // channels),
            "num_feat": channels,
            "num_group": count_submodules(state_dict, "CascadeInterBlock.body"),
            "num_block": count_submodules(state_dict, "CascadeInterBlock.body.0.chained_layers"),
        }
