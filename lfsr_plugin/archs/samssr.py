"""SAMSSR (Gao et al., CVPR Workshops 2023). docs/networks.md lists the layers that are inferred."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lfsr_plugin.archs import onednn
from lfsr_plugin.archs.base import LFNetwork, count_weights, validate_positive
from lfsr_plugin.archs.fused_linear import FusedLinear, LazyAffine, LazyProduct, fuse_pixel_shuffle
from lfsr_plugin.archs.layers import (
    BRIGHTNESS_GAIN,
    CONTRAST_GAIN,
    ROWS_FIRST,
    Bicubic,
    Plane,
    RowConv,
    get_plane_dims,
    init_zero_mean_stem,
    shuffle_pixels,
    to_features,
)
from lfsr_plugin.archs.registry import register
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid

NEGATIVE_SLOPE = 0.1


class Gate(nn.Module):
    """Channel attention on the concatenation of its inputs, pooled over `plane`."""

    def __init__(self, plane: Plane, channels: int) -> None:
        super().__init__()
        self.plane = plane
        self.squeeze = nn.Linear(channels, channels // 4, bias=False)
        self.excite = nn.Linear(channels // 4, channels, bias=False)

    def _pool_plane(self, x: Tensor) -> Tensor:
        # Two reductions, the longer axis first, are several times faster than one over both axes.
        outer, inner = get_plane_dims(self.plane, ROWS_FIRST)
        return onednn.reduce_mean(onednn.reduce_mean(x, inner), outer)

    def forward(self, *inputs: Tensor) -> list[LazyProduct]:
        pooled = torch.cat([self._pool_plane(x) for x in inputs], dim=-1)
        gates = self.excite(self.squeeze(pooled).relu()).sigmoid().chunk(len(inputs), dim=-1)
        return [LazyProduct(x, gate) for x, gate in zip(inputs, gates, strict=True)]


class IdentityGate(nn.Module):
    """Replaces `Gate` in the ablations without attention."""

    def forward(self, *inputs: Tensor) -> list[LazyProduct]:
        return [LazyProduct(x) for x in inputs]


class MSPB(nn.Module):
    """The paper's multi-scale block, on one epipolar plane."""

    def __init__(self, plane: Plane, channels: int, dilations: tuple[int, int], gate: bool) -> None:
        super().__init__()
        spatial_dilation, angular_dilation = dilations
        branch_channels = 3 * channels // 8
        self.branches = nn.ModuleList(
            RowConv(plane, channels, branch_channels, dilation=dilation, slope=NEGATIVE_SLOPE)
            for dilation in ((angular_dilation, 1), (1, 1), (1, spatial_dilation))
        )
        self.gate = Gate(plane, 3 * branch_channels) if gate else IdentityGate()
        self.merge = FusedLinear(3 * branch_channels, channels)

    def forward(self, x: Tensor) -> LazyAffine:
        branches = [branch(x) for branch in self.branches]
        return self.merge(self.gate(*branches)).add_skip(x)


class MDIB(nn.Module):
    """The paper's multi-dimension interaction block."""

    def __init__(
        self, channels: int, *, dilations: tuple[int, int], mspb_gate: bool, mdib_gate: bool
    ) -> None:
        super().__init__()
        self.spatial = RowConv("yx", channels, channels // 4, slope=NEGATIVE_SLOPE)
        self.angular = RowConv("uv", channels, channels // 4, slope=NEGATIVE_SLOPE)
        self.horizontal = MSPB("vx", channels, dilations, mspb_gate)
        self.vertical = MSPB("uy", channels, dilations, mspb_gate)
        self.fuse = FusedLinear(2 * (channels // 4) + 2 * channels, channels)
        self.tail = RowConv("yx", channels, channels)
        self.gate = Gate("yx", channels) if mdib_gate else IdentityGate()

    def forward(self, x: Tensor) -> Tensor:
        branches = self.spatial(x), self.angular(x), self.horizontal(x), self.vertical(x)
        (update,) = self.gate(
            self.tail(self.fuse(branches).evaluate_with_leaky_relu(NEGATIVE_SLOPE))
        )
        return update.evaluate_with_skip(x)


class ResidualGroup(nn.Module):
    """A sequence of blocks, a 1x1 convolution and a skip connection."""

    def __init__(self, blocks: list[MDIB], channels: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.tail = nn.Linear(channels, channels)

    def forward(self, x: Tensor, run_block: Callable[[nn.Module, Tensor], Tensor]) -> Tensor:
        features = x
        for block in self.blocks:
            features = run_block(block, features)
        return onednn.add_skip(onednn.apply_linear(features, self.tail.weight, self.tail.bias), x)


@register
class SAMSSR(LFNetwork):
    """The first stage of SAMSSR. It accepts any grid. Keyword-only arguments select the ablations.

    Args:
        upscale: Spatial scale factor.
        num_feat: Number of feature channels, a multiple of 8.
        num_group: Number of residual groups: 8 in the paper's SAMSSR, 5 in its SAMSSR-l.
        num_block: Number of MDIBs per group.
        dilations: The spatial and the angular dilation in each MSPB.
        mspb_gate: Whether MSPBs have channel attention.
        mdib_gate: Whether MDIBs have channel attention.
    """

    capturable = half_precision = True

    def __init__(
        self,
        upscale: int = 4,
        num_feat: int = 64,
        num_group: int = 8,
        num_block: int = 4,
        *,
        dilations: tuple[int, int] = (2, 2),
        mspb_gate: bool = True,
        mdib_gate: bool = True,
    ) -> None:
        super().__init__(upscale)
        validate_positive(num_group=num_group, num_block=num_block, dilations=min(dilations))
        if num_feat < 8 or num_feat % 8:
            raise LFError(f"num_feat must be a positive multiple of 8, got {num_feat}")
        if not (mspb_gate or mdib_gate):
            self.margin = num_group * num_block * (dilations[0] + 1) + 2
        self.floats_per_pixel = 11 * num_feat + 4 * upscale**2

        def make_block() -> MDIB:
            return MDIB(num_feat, dilations=dilations, mspb_gate=mspb_gate, mdib_gate=mdib_gate)

        self.stem = RowConv("yx", 1, num_feat)
        self.groups = nn.ModuleList(
            ResidualGroup([make_block() for _ in range(num_block)], num_feat)
            for _ in range(num_group)
        )
        self.tail = RowConv("yx", num_feat, num_feat)
        self.expand = nn.Linear(num_feat, num_feat * upscale**2)
        self.project = nn.Linear(num_feat, 1)
        self.bicubic = Bicubic(upscale)
        # The initial output equals the bicubic upsampling.
        nn.init.zeros_(self.expand.weight)
        nn.init.zeros_(self.expand.bias)
        nn.init.zeros_(self.project.bias)

    @torch.no_grad()
    def init_weights(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                parameter.zero_()
        init_zero_mean_stem(self.stem, 2 * CONTRAST_GAIN)
        self.stem.weight[0] = BRIGHTNESS_GAIN / 9
        # Each group starts as the identity, so groups can be appended to a trained network.
        for group in self.groups.modules():
            if isinstance(group, ResidualGroup):
                nn.init.zeros_(group.tail.weight)
        nn.init.dirac_(self.tail.weight)
        self.project.requires_grad_(False)
        self.project.weight.fill_(1 / CONTRAST_GAIN / self.project.in_features)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        with onednn.disable_autocast(lf):
            skip = self.stem(to_features(lf, ROWS_FIRST).to(self.stem.weight.dtype))
        x = skip.to(onednn.get_compute_dtype(skip))
        for group in self.groups:
            x = group(x, self.run_block)
        return self.bicubic(lf) + self.forward_head(skip + self.tail(x))

    def forward_head(self, x: Tensor) -> Tensor:
        """Apply `expand`, a pixel shuffle and `project`, fused into one linear layer."""
        with onednn.disable_autocast(x):
            weight = fuse_pixel_shuffle(self.expand.weight, self.project.weight)
            bias = fuse_pixel_shuffle(self.expand.bias, self.project.weight) + self.project.bias
            return shuffle_pixels(onednn.apply_linear(x, weight, bias), self.upscale, ROWS_FIRST)

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        gates = [module for module in self.modules() if isinstance(module, Gate)]
        per_pixel = count_weights(self) - count_weights(*gates)
        per_pixel += count_weights(self.project) * (self.upscale**2 - 1)
        return per_pixel * pixel_count * grid[0] * grid[1]
