"""EPIResNet, the lightweight network of the weights `light_x2` and `light_x4`."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork, count_weights, validate_positive
from lfsr_plugin.archs.layers import (
    CONTRAST_GAIN,
    CONTRAST_MARGIN,
    ROWS_FIRST,
    Bicubic,
    Plane,
    RowConv,
    iter_row_bands,
    local_contrast,
    shuffle_pixels,
    to_features,
)
from lfsr_plugin.archs.onednn import add_convolution, can_run_inplace
from lfsr_plugin.archs.registry import register
from lfsr_plugin.lightfield.grid import Grid

_EPIPOLAR_PLANES: tuple[Plane, ...] = ("vx", "uy")


class ResidualBlock(nn.Module):
    """A 3x3 convolution on `plane`, a ReLU, a 1x1 convolution and a skip connection."""

    def __init__(self, plane: Plane, channels: int) -> None:
        super().__init__()
        self.gather = RowConv(plane, channels, channels, bias=False, slope=0)
        self.mix = nn.Linear(channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mix_kernel = self.mix.weight[..., None, None]
        if len(x) > 1 or not can_run_inplace(x):
            return add_convolution(x, self.gather(x), mix_kernel)
        for band, activations in iter_row_bands(self.gather, x):
            add_convolution(band, activations, mix_kernel)
        return x


def make_epipolar_blocks(channels: int, pair_count: int) -> list[ResidualBlock]:
    """Return `pair_count` pairs of blocks, on the horizontal and the vertical epipolar plane."""
    return [ResidualBlock(plane, channels) for plane in _EPIPOLAR_PLANES * pair_count]


@register
class EPIResNet(LFNetwork):
    """A residual network that alternates between the two epipolar planes. It accepts any grid.

    It subtracts the local mean from its input and has no biases, so it is equivariant to changes
    of brightness and contrast without having to learn that.

    Args:
        upscale: Spatial scale factor.
        num_feat: Number of feature channels.
        num_block: Number of pairs of a horizontal and a vertical block.
    """

    largest_side = 9
    half_precision = capturable = True

    def __init__(self, upscale: int = 4, num_feat: int = 48, num_block: int = 12) -> None:
        super().__init__(upscale)
        validate_positive(num_feat=num_feat, num_block=num_block)
        self.margin = num_block + 2 + CONTRAST_MARGIN
        self.floats_per_pixel = 3 * num_feat + upscale**2
        self.stem = RowConv("yx", 1, num_feat, bias=False)
        self.blocks = nn.ModuleList(make_epipolar_blocks(num_feat, num_block))
        self.head = RowConv("yx", num_feat, upscale**2, bias=False)
        self.bicubic = Bicubic(upscale)
        nn.init.zeros_(self.head.weight)

    def forward_trunk(self, contrast: Tensor) -> Tensor:
        """Map the local luma contrast, (B, 1, U, V, H, W), to (B, H, U, V, W, C) features."""
        x = self.stem(to_features(contrast, ROWS_FIRST))
        for block in self.blocks:
            x = self.run_block(block, x)
        return x

    def forward_features(self, lf: Tensor) -> tuple[Tensor, ...]:
        """Return the inputs of `forward_head`, each (B, H, U, V, W, C)."""
        return (self.forward_trunk(local_contrast(lf)),)

    def forward_head(self, *features: Tensor) -> Tensor:
        """Return the residual to the bicubic upsampling. Each view needs only its own features."""
        return shuffle_pixels(self.head(*features), self.upscale, ROWS_FIRST)

    def _decode(self, lf: Tensor, *features: Tensor) -> Tensor:
        return self.bicubic(lf).add_(self.forward_head(*features), alpha=1 / CONTRAST_GAIN)

    def _decode_column(self, lf: Tensor, *features: Tensor) -> Tensor:
        if not lf.is_cpu:
            return self._decode(lf, *features)
        # Decoding allocates about ten tensors of the output size, so the CPU decodes view by view.
        views = (tensor.split(1, dim=2) for tensor in (lf, *features))
        return torch.cat(list(map(self._decode, *views)), dim=2)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        return self._decode(lf, *self.forward_features(lf))

    def iter_columns(self, lf: Tensor) -> Iterator[Tensor]:
        if type(self).forward is not EPIResNet.forward:  # Do not bypass a subclass's `forward`.
            yield from super().iter_columns(lf)
            return
        self.check_input(lf)
        features = (tensor.split(1, dim=3) for tensor in self.forward_features(lf))
        yield from map(self._decode_column, lf.split(1, dim=3), *features)

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int:
        return count_weights(self) * grid[0] * grid[1] * pixel_count
