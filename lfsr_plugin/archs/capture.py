"""CaptureNet, the network for real captures: `EPIResNet` with a small branch for the chroma."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lfsr_plugin.archs.base import validate_positive
from lfsr_plugin.archs.epi_resnet import EPIResNet, make_epipolar_blocks
from lfsr_plugin.archs.layers import (
    CONTRAST_GAIN,
    ROWS_FIRST,
    RowConv,
    local_contrast,
    shuffle_pixels,
    to_features,
)
from lfsr_plugin.archs.registry import register
from lfsr_plugin.lightfield.color_tensor import to_rgb_residual, to_ycbcr

# Regularizes the regression: luma that varies by under four 8-bit levels does not predict chroma.
_LUMA_VARIANCE_EPSILON = (4 * CONTRAST_GAIN / 255) ** 2


def estimate_chroma_slope(contrast: Tensor) -> Tensor:
    """Regress Cb and Cr on the luma in the 3x3 neighborhood of each pixel.

    Args:
        contrast: Local contrast in YCbCr, (B, 3, U, V, H, W).

    Returns:
        The slopes of Cb and Cr, (B, 2, U, V, H, W).
    """
    products = (contrast * contrast[:, :1]).flatten(1, 3)
    moments = F.avg_pool2d(products, 3, 1, 1).view_as(contrast)
    return moments[:, 1:] / (moments[:, :1] + _LUMA_VARIANCE_EPSILON)


class ChromaBranch(nn.Module):
    """Predicts the chroma residual.

    Chroma edges mostly coincide with luma edges, so it adds the luma residual times a local slope.
    It receives detached luma features: in a shared trunk, the luma gradients would dominate.
    """

    def __init__(self, upscale: int, channels: int, pair_count: int, luma_channels: int) -> None:
        super().__init__()
        self.stem = RowConv("yx", 3, channels, bias=False)
        self.luma_stem = nn.Linear(luma_channels, channels, bias=False)
        self.blocks = nn.Sequential(*make_epipolar_blocks(channels, pair_count))
        self.head = RowConv("yx", channels, 2 * upscale**2, bias=False)
        self.guide_head = nn.Linear(luma_channels, upscale**2, bias=False)
        self.trust_head = nn.Linear(channels, 1, bias=False)
        for layer in (self.luma_stem, self.head, self.guide_head, self.trust_head):
            nn.init.zeros_(layer.weight)

    def forward_trunk(self, contrast: Tensor, luma_features: Tensor) -> Tensor:
        """Map the local contrast in YCbCr, (B, 3, U, V, H, W), to (B, H, U, V, W, C) features."""
        x = self.stem(to_features(contrast, ROWS_FIRST)) + self.luma_stem(luma_features)
        return self.blocks(x)

    def forward_head(
        self, x: Tensor, slope: Tensor, luma_features: Tensor, luma_residual: Tensor
    ) -> Tensor:
        """Return the Cb and Cr residuals before pixel shuffling, (B, H, U, V, W, 2 * upscale²)."""
        rms = (x.square().mean(-1, keepdim=True) + 1e-4).sqrt()
        slope = (slope * (self.trust_head(x) / rms).sigmoid()).to(x.dtype)
        guide = luma_residual + self.guide_head(luma_features)
        return self.head(x) + (slope[..., None] * guide[..., None, :]).flatten(-2)


@register
class CaptureNet(EPIResNet):
    """An RGB network whose luma layers can be initialized from `EPIResNet` weights.

    Args:
        upscale: Spatial scale factor.
        num_feat: Number of luma feature channels.
        num_block: Number of block pairs for the luma.
        chroma_feat: Number of chroma feature channels.
        chroma_block: Number of block pairs for the chroma.
    """

    channels = 3
    deblurs = True

    def __init__(
        self,
        upscale: int = 4,
        num_feat: int = 48,
        num_block: int = 12,
        chroma_feat: int = 16,
        chroma_block: int = 6,
    ) -> None:
        super().__init__(upscale, num_feat, num_block)
        validate_positive(chroma_feat=chroma_feat, chroma_block=chroma_block)
        self.chroma = ChromaBranch(upscale, chroma_feat, chroma_block, num_feat)
        assert self.margin
        self.margin += chroma_block
        self.floats_per_pixel += 2 * upscale**2

    def forward_features(self, lf: Tensor) -> tuple[Tensor, ...]:
        contrast = local_contrast(to_ycbcr(lf))
        luma = self.forward_trunk(contrast[:, :1])
        chroma = self.chroma.forward_trunk(contrast, luma.detach())
        return luma, chroma, to_features(estimate_chroma_slope(contrast), ROWS_FIRST)

    def forward_head(self, *features: Tensor) -> Tensor:
        luma_features, chroma_features, slope = features
        luma = self.head(luma_features)
        chroma = self.chroma.forward_head(
            chroma_features, slope, luma_features.detach(), luma.detach()
        )
        ycbcr = shuffle_pixels(torch.cat([luma, chroma], -1), self.upscale, ROWS_FIRST)
        return to_rgb_residual(ycbcr.float())
