"""Layers for light-field features.

Features are 6-D: the batch, four light-field axes in the order that `axes` names, and the channels.
Both orders allow a convolution over any of the four planes without copying data.
"""

from collections.abc import Iterator
from typing import Literal

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.onednn import convolve
from lfsr_plugin.lightfield.resize import upsample

Plane = Literal["yx", "uv", "uy", "vx"]
Axes = Literal["v u y x", "y u v x"]
VIEWS_FIRST: Axes = "v u y x"
"""The default order. Each view is a contiguous image, as 2-D layers expect."""
ROWS_FIRST: Axes = "y u v x"
"""An order with better memory locality for convolutions, which is faster on the CPU."""
CONTRAST_MARGIN, CONTRAST_GAIN = 2, 4
BRIGHTNESS_GAIN = 0.25
_MAX_BAND_ELEMENTS = 1 << 25  # Freeing larger outputs fragments the heap by gigabytes.


def get_plane_dims(plane: Plane, axes: Axes) -> list[int]:
    """Return the two dimension indices of `plane` in features with the order `axes`."""
    return [1 + axes.split().index(axis) for axis in plane]


def to_features(lf: Tensor, axes: Axes = VIEWS_FIRST) -> Tensor:
    """Convert (B, C, U, V, H, W) to contiguous features, by default (B, V, U, H, W, C)."""
    return rearrange(lf, f"b c u v y x -> b {axes} c").contiguous()


def from_features(features: Tensor, axes: Axes = VIEWS_FIRST) -> Tensor:
    """Convert features, by default (B, V, U, H, W, C), to (B, C, U, V, H, W)."""
    return rearrange(features, f"b {axes} c -> b c u v y x")


class PlaneConv(nn.Conv2d):
    """A 3x3 convolution with "same" padding over two axes of (B, V, U, H, W, C) features.

    Args:
        plane: The two axes, in the order of the kernel's axes and of `dilation`.
        in_channels: Number of input channels.
        out_channels: Number of output channels.
        dilation: Dilation along each axis of `plane`.
        bias: Whether to add a learnable bias.
        slope: Negative slope of a leaky ReLU on the output, or None for no activation.
    """

    axes = VIEWS_FIRST

    def __init__(
        self,
        plane: Plane,
        in_channels: int,
        out_channels: int,
        *,
        dilation: tuple[int, int] = (1, 1),
        bias: bool = True,
        slope: float | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, 3, padding=dilation, dilation=dilation, bias=bias
        )
        self.plane, self.slope = plane, slope

    def _reshape_operands(self, x: Tensor) -> tuple[Tensor, Tensor, tuple[int, ...]]:
        """Return `x` as a batch of images or volumes, with the matching kernel and dilation."""
        weight, (outer_step, inner_step) = self.weight, self.dilation
        outer, inner = get_plane_dims(self.plane, self.axes)
        if outer > inner:
            weight, outer, inner = weight.mT, inner, outer
            outer_step, inner_step = inner_step, outer_step
        x = x.flatten(0, outer - 1)
        if x.ndim == 4:
            return x, weight, (outer_step, inner_step)
        if inner == outer + 1:  # The unconvolved axes come after the plane's axes.
            return x.flatten(3, -2), weight[..., None], (outer_step, inner_step, 1)
        return x.flatten(2, -3), weight[..., None, :], (outer_step, 1, inner_step)

    def forward(self, x: Tensor) -> Tensor:
        batch, weight, dilation = self._reshape_operands(x)
        out = convolve(batch, weight, self.bias, dilation, self.slope)
        return out.reshape(*x.shape[:-1], -1)

    def extra_repr(self) -> str:
        return f"{self.plane}, {self.in_channels}, {self.out_channels}, dilation={self.dilation}"


class RowConv(PlaneConv):
    """A `PlaneConv` for features in the order `ROWS_FIRST`, (B, H, U, V, W, C)."""

    axes = ROWS_FIRST


def iter_row_bands(layer: RowConv, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield bands of pixel rows of `x`, (B, H, U, V, W, C), each with its output from `layer`.

    A band is a view of `x`, which the caller may overwrite.
    """
    radius = layer.dilation[layer.plane.index("y")] if "y" in layer.plane else 0
    row_count = max(_MAX_BAND_ELEMENTS // x[:, 0].numel(), 8 * radius, 1)
    previous: list[tuple[Tensor, Tensor]] = []
    for top in range(0, x.shape[1], row_count):
        band, top_margin = x[:, top : top + row_count], min(top, radius)
        out = layer(x[:, top - top_margin : top + row_count + radius])
        yield from previous  # Delayed until this band has read the previous band's last rows.
        previous = [(band, out.narrow(1, top_margin, band.shape[1]))]
    yield from previous


class Bicubic(nn.Module):
    """Upsamples each view of (B, C, U, V, H, W) by `scale` with MATLAB's bicubic interpolation.

    Autocast does not reduce its precision.
    """

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, lf: Tensor) -> Tensor:
        return upsample(lf, self.scale)


def local_contrast(lf: Tensor) -> Tensor:
    """Subtract from `lf`, (B, C, U, V, H, W), its mean over all views and a 5x5 pixel window.

    The difference is multiplied by `CONTRAST_GAIN`, which brings it near unit magnitude.
    """
    window_size = 2 * CONTRAST_MARGIN + 1
    mean = F.avg_pool2d(lf.mean((2, 3)), window_size, 1, CONTRAST_MARGIN, count_include_pad=False)
    return (lf - mean[:, :, None, None]) * CONTRAST_GAIN


@torch.no_grad()
def init_zero_mean_stem(stem: nn.Conv2d, gain: float) -> None:
    """Subtract the mean from each random filter of `stem`, scale it by `gain` and freeze it.

    Brightness has ten times the magnitude of contrast and would dominate the gradients. There are
    more filters than kernel taps, so the next layer can still combine them into any other filter.
    """
    stem.weight.sub_(stem.weight.mean((2, 3), keepdim=True)).mul_(gain)
    stem.requires_grad_(False)


def shuffle_pixels(features: Tensor, scale: int, axes: Axes = VIEWS_FIRST) -> Tensor:
    """Rearrange features with C * scale² channels to (B, C, U, V, H * scale, W * scale)."""
    return rearrange(features, f"b {axes} (c i j) -> b c u v (y i) (x j)", i=scale, j=scale)
