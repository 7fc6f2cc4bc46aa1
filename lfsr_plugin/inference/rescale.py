"""Upscaling by a factor that has no trained weights, with a network for a larger factor."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.resize import resize_bicubic


class RescaledNetwork(LFNetwork):
    """Downsamples the output of `network` to `upscale` times the input size."""

    def __init__(self, network: LFNetwork, upscale: int) -> None:
        super().__init__(upscale)
        self.network = network
        self.channels, self.per_view = network.channels, network.per_view
        self.copy_input_requirements(network)
        self.largest_side, self.output_grid = network.largest_side, network.output_grid
        self.deblurs = network.deblurs
        self.floats_per_pixel = network.floats_per_pixel

    @property
    def options(self) -> dict[str, Any]:
        return self.network.options | {"reduced_to": self.upscale}

    def get_margin(self, grid: Grid) -> int | None:
        margin = self.network.get_margin(grid)
        return None if margin is None else margin + 1  # For the support of the bicubic kernel.

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int | None:
        return self.network.count_multiply_adds(grid, pixel_count)

    def _downsample(self, sr: Tensor) -> Tensor:
        height, width = (size // self.network.upscale * self.upscale for size in sr.shape[-2:])
        return resize_bicubic(sr, (height, width))

    def forward(self, lf: Tensor) -> Tensor:
        return self._downsample(self.network(lf))

    def iter_columns(self, lf: Tensor) -> Iterator[Tensor]:
        return map(self._downsample, self.network.iter_columns(lf))
