"""The second stage of SAMSSR, which fuses a backbone's outputs at several shears per pixel."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork, count_weights
from lfsr_plugin.archs.layers import (
    CONTRAST_MARGIN,
    ROWS_FIRST,
    RowConv,
    from_features,
    local_contrast,
    to_features,
)
from lfsr_plugin.archs.registry import build_network, register
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.augment import FLIP_COUNT, apply_orientation, invert_orientation
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.shear import get_shear_margin, get_valid_mask, shear_views

_FUSION_CHANNELS = 16
_DIFFERENCE_GAIN = 32  # Candidates differ by only a few 8-bit levels.


class Fusion(nn.Module):
    """Predicts per-pixel weights from the unsheared candidate and the others' differences from it.

    It also predicts a small additive correction. In scenes with a narrow disparity range, the
    unsheared candidate is the best everywhere, so weighting alone has no effect.
    """

    def __init__(self, candidate_count: int, unsheared_index: int, scale: int) -> None:
        super().__init__()
        self.unsheared_index = unsheared_index
        self.stem = RowConv("yx", candidate_count, _FUSION_CHANNELS, slope=0.1)
        self.layers = nn.ModuleList(
            RowConv(plane, _FUSION_CHANNELS, _FUSION_CHANNELS, dilation=(1, step), slope=0)
            for step in (1, scale)
            for plane in ("vx", "uy")
        )
        self.head = nn.Linear(_FUSION_CHANNELS, candidate_count + 1)
        with torch.no_grad():
            self.head.bias.fill_(-2)
            self.head.bias[unsheared_index] = self.head.bias[-1] = self.head.weight[-1] = 0

    def forward(self, candidates: Tensor, valid_mask: Tensor) -> Tensor:
        """Fuse `candidates`, (B, N, U, V, H, W), where the broadcastable `valid_mask` is true."""
        unsheared = candidates[:, self.unsheared_index, None]
        differences = (candidates - unsheared) * valid_mask
        inputs = differences * _DIFFERENCE_GAIN
        inputs[:, self.unsheared_index, None] = local_contrast(unsheared)
        x = self.stem(to_features(inputs, ROWS_FIRST))
        for layer in self.layers:
            x = x + layer(x)
        outputs = from_features(self.head(x), ROWS_FIRST).float().contiguous()
        weights = outputs[:, :-1].masked_fill(~valid_mask, -math.inf).softmax(1)
        correction = outputs[:, -1:] / _DIFFERENCE_GAIN
        return unsheared + (weights * differences).sum(1, keepdim=True) + correction


@register
class ShearAttention(LFNetwork):
    """Runs a frozen backbone on sheared copies of the input and fuses the resulting candidates.

    Args:
        backbone: Options of a luma network. The default is `SAMSSR`.
        disparities: The shear of each candidate in input pixels per view. One must be 0.
        flips: The flip of each candidate's input: 0 none, 1 vertical, 2 horizontal, 3 both.
    """

    first_stage_name = "backbone"
    capturable = True

    def __init__(
        self,
        backbone: dict[str, Any] | None = None,
        disparities: Sequence[float] = (-1, -0.5, 0, 0.5, 1),
        flips: Sequence[int] | None = None,
    ) -> None:
        network = build_network(backbone or {"type": "SAMSSR"}, "network_g:backbone:")
        super().__init__(network.upscale)
        self.disparities, self.flips = list(disparities), list(flips or [0] * len(disparities))
        if 0 not in disparities or len(set(disparities)) < 2:
            raise LFError(f"disparities must contain 0 and another value, got {self.disparities}")
        if len(self.flips) != len(disparities) or not set(self.flips) <= set(range(FLIP_COUNT)):
            raise LFError(f"flips must contain 0, 1, 2 or 3 for each disparity, got {self.flips}")
        if network.channels != 1:
            raise LFError(
                f"backbone must have channels=1, got {network.channels}; "
                "for PerView, set luma: true"
            )
        self.arguments["backbone"] = network.options
        self.backbone = network.requires_grad_(False).eval()
        self.fusion = Fusion(len(disparities), self.disparities.index(0), self.upscale)
        self.copy_input_requirements(network)
        self.tile_margin = None  # The shears widen the receptive field.
        self.grid = network.grid if self.fixed_grid else None
        fusion_floats = self.upscale**2 * (5 * _FUSION_CHANNELS + 6 * len(disparities))
        self.floats_per_pixel = max(fusion_floats, network.floats_per_pixel + fusion_floats // 8)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def get_margin(self, grid: Grid) -> int | None:
        margin = self.backbone.get_margin(grid)
        if margin is None:
            return None
        lq_margin = max(get_shear_margin(max(grid), d) for d in self.disparities)
        sr_margin = max(get_shear_margin(max(grid), self.upscale * d) for d in self.disparities)
        fusion_margin = CONTRAST_MARGIN + 2 + self.upscale
        return margin + lq_margin + math.ceil((sr_margin + fusion_margin) / self.upscale)

    def compute_candidate(self, lf: Tensor, disparity: float, flip: int) -> Tensor:
        """Shear and flip `lf`, run the backbone, and invert the flip and the shear."""
        sr = self.backbone(apply_orientation(shear_views(lf, disparity), flip))
        return shear_views(invert_orientation(sr, flip), -self.upscale * disparity)

    @torch.no_grad()
    def compute_candidates(self, lf: Tensor) -> Tensor:
        """Return the candidates of all N disparities, (B, N, U, V, H * upscale, W * upscale)."""
        transforms = zip(self.disparities, self.flips, strict=True)
        return torch.cat([self.compute_candidate(lf, d, flip) for d, flip in transforms], dim=1)

    def compute_valid_mask(self, candidates: Tensor) -> Tensor:
        """Return an (N, U, V, H, W) mask, false where the inverse shear samples outside a view."""
        masks = [get_valid_mask(candidates, -self.upscale * d) for d in self.disparities]
        return torch.stack(masks)

    def forward_frozen(self, lf: Tensor) -> tuple[Tensor, ...]:
        candidates = self.compute_candidates(lf)
        return candidates, self.compute_valid_mask(candidates).expand_as(candidates)

    def forward_trainable(self, *inputs: Tensor) -> Tensor:
        return self.fusion(*inputs)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        return self.forward_trainable(*self.forward_frozen(lf))

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int | None:
        backbone = self.backbone.count_multiply_adds(grid, pixel_count)
        fusion = count_weights(self.fusion) * grid[0] * grid[1] * pixel_count * self.upscale**2
        return None if backbone is None else len(self.disparities) * backbone + fusion
