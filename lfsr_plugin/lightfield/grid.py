"""Parsing angular grids and selecting windows of views from them."""

import math
import re
from itertools import pairwise

import numpy as np

from lfsr_plugin.errors import LFError

Grid = tuple[int, int]
"""The number of view rows and view columns."""
View = tuple[int, int]
"""The (u, v) index of a view."""
GridLike = int | str | tuple[int, int] | list[int]


def parse_grid(grid: GridLike) -> Grid:
    """Convert a value such as `5`, `"6x9"` or `(6, 9)` to (rows, columns)."""
    text = "x".join(map(str, grid)) if isinstance(grid, tuple | list) else str(grid)
    match = re.fullmatch(r"\s*0*([1-9]\d{0,5})(?:\s*[xX\u00d7,*]\s*0*([1-9]\d{0,5}))?\s*", text)
    if not match:
        raise LFError(f"grid must be ROWSxCOLUMNS, such as 5x5 or 6x9, got '{text}'")
    return int(match[1]), int(match[2] or match[1])


def get_central_window(grid: tuple[int, ...], window: Grid) -> tuple[slice, slice]:
    """Return the slices of the central `window` views of `grid`, rounded down as in BasicLFSR."""
    rows, columns = window
    if rows > grid[0] or columns > grid[1]:
        raise LFError(f"cannot select {rows}x{columns} views from a {grid[0]}x{grid[1]} grid")
    top, left = (grid[0] - rows) // 2, (grid[1] - columns) // 2
    return slice(top, top + rows), slice(left, left + columns)


def sample_window(
    grid: tuple[int, ...], window: Grid, max_stride: int, rng: np.random.Generator
) -> tuple[slice, slice]:
    """Return the slices of `window` evenly spaced views at a random position in `grid`.

    Both axes use one random stride of at most `max_stride`; different strides would give them
    different disparities.
    """
    stride_limits = [(n - 1) // (w - 1) for n, w in zip(grid, window, strict=False) if w > 1]
    stride = int(rng.integers(1, min([max_stride, *stride_limits]) + 1))
    spans = [(size - 1) * stride + 1 for size in window]
    top, left = (int(rng.integers(n - span + 1)) for n, span in zip(grid, spans, strict=False))
    return slice(top, top + spans[0], stride), slice(left, left + spans[1], stride)


def plan_disjoint_windows(view_count: int, window_size: int) -> list[tuple[slice, slice]]:
    """Partition one view axis into non-overlapping windows of at least `window_size - 1` views.

    Returns:
        (input views, output views) pairs as in `plan_covering_windows`; here the two are equal.
    """
    window_count = max(1, (view_count + 1) // max(window_size, 2))
    edges = [view_count * index // window_count for index in range(window_count + 1)]
    return [(slice(start, stop), slice(start, stop)) for start, stop in pairwise(edges)]


def plan_covering_windows(view_count: int, window_size: int) -> list[tuple[slice, slice]]:
    """Cover one view axis with the minimum number of windows of `window_size` views.

    Returns:
        An (input views, output views) pair for each window. Inputs may overlap; each view is an
        output of the window in which it is most central.
    """
    window_size = min(window_size, view_count)
    count = math.ceil(view_count / window_size)
    starts = [round(i * (view_count - window_size) / max(count - 1, 1)) for i in range(count)]
    seams = [(left + right + window_size + 1) // 2 for left, right in pairwise(starts)]
    return [
        (slice(start, start + window_size), slice(*bounds))
        for start, bounds in zip(starts, pairwise([0, *seams, view_count]), strict=True)
    ]
