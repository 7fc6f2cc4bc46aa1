"""Looking Glass quilts, as https://docs.lookingglassfactory.com/keyconcepts/quilts specifies them.

The bottom-left tile is the leftmost view, and the top-right tile is the rightmost.
"""

from pathlib import Path

import numpy as np
from einops import rearrange

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.images import encode_image
from lfsr_plugin.formats.quilt_reader import parse_quilt_name
from lfsr_plugin.formats.view_sequence import resample_row
from lfsr_plugin.lightfield.grid import View
from lfsr_plugin.lightfield.validation import validate_shape

_DEFAULT_VIEW_COUNT = 48
_MIN_DISPLAY_VIEW_COUNT = 45  # A row of this many views suits a display, so it is not resampled.


def select_quilt_views(lf: np.ndarray, is_left_to_right: bool = False) -> list[View]:
    """Return the (u, v) of the views level with the central one, from left camera to right."""
    if is_left_to_right and len(lf) == 1:
        views = [(0, v) for v in range(lf.shape[1])]
    else:
        from lfsr_plugin.geometry.api import order_row_views  # PyTorch is slow to import.

        views = order_row_views(lf, is_left_to_right)
    if len(views) < 2:
        raise LFError(f"a quilt requires at least 2 views side by side, got {len(views)}")
    return views


def _plan_tiles(view_count: int, height: int, width: int) -> tuple[int, int]:
    """Return the (columns, rows) that hold all views exactly and minimize the longer edge."""
    row_counts = [rows for rows in range(1, view_count + 1) if view_count % rows == 0]
    candidates = [(view_count // rows, rows) for rows in row_counts]
    return min(candidates, key=lambda tiles: max(tiles[0] * width, tiles[1] * height))


def get_quilt_path(path: Path, shape: tuple[int, ...], view_count: int | None = None) -> Path:
    """Add the settings that Looking Glass software reads from the file name to `path`.

    Args:
        path: The requested path. A tiling in its name is kept if it has enough tiles.
        shape: The shape of the input views, (1, V, H, W, C).
        view_count: The number of tiles. Default: that in the name of `path`, else 48, or V if
            that is at least 45.

    Returns:
        The path, with the columns, the rows and the aspect ratio of a view.
    """
    _, input_count, height, width, _ = shape
    name, columns, rows, _ = parse_quilt_name(path) or (path.stem, 0, 0, None)
    if not view_count and columns * rows >= input_count:
        view_count = columns * rows
    elif not view_count:
        view_count = input_count if input_count >= _MIN_DISPLAY_VIEW_COUNT else _DEFAULT_VIEW_COUNT
    validate_shape((1, view_count, *shape[2:]))
    if columns * rows != view_count:
        columns, rows = _plan_tiles(view_count, height, width)
    return path.with_name(f"{name}_qs{columns}x{rows}a{round(width / height, 3)}{path.suffix}")


def write_quilt(path: Path, lf: np.ndarray, color_profile: ColorProfile | None) -> None:
    """Write `lf`, (1, V, H, W, C) from left to right, with the tiling in the name of `path`.

    The views that the tiling has beyond those of `lf` are synthesized.
    """
    settings = parse_quilt_name(path)
    columns, rows = settings[1:3] if settings else _plan_tiles(*lf.shape[1:4])
    tiles = resample_row(lf, columns * rows).reshape(rows, columns, *lf.shape[2:])[::-1]
    image = rearrange(tiles, "rows columns h w c -> (rows h) (columns w) c")
    path.write_bytes(encode_image(image, path.suffix, "quilt", color_profile))
