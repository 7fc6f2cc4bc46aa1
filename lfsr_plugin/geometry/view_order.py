"""Detection of views that are not stored in row-major order."""

from collections.abc import Iterator

import numpy as np

from lfsr_plugin.geometry.statistics import compute_median
from lfsr_plugin.geometry.tracking import MIN_CORNER_COUNT

ROW_MAJOR_ORDER = "in order"
_MIN_RMS_SHIFT = 0.03  # Pixels, over all views; smaller shifts are tracking noise.
_MIN_RMS_RELATIVE_SHIFT = 0.05  # The same, relative to the median corner.
_MIN_SCORE = 0.6
_MIN_RELATIVE_SCORE = 0.8
_MIN_SCORE_RATIO = 1.5  # Relative to the score of the stored order.


def _iter_candidate_orders(rows: int, columns: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the grid of stored view indices of each order, the simplest first."""
    indices = np.arange(rows * columns)
    grids = {"": indices.reshape(rows, columns)}
    if rows != columns and min(rows, columns) > 1:
        grids["rows and columns miscounted"] = indices.reshape(columns, rows)
    for shape_name, grid in grids.items():
        row_snake, column_snake = grid.copy(), grid.copy()
        row_snake[1::2] = grid[1::2, ::-1]
        column_snake[:, 1::2] = grid[::-1, 1::2]
        scans = ("", grid), ("snake order", row_snake), ("snake order", column_snake)
        for scan_name, scan in scans:
            for axes_name, axes in (("", scan), ("swapped axes", scan.T)):
                for signs_name, order in (("", axes), ("opposite parallax signs", axes[:, ::-1])):
                    names = filter(None, (shape_name, scan_name, axes_name, signs_name))
                    yield ", ".join(names) or ROW_MAJOR_ORDER, order


def _score_orders(shifts: np.ndarray, orders: list[np.ndarray]) -> np.ndarray:
    """Return each order's median R² of fitting one disparity per corner to (U * V, N, 2) shifts."""
    is_tracked = np.isfinite(shifts[..., 0])
    centered = np.nan_to_num(shifts - np.nanmean(shifts, axis=0))
    uv = np.array([np.unravel_index(order.argsort(axis=None), order.shape) for order in orders])
    covariance = np.einsum("oav,vca->oc", uv, centered)  # Order, axis, view, corner.
    shift_variance = (centered**2).sum((0, 2))
    uv_variance = (uv**2 @ is_tracked - (uv @ is_tracked) ** 2 / is_tracked.sum(0)).sum(1)
    return np.median(covariance**2 / (shift_variance * uv_variance), axis=1)


def _select_moving_corners(shifts: np.ndarray, min_rms_shift: float) -> np.ndarray:
    """Keep the half of the corners of (U * V, N, 2) `shifts` that shifts most.

    Corners near zero disparity carry little information about the order.
    """
    rms_shifts = np.hypot(*np.nanstd(shifts, axis=0).T)
    return shifts[:, rms_shifts >= max(min_rms_shift, np.median(rms_shifts))]


def estimate_view_order(shifts: np.ndarray) -> tuple[str, np.ndarray]:
    """Estimate the view order; the stored order is kept unless another scores clearly higher.

    Args:
        shifts: Corner shifts of shape (U, V, N, 2), from `CornerTracker.track_all_views`.

    Returns:
        The name of the order, and the flat index of the stored view for each position of the
        corrected grid, of shape (U, V) or (V, U).
    """
    rows, columns, corner_count, _ = shifts.shape
    candidates = list(_iter_candidate_orders(rows, columns))
    shifts = shifts.reshape(rows * columns, corner_count, 2)
    shifts = shifts[:, np.isfinite(shifts[..., 0]).sum(0) > max(1, 0.6 * len(shifts))]
    if shifts.shape[1] < MIN_CORNER_COUNT:
        return candidates[0]
    orders = [order for _, order in candidates]
    moving_shifts = _select_moving_corners(shifts, _MIN_RMS_SHIFT)
    if moving_shifts.shape[1] < MIN_CORNER_COUNT // 2:
        return candidates[0]
    scores = _score_orders(moving_shifts, orders)
    # A displaced view shifts all corners equally, so the shifts between corners overrule it.
    relative_shifts = shifts - compute_median(shifts, 1)[:, None]
    relative_shifts = _select_moving_corners(relative_shifts, _MIN_RMS_RELATIVE_SHIFT)
    if relative_shifts.shape[1] >= MIN_CORNER_COUNT:
        relative_scores = _score_orders(relative_shifts, orders)
        if relative_scores.max() > _MIN_RELATIVE_SCORE:
            is_plausible = relative_scores > relative_scores.max() / _MIN_SCORE_RATIO
            if relative_shifts.shape[1] > shifts.shape[1] / 4:
                scores = np.maximum(scores, relative_scores)
            scores = np.where(is_plausible, scores, relative_scores)
    best = int(np.argmax(scores > scores.max() - 1e-6))
    # With few views or few corners, noise and aliasing alone give some order a high score.
    chance_score = max(1 - shifts.shape[0] / 25, 1 - moving_shifts.shape[1] / 60)
    # In a grid of two long rows, reversing the rows costs too little for `_MIN_SCORE_RATIO`.
    improved_score = min(_MIN_SCORE_RATIO * scores[0], 0.81 + 0.2 * scores[0])
    threshold = max(_MIN_SCORE, chance_score, improved_score)
    return candidates[best if scores[best] > threshold else 0]
