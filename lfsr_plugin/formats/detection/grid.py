"""Inferring the grid of a view sequence or a lenslet image from its pixels.

Adjacent views are similar, and along a row of the grid each step has the same parallax direction.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lfsr_plugin.errors import LFError, format_list
from lfsr_plugin.geometry.tracking import CornerTracker
from lfsr_plugin.lightfield.color import to_float
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.validation import validate_shape

ViewSequence = np.ndarray | Sequence[np.ndarray]
"""A sequence of (H, W, C) views with any value range."""

MAX_INFERRED_GRID_SIZE = 32
_MAX_TRACKING_SIZE = 400  # Larger views are downsampled by an integer factor.
_MIN_SHIFT_PIXELS = 0.03
_MIN_CORNER_COUNT = 5
_JPEG_BLOCK_SIZE = 16


def _to_tracking_plane(view: np.ndarray) -> np.ndarray:
    """Return the green or only channel as finite float32, downsampled for tracking."""
    plane = np.ascontiguousarray(view[..., int(view.shape[2] > 2)], np.float32)
    plane = np.nan_to_num(plane, nan=0, posinf=0, neginf=0)
    factor = min(math.ceil(max(plane.shape) / _MAX_TRACKING_SIZE), *plane.shape)
    return cv2.resize(plane, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Pearson correlation of two arrays, or 0 if either is empty or constant."""
    if not first.size:
        return 0
    first, second = first - first.mean(), second - second.mean()
    return float((first * second).mean() / (first.std() * second.std() + 1e-20))


def has_spatial_correlation(view: np.ndarray) -> bool:
    """Return whether adjacent pixels of `view`, (H, W, C), are correlated as in a photograph.

    Noise and constant images carry no information about a layout.
    """
    plane = _to_tracking_plane(view)
    correlation = _correlate(plane[1:], plane[:-1]) + _correlate(plane[:, 1:], plane[:, :-1])
    return plane.size >= 64 and correlation > 0.8


def _track_corners(views: ViewSequence, source: int, *targets: int) -> list[np.ndarray]:
    """Return the corner shifts from view `source` to one or two `targets`: x + iy, NaN if lost."""
    planes = np.stack([_to_tracking_plane(views[i]) for i in (targets[0], source, *targets[1:])])
    # Clip highlights, which would compress the contrast of all other pixels.
    planes = planes.clip(None, np.percentile(planes[:, ::3, ::3], 99.5))
    tracker = CornerTracker(planes[None, ..., None])
    return [tracker.track_view(0, v) @ np.array([1j, 1]) for v in (0, 2)[: len(targets)]]


def _fit_direction(shifts: np.ndarray) -> complex | None:
    """Return the common axis of complex `shifts` as a doubled angle, or None if they have none."""
    moving = shifts[np.abs(shifts) > _MIN_SHIFT_PIXELS]
    if len(moving) < max(_MIN_CORNER_COUNT, len(shifts) / 8):
        return None
    moving = moving[np.abs(moving) >= np.median(np.abs(moving))] if len(moving) > 20 else moving
    mean = complex(np.mean((moving / np.abs(moving)) ** 2))
    # Many corners agree by chance less often than a few, so their threshold is lower.
    return mean / abs(mean) if abs(mean) > (0.65 if len(moving) > 25 else 0.8) else None


def detect_parallax_direction(views: ViewSequence) -> complex | None:
    """Detect the axis of the parallax between two consecutive views near the middle of `views`.

    Returns:
        A unit complex number with twice the axis's angle, so +1 is horizontal and -1 is vertical;
        or None if there is no consistent parallax.
    """
    middle = (len(views) - 1) // 2
    for source in dict.fromkeys([middle, max(middle - 1, 0), middle // 2]):
        if direction := _fit_direction(*_track_corners(views, source, source + 1)):
            return direction
    return None


def _detect_turn(views: ViewSequence, index: int) -> bool | None:
    """Return whether the camera path changes direction at view `index`, or None if unknown."""
    backward, forward = _track_corners(views, index, index - 1, index + 1)
    directions = _fit_direction(backward), _fit_direction(forward)
    if not any(directions):
        return None
    if not all(directions):
        # The step to the next row may be too large to track.
        tracked, other = (backward, forward) if directions[0] else (forward, backward)
        return True if np.isfinite(other).sum() < np.isfinite(tracked).sum() / 3 else None
    is_moving = np.minimum(np.abs(backward), np.abs(forward)) > _MIN_SHIFT_PIXELS
    if is_moving.sum() < 3:
        return None
    angles = np.abs(np.angle(-forward[is_moving] / backward[is_moving]))
    return bool(np.median(angles) > math.pi / 4)


def detect_row_length(views: ViewSequence) -> int | None:
    """Return the number of views per row, or None if unknown. It need not divide `len(views)`.

    The camera path turns at the first and last view of each row, in both raster and snake order.
    """
    count = len(views)
    if count < 3:
        return count if count == 2 and detect_parallax_direction(views) else None
    lengths = np.arange(2, count + 1)
    mismatches, observation_count = np.zeros(len(lengths)), 0
    for index in range(1, count - 1):
        is_turn = _detect_turn(views, index)
        if is_turn is None:
            continue
        observation_count += 1
        mismatches += is_turn != ((index + 1) % lengths < 2)
        best, second_best = np.argsort(mismatches, kind="stable")[:2]
        if lengths[best] ** 2 == count and mismatches[second_best] - mismatches[best] >= 2:
            return int(lengths[best])
    # Break ties in favor of lengths that divide the view count.
    mismatches += 0.5 * (count % lengths > 0)
    best, second_best = np.argsort(mismatches, kind="stable")[:2]
    is_square = lengths[best] ** 2 == count
    tolerance = observation_count / 3 if is_square else observation_count / 10 + 0.5
    is_best_fit = mismatches[best] < mismatches[second_best] and mismatches[best] <= tolerance
    return int(lengths[best]) if is_best_fit and observation_count >= (count - 2) / 3 else None


def _can_be_square(views: ViewSequence, grid_size: int) -> bool:
    """Return whether view correlations are consistent with a square grid; needs no corners."""
    middle = len(views) // 2
    if not has_spatial_correlation(views[middle]):
        return True
    start = max(0, middle - grid_size - 1)
    planes = [_to_tracking_plane(view) for view in views[start : middle + grid_size + 1]]

    def measure_distance(lag: int) -> float:
        return 1 - float(np.mean(list(map(_correlate, planes, planes[lag:]))))

    # In a grid, the view below is closer than the one before it. On a linear rail it is farther.
    distance_below = measure_distance(grid_size)
    return distance_below < 0.8 and distance_below <= 1.1 * measure_distance(grid_size - 1) + 1e-4


def detect_scan_order(views: ViewSequence, line_length: int) -> np.ndarray:
    """Detect whether the camera scanned rows or columns, in raster or snake order.

    Args:
        views: The views in the order in which they were captured.
        line_length: The number of views per scan line, which must divide `len(views)`.

    Returns:
        A (U, V) array of indices into `views`.
    """
    indices: np.ndarray = np.arange(len(views)).reshape(-1, line_length)
    middle = (len(indices) - 1) // 2
    line_direction = detect_parallax_direction([views[i] for i in indices[middle]]) or 0
    if len(indices) == 1:
        return indices.T if line_direction.real < 0 else indices

    def is_perpendicular(first: int, second: int) -> bool:
        direction = detect_parallax_direction([views[first], views[second]]) or 0
        return (direction * line_direction.conjugate()).real < -0.5

    line, next_line = indices[middle : middle + 2]
    if is_perpendicular(line[-1], next_line[0]) and not is_perpendicular(line[0], next_line[0]):
        indices[1::2] = indices[1::2, ::-1].copy()
    line_centers = indices[middle : middle + 2, line_length // 2]
    return indices.T if line_direction.real < -0.5 and is_perpendicular(*line_centers) else indices


def _validate_view_count(count: int, grid: Grid, names: Sequence[str]) -> None:
    extra_count, details = count - math.prod(grid), ""
    if not extra_count:
        return
    if names and extra_count > 0:
        details = f" (extra: {format_list(names[-extra_count:])})"
    elif names:
        details = f" ({names[0]} to {names[-1]})"
    raise LFError(
        f"grid {grid[0]}x{grid[1]} requires {math.prod(grid)} views, got {count}{details}; "
        "correct the views or set --grid ROWSxCOLUMNS"
    )


def _make_ambiguous_grid_error(count: int) -> LFError:
    grids = [f"{rows}x{count // rows}" for rows in range(1, count + 1) if count % rows == 0]
    size = round(math.sqrt(count))
    if abs(count - size**2) == 1 and size > 2:
        grids.append(f"or {size}x{size} with 1 {'extra' if count > size**2 else 'missing'} view")
    return LFError(
        f"cannot infer the grid of {count} views. It could be {', '.join(grids)}; "
        "set --grid ROWSxCOLUMNS"
    )


def infer_view_indices(
    views: ViewSequence, grid: Grid | None, names: Sequence[str] = (), column_first: bool = False
) -> np.ndarray:
    """Arrange a sequence of views, such as numbered files or an array axis, in a grid.

    Args:
        views: The views in their stored order.
        grid: (U, V), which is used without detection. Default: inferred from the pixels.
        names: The views' file names, for error messages.
        column_first: Whether the sequence is known to be in column-major order.

    Returns:
        A (U, V) array of indices into `views`.
    """
    count = len(views)
    if not grid and (row_length := detect_row_length(views)):
        _validate_view_count(count, (round(count / row_length), row_length), names)
        if not column_first:
            indices = detect_scan_order(views, row_length)
            validate_shape(indices.shape)
            return indices
        grid = row_length, count // row_length
    size = math.isqrt(count)
    if not grid and (size**2 != count or (count > 1 and not _can_be_square(views, size))):
        raise _make_ambiguous_grid_error(count)
    grid = grid or (size, size)
    _validate_view_count(count, grid, names)
    validate_shape(grid)
    return np.arange(count).reshape(grid, order="F" if column_first else "C")


def _extract_periodic_component(profiles: np.ndarray, period: int) -> np.ndarray:
    phases = np.arange(profiles.shape[1]) % period
    means = np.stack([np.bincount(phases, row) for row in profiles]) / np.bincount(phases)
    return means[:, phases]


def _select_period(profiles: np.ndarray) -> int | None:
    """Return the period that best explains the rows of `profiles`, if it is significant."""
    length, scores = profiles.shape[1], {}
    for period in range(2, min(MAX_INFERRED_GRID_SIZE, length // 4) + 1):
        residuals = profiles - _extract_periodic_component(profiles, period)
        ratios = (profiles.var(axis=1) + 1e-12) / (residuals.var(axis=1) + 1e-12)
        # The Bayesian information criterion with twice the penalty, to reject period multiples.
        scores[period] = length * np.log(ratios).sum() - 4 * (period - 1) * np.log(length)
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] > 20 else None


def _detect_gradient_period(lines: np.ndarray) -> int | None:
    """Return the period of the gradient magnitude along `lines`, (N, length), if it has one."""
    sampled_indices = np.sort(np.random.default_rng(0).permutation(len(lines))[:512])
    gradients = np.diff(to_float(lines[sampled_indices]), axis=1)
    # The first and second differences are outliers at lenslet boundaries. The logarithm keeps the
    # scene's edges from dominating them.
    magnitudes = np.abs([gradients[:, 1:], np.diff(gradients, axis=1)])
    profiles = np.diff(np.log(magnitudes + 0.3 * magnitudes.mean() + 1e-9).mean(axis=1), axis=1)
    deblocked = profiles - _extract_periodic_component(profiles, _JPEG_BLOCK_SIZE)
    return _select_period(deblocked) or _select_period(profiles)


def detect_lenslet_grid(image: np.ndarray) -> Grid | None:
    """Return the pixels per lenslet of `image`, (H, W, C), if it shows a square lenslet pattern."""
    if min(image.shape[:2]) < 12:
        return None
    plane = image[..., min(1, image.shape[2] - 1)]
    rows, columns = _detect_gradient_period(plane.T), _detect_gradient_period(plane)
    if not (rows and columns):
        return None
    # A periodic texture multiplies the period, but the parallax still restarts at each lenslet.
    plane = plane[: len(plane) // rows * rows, : plane.shape[1] // columns * columns, None]
    vertical = detect_row_length([plane[u::rows, columns // 2 :: columns] for u in range(rows)])
    horizontal = detect_row_length([plane[rows // 2 :: rows, v::columns] for v in range(columns)])
    if vertical and vertical == horizontal and not (rows % vertical or columns % horizontal):
        return vertical, horizontal
    is_consistent = rows == columns and {vertical, horizontal} <= {None, rows}
    return (rows, columns) if is_consistent and _JPEG_BLOCK_SIZE % rows else None
