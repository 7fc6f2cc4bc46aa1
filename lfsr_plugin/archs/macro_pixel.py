"""The layers that DistgSSR and DistgASR share, on macro-pixel features (B, H, U, W, V, C).

Merging H with U and W with V gives the papers' macro-pixel image, channels last, without a copy.
"""

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.onednn import apply_linear, convolve

NEGATIVE_SLOPE = 0.1


def to_macro_pixels(lf: Tensor) -> Tensor:
    """Convert (B, C, U, V, H, W) to contiguous macro-pixel features."""
    return rearrange(lf, "b c u v h w -> b h u w v c").contiguous()


def _to_image(x: Tensor) -> Tensor:
    return x.flatten(3, 4).flatten(1, 2)


def _convolve_strided(
    x: Tensor, weight: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]
) -> Tensor:
    """Convolve and activate the macro-pixel image of `x`, and return (B, rows, columns, C)."""
    out = F.conv2d(_to_image(x).movedim(-1, 1), weight, None, stride, padding)
    return F.leaky_relu_(out, NEGATIVE_SLOPE).movedim(1, -1)


class SpatialConv(nn.Conv2d):
    """A 3x3 convolution of each view, followed by a leaky ReLU unless `slope` is None."""

    def __init__(self, in_channels: int, out_channels: int, slope: float | None = None) -> None:
        super().__init__(in_channels, out_channels, 3, bias=False)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        out = convolve(_to_image(x), self.weight, None, (x.shape[2], x.shape[4]), self.slope)
        return out.reshape(*x.shape[:-1], -1)


class AngularConv(nn.Conv2d):
    """Reduces each macro-pixel to one activated feature vector, and returns (B, H, W, C)."""

    def __init__(self, in_channels: int, out_channels: int, ang_res: int) -> None:
        super().__init__(in_channels, out_channels, ang_res, stride=ang_res, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return _convolve_strided(x, self.weight, self.stride, (0, 0))


class AngularBranch(nn.Module):
    """The angular feature extractor, and its expansion to all views, activated with `slope`."""

    def __init__(self, in_channels: int, channels: int, ang_res: int, slope: float | None) -> None:
        super().__init__()
        self.extract = AngularConv(in_channels, channels, ang_res)
        self.expand = nn.Conv2d(channels, channels * ang_res**2, 1, bias=False)
        self.ang_res, self.slope = ang_res, slope

    def forward(self, x: Tensor) -> Tensor:
        weight = rearrange(self.expand.weight, "(o n) c 1 1 -> (n o) c", n=self.ang_res**2)
        out = apply_linear(self.extract(x), weight, slope=self.slope)
        return rearrange(out, "b h w (u v c) -> b h u w v c", u=self.ang_res, v=self.ang_res)


class EpipolarBranch(nn.Module):
    """The epipolar feature extractor, and its expansion to all views, activated with `slope`.

    It returns the horizontal and the vertical features, which share their weights.
    """

    def __init__(self, in_channels: int, channels: int, ang_res: int, slope: float | None) -> None:
        super().__init__()
        self.extract = nn.Conv2d(in_channels, channels, (1, ang_res**2), bias=False)
        self.expand = nn.Conv2d(channels, channels * ang_res, 1, bias=False)
        self.ang_res, self.slope = ang_res, slope

    def _extract_horizontal(self, x: Tensor) -> Tensor:
        # With the views as channels the stride is 1, and oneDNN's weight gradient is much faster.
        padding = 0 if self.ang_res % 2 else self.ang_res // 2  # To an odd number of macro-pixels.
        kernel = F.pad(self.extract.weight, (padding, padding))
        kernel = rearrange(kernel, "o c 1 (x v) -> o (v c) 1 x", v=self.ang_res)
        return convolve(x.flatten(4).flatten(1, 2), kernel, None, (1, 1), NEGATIVE_SLOPE)

    def _extract_vertical(self, x: Tensor) -> Tensor:
        padding = self.ang_res * (self.ang_res - 1) // 2
        return _convolve_strided(x, self.extract.weight.mT, (self.ang_res, 1), (padding, 0))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ang_res = self.ang_res
        horizontal, vertical = (
            apply_linear(features, self.expand.weight.flatten(1), slope=self.slope)
            for features in (self._extract_horizontal(x), self._extract_vertical(x))
        )
        return (
            rearrange(horizontal, "b (h u) w (v c) -> b h u w v c", u=ang_res, v=ang_res),
            rearrange(vertical, "b h (w v) (u c) -> b h u w v c", u=ang_res, v=ang_res),
        )


class PointwiseConv(nn.Conv2d):
    """A 1x1 convolution, followed by a leaky ReLU unless `slope` is None."""

    def __init__(self, in_channels: int, out_channels: int, slope: float | None = None) -> None:
        super().__init__(in_channels, out_channels, 1, bias=False)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        return apply_linear(x, self.weight.flatten(1), slope=self.slope)
