"""Inferring from file names which images are views, their order and, if possible, their grid."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import combinations, product
from pathlib import PurePosixPath
from typing import Self

import numpy as np

from lfsr_plugin.errors import LFError, format_list
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.registry import IMAGE_SUFFIXES
from lfsr_plugin.lightfield.grid import Grid, get_central_window
from lfsr_plugin.lightfield.validation import MAX_GRID_SIZE, validate_shape

_NUMBER = re.compile(r"([-+]*)([0-9]{1,30})")
_STEREO_LABEL = re.compile(r"left|cent(?:re|er)|middle|right|(?<![a-z])[lcr](?![a-z])")
_NON_VIEW_LABEL = re.compile(
    r"mask|depth|disp|thumb|preview|normal|objectid|label|alpha|confidence"
)
_COPY_SUFFIX = re.compile(r"(\W*copy\W*\d*|\s*\(\d+\))$")
_COLUMN_LABEL = re.compile(r"(?<![a-z])(x|c|col|column|v)\W?_?$")
_ROW_LABEL = re.compile(r"(?<![a-z])(y|r|row|u)\W?_?$")
_MAX_LISTED_COUNT = 5

_IndexFields = tuple[tuple[int, ...], list[list[int]]]
"""The positions of one or two numbers in the names, and each number's value in every name."""


@dataclass(frozen=True)
class _FileName:
    """A file name whose case-folded stem is split into N numbers and N + 1 literals around them."""

    text: str
    literals: tuple[str, ...]
    signs: tuple[str, ...]
    digits: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _NUMBER.split(PurePosixPath(text).stem.casefold())
        return cls(text, tuple(parts[::3]), tuple(parts[1::3]), tuple(parts[2::3]))

    @property
    def stem(self) -> str:
        return PurePosixPath(self.text).stem.casefold()

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.text).suffix.lower()


def is_auxiliary_name(name: str) -> bool:
    """Return whether `name` denotes a mask, a depth map, a thumbnail or similar."""
    return bool(_NON_VIEW_LABEL.search(name.casefold()))


def _parse_image_names(names: Iterable[str], key: str | None) -> list[_FileName]:
    return [
        _FileName.parse(name)
        for name in sorted(names)
        if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
        if not key or key.casefold() in name.casefold() or fnmatch(name.casefold(), key.casefold())
    ]


def _find_stereo_views(names: list[_FileName]) -> list[str]:
    """Return the names that differ only in left, center and right, if they are the only scene."""
    groups = defaultdict(list)
    for name in names:
        text = name.text.casefold()
        if labels := list(_STEREO_LABEL.finditer(text)):
            label = labels[-1]
            position = "lcmr".index(label[0][0])
            groups[text[: label.start()], text[label.end() :]].append((position, name.text))
    # A rig needs at least a left and a right view.
    rigs = [sorted(rig) for rig in groups.values() if {0, 3} <= {position for position, _ in rig}]
    rigs = [rig for rig in rigs if not is_auxiliary_name(rig[0][1])] or rigs
    series_lengths = Counter(name.literals for name in names if name.digits)
    if len(rigs) != 1 or max(series_lengths.values(), default=0) > len(rigs[0]):
        return []
    return [text for _, text in rigs[0]]


def has_stereo_names(view_names: Iterable[str]) -> bool:
    """Return whether `view_names` differ only in labels such as left, center and right."""
    return bool(_find_stereo_views(_parse_image_names(view_names, None)))


def _select_series(names: list[_FileName], key: str | None) -> list[_FileName]:
    """Group the names that differ only in their numbers, and return the group of the views."""
    stem_counts = Counter((name.literals, name.signs, name.digits) for name in names)
    split_by_suffix = {literals for (literals, _, _), count in stem_counts.items() if count > 1}
    groups = defaultdict(list)
    for name in names:
        suffix = name.suffix if name.literals in split_by_suffix else ""
        if name.digits:
            groups[name.literals, suffix].append(name)
    if not groups:
        raise LFError("found no numbered images" + (f" that match '{key}'" if key else ""))
    # A scene itself may be named "mask", so a label only excludes a series if another has fewer.
    label_counts = {group: len(_NON_VIEW_LABEL.findall("".join(group[0]))) for group in groups}
    max_length = max(map(len, groups.values()))
    min_label_count = min(label_counts[g] for g in groups if 2 * len(groups[g]) > max_length)
    best, *others = sorted(
        (groups[g] for g in groups if label_counts[g] <= min_label_count), key=len, reverse=True
    )
    if others and 2 * len(others[0]) > len(best):
        raise LFError(
            f"the views could be the series of {best[0].text} or of {others[0][0].text}; "
            "set --key to a part of their names"
        )
    stems = {name.stem for name in best}
    for name in (name for other in others for name in other):
        if _COPY_SUFFIX.sub("", name.stem) in stems:
            raise LFError(f"{name.text} is a duplicate of a view; remove one of the two")
    return best


def _fit_range(values: Sequence[int]) -> range:
    """Return the shortest evenly spaced range that contains all `values`."""
    start = min(values)
    return range(start, max(values) + 1, math.gcd(*(value - start for value in values)) or 1)


def _count_grid_cells(axes: Sequence[Sequence[int]]) -> int:
    # len() overflows for ranges that are longer than sys.maxsize.
    return math.prod((r[-1] - r[0]) // r.step + 1 for r in map(_fit_range, axes))


def _parse_numbers(series: list[_FileName], position: int) -> list[int]:
    """Return the number at `position` in each name.

    A hyphen is a minus sign only if other names lack it, or if it follows a separator.
    """
    hyphen_counts = [name.signs[position].count("-") for name in series]
    prefix = series[0].literals[position]
    separator_count = 0 if prefix.endswith("_") or not (prefix or position) else min(hyphen_counts)
    return [
        int(name.digits[position]) * (-1 if hyphen_count > separator_count else 1)
        for name, hyphen_count in zip(series, hyphen_counts, strict=True)
    ]


def _select_index_fields(series: list[_FileName]) -> _IndexFields:
    """Return the one or two numbers that index the views with the fewest gaps and duplicates."""
    numbers = [_parse_numbers(series, position) for position in range(len(series[0].digits))]
    if series[0].literals == ("view_", "_", ""):
        return (0, 1), numbers
    varying = [position for position, values in enumerate(numbers) if len(set(values)) > 1]
    if not varying:
        raise LFError(f"expected several views, but {series[0].text} is the only view")
    candidates = [
        (positions, [numbers[position] for position in positions])
        for count in (2, 1)
        for positions in combinations(varying, count)
    ]
    # Two indices may be concatenated, as in 0305.png.
    values, digit_counts = numbers[varying[0]], {len(name.digits[varying[0]]) for name in series}
    if len(varying) == 1 and digit_counts in ({2}, {4}, {6}) and min(values) >= 0:
        base = 10 ** (digit_counts.pop() // 2)
        halves = [[value // base for value in values], [value % base for value in values]]
        if _count_grid_cells(halves) < _count_grid_cells([values]):
            candidates.append(((varying[0],) * 2, halves))

    def compute_cost(candidate: _IndexFields) -> tuple[bool, int]:
        _, axes = candidate
        distinct_count = len(set(zip(*axes, strict=True)))
        duplicate_count = len(series) - distinct_count
        gap_count = _count_grid_cells(axes) - distinct_count
        return duplicate_count > 1 + len(series) // 10, gap_count + 2 * duplicate_count

    return min(candidates, key=compute_cost)


def _index_names(series: list[_FileName], axes: list[list[int]]) -> dict[tuple[int, ...], str]:
    """Return the name of each index; raise `LFError` for a duplicate or an outlier."""
    names: dict[tuple[int, ...], str] = {}
    for name, index in zip(series, zip(*axes, strict=True), strict=True):
        if names.setdefault(index, name.text) != name.text:
            raise LFError(f"{names[index]} and {name.text} are the same view; remove one of them")
    missing_count = _count_grid_cells(axes) - len(names)
    for axis, values in enumerate(axes if missing_count else []):
        for edge in (min(values), max(values)):
            outliers = [name for index, name in names.items() if index[axis] == edge]
            inlier_axes = list(zip(*(index for index in names if index[axis] != edge), strict=True))
            inlier_count = len(names) - len(outliers)
            is_complete = inlier_axes and _count_grid_cells(inlier_axes) == inlier_count
            if is_complete and len(outliers) < missing_count:
                raise LFError(f"{format_list(outliers)}: outside the grid of the other views")
    return names


def _describe_gaps(names: dict[tuple[int, ...], str], axes: list[list[int]]) -> str:
    # The ranges can be huge, so enumerate only enough of them to list the first gaps.
    expected = product(*(_fit_range(values)[: len(names) + _MAX_LISTED_COUNT] for values in axes))
    gaps = ("_".join(map(str, index)) for index in expected if index not in names)
    return (
        f"the series of {next(iter(names.values()))} is missing the views with indices "
        f"{format_list(gaps, _count_grid_cells(axes) - len(names), _MAX_LISTED_COUNT)}"
    )


def _fit_sequence_to_grid(names: dict[int, str], grid: Grid | None) -> np.ndarray | None:
    """Return the (U, V) names of a row-major sequence with gaps, or None if that is ambiguous.

    If the sequence does not span `grid`, its gaps must be symmetric, as those at corners are.
    """
    first, span = min(names), max(names) - min(names) + 1
    min_size = math.isqrt(span - 1) + 1
    for rows, columns in [grid] if grid else [(size, size) for size in (min_size, min_size + 1)]:
        if max(rows, columns) > MAX_GRID_SIZE or rows * columns < span:
            continue
        start = first - (rows * columns - span) // 2
        cells = [names.get(start + index, "") for index in range(rows * columns)]
        name_grid = np.array(cells, object).reshape(rows, columns)
        is_present = name_grid != ""
        is_symmetric = all((is_present == np.flip(is_present, axis)).all() for axis in (0, 1))
        if is_symmetric or (grid and rows * columns == span):
            return name_grid
    return None


def _select_central_views(
    names: dict[tuple[int, ...], str],
    axes: list[list[int]],
    is_column_first: bool,
    read_options: ReadOptions,
) -> tuple[list[str], Grid]:
    """Return the central `read_options.views` of a grid with gaps; raise unless they all exist."""
    name_grid = None
    if len(axes) == 1:
        grid = read_options.grid
        grid = (grid[1], grid[0]) if grid and is_column_first else grid
        name_grid = _fit_sequence_to_grid({index[0]: name for index, name in names.items()}, grid)
    elif all(_count_grid_cells([values]) <= MAX_GRID_SIZE for values in axes):
        outer, inner = map(_fit_range, axes)
        name_grid = np.array([[names.get((i, j), "") for j in inner] for i in outer], object)
    if name_grid is None:
        raise LFError(_describe_gaps(names, axes))
    name_grid = name_grid.T if is_column_first else name_grid

    def select_window(views: Grid) -> list[str]:
        return list(name_grid[get_central_window(name_grid.shape, views)].flat)

    if read_options.views and all(window := select_window(read_options.views)):
        return window, read_options.views
    sizes = range(min(name_grid.shape), 2, -1)
    size = next((size for size in sizes if all(select_window((size, size)))), None)
    hint = f"; --views {size} selects the central views, which are complete" if size else ""
    raise LFError(_describe_gaps(names, axes) + hint)


def _is_column_first(name: _FileName, positions: tuple[int, ...], layout: str | None) -> bool:
    if layout not in (None, "uv", "vu"):
        raise LFError(
            f"--layout must be uv (row first) or vu (column first) for a directory, got {layout}"
        )
    if layout or len(positions) == 1:
        return layout == "vu"
    is_jpeg_pleno = re.fullmatch(r"\d{3}_\d{3}\.p[pg]m", name.text, re.IGNORECASE)
    first, second = (name.literals[position] for position in positions)
    return bool(is_jpeg_pleno or (_COLUMN_LABEL.search(first) and _ROW_LABEL.search(second)))


def list_view_names(names: Iterable[str], key: str | None) -> list[str]:
    """Return the names of all views in a directory, in any order, even if their grid has gaps."""
    image_names = _parse_image_names(names, key)
    return _find_stereo_views(image_names) or [n.text for n in _select_series(image_names, key)]


def find_views(names: Iterable[str], read_options: ReadOptions) -> tuple[list[str], Grid | None]:
    """Find the views among the file names of a directory.

    Returns:
        The names of the views in row-major order, and their grid. If the names have only one
        index, they are in the order of that index and the grid is None. If views outside
        `read_options.views` are missing, only that central grid is returned.

    Raises:
        LFError: If the views are ambiguous or duplicated, or a required one is missing.
    """
    image_names = _parse_image_names(names, read_options.key)
    if stereo_views := _find_stereo_views(image_names):
        return stereo_views, None if read_options.grid else (1, len(stereo_views))
    series = _select_series(image_names, read_options.key)
    positions, axes = _select_index_fields(series)
    indexed_names = _index_names(series, axes)
    is_column_first = _is_column_first(series[0], positions, read_options.layout)
    if len(indexed_names) < _count_grid_cells(axes):
        return _select_central_views(indexed_names, axes, is_column_first, read_options)
    views = [indexed_names[index] for index in sorted(indexed_names)]
    if len(positions) == 1:
        return views, None
    outer_size, inner_size = (len(set(values)) for values in axes)
    grid = (inner_size, outer_size) if is_column_first else (outer_size, inner_size)
    if read_options.grid and read_options.grid != grid:
        raise LFError("--grid is {}x{}, but the names give {}x{}".format(*read_options.grid, *grid))
    validate_shape(grid)
    if is_column_first:
        views = [name for row in range(inner_size) for name in views[row::inner_size]]
    return views, grid
