"""Splitting a light field to fit in memory: the grid into windows, and the views into tiles."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import torch
from torch import Tensor

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.lightfield.grid import Grid, plan_covering_windows, plan_disjoint_windows
from lfsr_plugin.lightfield.resize import UPSAMPLE_MARGIN, pad_symmetric

MIN_CORE_SIZE = 8
_DEFAULT_MARGIN = 16  # For networks whose receptive field is the whole view.
_BASICLFSR_CORE_SIZE, _BASICLFSR_MARGIN = 16, 8
_BASICLFSR_TILE_SIZE = _BASICLFSR_CORE_SIZE + 2 * _BASICLFSR_MARGIN
_MAX_CPU_BATCH_SIZE = 2  # Larger batches of BasicLFSR's tiles exceed the CPU cache.
# Above this pixel count, tile margins cost more than the quality lost by splitting the grid.
_MAX_WHOLE_GRID_PIXELS = 3_000_000
_ENSEMBLE_OUTPUT_COPIES = 6


@dataclass(frozen=True)
class Window:
    """A rectangle of views that the network processes together."""

    views: tuple[slice, slice]
    core: tuple[slice, slice]
    """The views whose output is taken from this window, as indices into the whole grid."""

    def is_in_core(self, u: int, v: int) -> bool:
        return all(core.start <= i < core.stop for core, i in zip(self.core, (u, v), strict=True))


@dataclass(frozen=True)
class Span:
    """The extent of a tile along one image axis, in input pixels."""

    indices: list[int]
    """The pixels that the network receives: the core and its margins."""
    core_offset: int
    """The position of the core within `indices`."""
    core: range
    """The pixels whose output is kept."""

    def select(self, lf: Tensor, dim: int) -> Tensor:
        """Select `indices` along `dim`, without a copy if they are consecutive."""
        if self.indices == list(range(self.indices[0], self.indices[-1] + 1)):
            return lf.narrow(dim, self.indices[0], len(self.indices))
        return lf.index_select(dim, torch.tensor(self.indices, device=lf.device))

    def get_source_slice(self, scale: int) -> slice:
        """Return the position of the core in the upscaled tile."""
        return slice(self.core_offset * scale, (self.core_offset + len(self.core)) * scale)

    def get_target_slice(self, scale: int) -> slice:
        """Return the position of the core in the upscaled view."""
        return slice(self.core.start * scale, self.core.stop * scale)


Tile = tuple[Span, Span]
"""The rows and the columns of a tile."""


def _split_axis(length: int, span_count: int, margin: int, padding: int) -> list[Span]:
    # Margins end `padding` pixels beyond the view. Mirroring reverses the parallax, so it only
    # benefits networks that fail at an unpadded border.
    padded = pad_symmetric(torch.arange(length), 0, padding, padding).tolist()
    spans = []
    for start, stop in pairwise(length * i // span_count for i in range(span_count + 1)):
        core_offset = min(padding + start, margin)
        indices = padded[padding + start - core_offset : padding + stop + margin]
        spans.append(Span(indices, core_offset, range(start, stop)))
    return spans


def make_fixed_size_tiles(
    size: tuple[int, int], tile_size: int, margin: int, padding: int = 0
) -> list[Tile]:
    """Split a view of `size` evenly into tiles whose cores are at most `tile_size` per axis."""
    rows, columns = (
        _split_axis(length, math.ceil(length / tile_size), margin, padding) for length in size
    )
    return list(product(rows, columns))


def make_fewest_tiles(
    size: tuple[int, int], max_pixels: float, margin: int, padding: int = 0
) -> list[Tile]:
    """Split a view of `size` into the fewest tiles of at most `max_pixels`, including margins.

    If no split meets the limit, the one with the smallest tiles is returned. At the borders of the
    view, the margin is `padding` mirrored pixels.
    """

    def list_splits(length: int) -> list[tuple[int, int]]:
        """List the possible (span count, maximum span length) pairs."""
        counts = range(1, math.ceil(length / MIN_CORE_SIZE) + 1)
        margins = 2 * padding, padding + margin, 2 * margin
        return [
            (n, min(length + 2 * padding, math.ceil(length / n) + margins[min(n - 1, 2)]))
            for n in counts
        ]

    *_, rows, columns = min(
        (max(height * width, max_pixels), rows * columns, height * width, rows, columns)
        for (rows, height), (columns, width) in product(*map(list_splits, size))
    )
    row_spans = _split_axis(size[0], rows, margin, padding)
    return list(product(row_spans, _split_axis(size[1], columns, margin, padding)))


def make_basiclfsr_tiles(size: tuple[int, int]) -> list[Tile]:
    """Split a view as BasicLFSR does: mirror-padded 32x32 tiles with 16x16 cores."""

    def make_spans(length: int) -> list[Span]:
        padded = pad_symmetric(torch.arange(length), 0, _BASICLFSR_MARGIN, _BASICLFSR_TILE_SIZE)
        return [
            Span(
                padded[start : start + _BASICLFSR_TILE_SIZE].tolist(),
                _BASICLFSR_MARGIN,
                range(start, min(start + _BASICLFSR_CORE_SIZE, length)),
            )
            for start in range(0, length, _BASICLFSR_CORE_SIZE)
        ]

    return list(product(make_spans(size[0]), make_spans(size[1])))


def plan_windows(
    network: LFNetwork, grid: Grid, size: tuple[int, int], options: InferenceOptions
) -> list[Window]:
    """Cover `grid`, with views of `size` pixels, by windows that `network` accepts.

    Every view is in the core of exactly one window.
    """
    window_grid = (1, 1) if network.per_view else network.grid or grid
    network.check_grid((min(grid[0], window_grid[0]), min(grid[1], window_grid[1])))
    plan_axis = plan_covering_windows
    if network.largest_side and options.tiling != "basiclfsr":
        plan_axis = plan_disjoint_windows
        if (
            math.prod((*grid, *size)) <= _MAX_WHOLE_GRID_PIXELS
            and max(grid) <= network.largest_side
        ):
            window_grid = grid
    return [
        Window((rows, columns), (core_rows, core_columns))
        for (rows, core_rows), (columns, core_columns) in product(
            *map(plan_axis, grid, window_grid)
        )
    ]


def estimate_bytes_per_pixel(
    network: LFNetwork, options: InferenceOptions, half_precision: bool
) -> float:
    """Estimate the peak working memory for each input pixel of each view."""
    byte_count = network.floats_per_pixel * (2.5 if half_precision else 4)
    if options.self_ensemble:
        byte_count += 4 * _ENSEMBLE_OUTPUT_COPIES * network.channels * network.upscale**2
    return byte_count


def plan_tile_batches(
    network: LFNetwork,
    grid: Grid,
    size: tuple[int, int],
    max_pixels: float,
    options: InferenceOptions,
) -> list[list[Tile]]:
    """Split the views of a window into tiles, grouped into one batch per forward pass.

    Args:
        network: The network, which determines the margin.
        grid: The grid of the window.
        size: The height and width of each view.
        max_pixels: The budget for one batch, in input pixels per view. It does not apply if
            `options.tiling` is "whole" or an integer.
        options: Selects the tiling mode.
    """
    mode, padding = options.tiling, network.mirror_padding
    margin = network.tile_margin or network.get_margin(grid)
    margin = max(_DEFAULT_MARGIN if margin is None else margin, UPSAMPLE_MARGIN, padding)
    if mode == "basiclfsr" or (mode == "auto" and network.published_tiles):
        tiles = make_basiclfsr_tiles(size)
        batch_size = max(1, int(max_pixels / _BASICLFSR_TILE_SIZE**2))
        if network.device.type == "cpu":
            batch_size = min(batch_size, _MAX_CPU_BATCH_SIZE)
        return [tiles[start : start + batch_size] for start in range(0, len(tiles), batch_size)]
    if mode == "auto":
        return [[tile] for tile in make_fewest_tiles(size, max_pixels, margin, padding)]
    tile_size = max(size) if mode == "whole" else mode
    return [[tile] for tile in make_fixed_size_tiles(size, tile_size, margin, padding)]
