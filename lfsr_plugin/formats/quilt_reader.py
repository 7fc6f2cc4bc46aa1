"""Reading Looking Glass quilts, whose tiles run from the bottom left to the top right."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.validation import validate_shape

_SETTINGS_PATTERN = re.compile(
    r"(?:^|[-_ .])qs([1-9]\d{0,2})x([1-9]\d{0,2})(?:_?a(\d*\.?\d+))?(?![a-z\d])", re.IGNORECASE
)


class QuiltSettings(NamedTuple):
    """The parts of a file name such as `scene_qs8x6a0.75.png`.

    Attributes:
        name: The stem without the settings.
        columns: The number of tiles per row.
        rows: The number of tile rows.
        aspect_ratio: The displayed width of a view over its height, if the name has it.
    """

    name: str
    columns: int
    rows: int
    aspect_ratio: float | None


def parse_quilt_name(path: Path) -> QuiltSettings | None:
    """Return the quilt settings in the stem of `path`, or None if it has none."""
    if not (matches := list(_SETTINGS_PATTERN.finditer(path.stem))):
        return None
    match = matches[-1]
    name = path.stem[: match.start()] + path.stem[match.end() :]
    return QuiltSettings(name, int(match[1]), int(match[2]), float(match[3] or 0) or None)


def scale_aspect_ratio(path: Path, factor: float) -> Path:
    """Multiply the aspect ratio in the name of a quilt by `factor`."""
    settings = parse_quilt_name(path)
    if factor == 1 or not (settings and settings.aspect_ratio):
        return path
    name, columns, rows, _ = settings
    aspect_ratio = round(settings.aspect_ratio * factor, 3)
    return path.with_name(f"{name}_qs{columns}x{rows}a{aspect_ratio}{path.suffix}")


def _list_tile_slices(lines: np.ndarray, tile_count: int) -> list[slice]:
    """Divide the first axis of `lines` into tiles of equal size.

    If its length is not a multiple of `tile_count`, a renderer either leaves the last lines
    blank, or puts the tiles at fractional positions.
    """
    size = len(lines) // tile_count
    remainder = lines[size * tile_count :]
    stride = size if (remainder == remainder[:1, :1]).all() else len(lines) / tile_count
    starts = (round(index * stride) for index in range(tile_count))
    return [slice(start, start + size) for start in starts]


def split_quilt(image: np.ndarray, tile_grid: Grid) -> np.ndarray:
    """Split an image of (rows, columns) tiles into (1, N, H, W, C) views, from left to right."""
    rows, columns = tile_grid
    validate_shape((1, rows * columns, len(image) // rows, image.shape[1] // columns))
    bottom_up = image[::-1]
    row_slices = _list_tile_slices(bottom_up, rows)
    column_slices = _list_tile_slices(image.swapaxes(0, 1), columns)
    return np.array([[bottom_up[y, x][::-1] for y in row_slices for x in column_slices]])
