"""The robust fit of a `Rig` to tracked corners.

Medians propose each irregularity: unequal baselines, a camera off the grid, a displaced view. A
proposal is accepted only if it lowers the corners' match error, which a shift along an edge or
within the noise does not.
"""

from dataclasses import dataclass, replace

import numpy as np
from einops import rearrange

from lfsr_plugin.geometry.baselines import estimate_baselines
from lfsr_plugin.geometry.rig import Rig, make_view_steps
from lfsr_plugin.geometry.statistics import (
    compute_median,
    compute_median_and_deviation,
    compute_standard_error,
)
from lfsr_plugin.geometry.tracking import MIN_CORNER_COUNT
from lfsr_plugin.lightfield.grid import View

_ITERATION_COUNT = 3
_MIN_COST_REDUCTION = 0.25  # Of the mean logarithm of the squared match error.
_MIN_GROUP_SIZE = 6  # Corners at each end of a range.
_MIN_POSITION_ERROR = 0.05  # Baselines.
_MIN_PARALLAX = 0.15  # Pixels between near and far corners; aliasing causes smaller differences.
_MIN_DISPLACEMENT = 0.06  # Pixels; the bias of tracking is smaller.
_MAX_DISTORTION = 1.0  # Pixels between opposite thirds of a view, per `_REFERENCE_VIEW_SIZE`.
_REFERENCE_VIEW_SIZE = 600


@dataclass(frozen=True)
class Tracks:
    """Corners of the reference view, tracked into the views of the corrected grid.

    Attributes:
        corners: Their (y, x) in the reference view, of shape (N, 2).
        shifts: Their (dy, dx) in each view, of shape (U, V, N, 2); NaN if lost.
        precisions: The result of `CornerTracker.compute_precisions`, of shape (U, V, N, 2, 2).
        reference: The index of the reference view.
    """

    corners: np.ndarray
    shifts: np.ndarray
    precisions: np.ndarray
    reference: View

    def select_corners(self, mask: np.ndarray) -> "Tracks":
        """Return the tracks of the corners in the (N,) `mask`."""
        shifts, precisions = self.shifts[:, :, mask], self.precisions[:, :, mask]
        return Tracks(self.corners[mask], shifts, precisions, self.reference)

    def compute_residuals(self, positions: np.ndarray, disparities: np.ndarray) -> np.ndarray:
        """Subtract the parallax of cameras at (U, V, 2) `positions` from `shifts`."""
        offsets = positions - positions[self.reference]
        return self.shifts - disparities[:, None] * offsets[:, :, None]

    def multiply_vectors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return `first @ precision @ second` for each track, of shape (U, V, N)."""
        products = (
            self.precisions[..., i, j] * first[..., i] * second[..., j] for i, j in np.ndindex(2, 2)
        )
        return sum(products, np.zeros(1))

    def compute_costs(self, residuals: np.ndarray) -> np.ndarray:
        """Return each view's mean Cauchy loss of (U, V, N, 2) `residuals`, of shape (U, V)."""
        losses = np.log1p(self.multiply_vectors(residuals, residuals))
        return np.nansum(losses, 2) / np.isfinite(losses).sum(2).clip(min=1)


def predict_shifts(shifts: np.ndarray, reference: View) -> np.ndarray:
    """Extrapolate (U, V, N, 2) `shifts` from the views adjacent to `reference` to all views."""
    slopes = []
    for axis in (0, 1):
        line = np.take(shifts[..., axis], reference[1 - axis], 1 - axis)
        neighbors = line[max(reference[axis] - 1, 0) : reference[axis] + 2]
        slopes.append(compute_median(np.diff(neighbors, axis=0), 0))
    steps = make_view_steps(shifts.shape[:2])
    steps = (steps - steps[reference])[:, :, None]
    expected = np.where(steps == 0, 0, steps * np.stack(slopes, -1))
    return np.where(np.isnan(expected).any(-1, keepdims=True), np.nan, expected)


def _select_reliable_corners(tracks: Tracks) -> np.ndarray:
    """Return the (N,) mask of the corners that were tracked into most views.

    Views into which few corners were tracked, such as blank ones, do not count.
    """
    is_tracked = np.isfinite(tracks.shifts[..., 0])
    counts = is_tracked.sum(2)
    max_count = np.sort(counts, axis=None)[-2]  # The reference view has all corners.
    is_tracked = is_tracked[counts >= max(MIN_CORNER_COUNT, max_count / 3)]
    return is_tracked.sum(0) > max(1, len(is_tracked) / 2)


def _compute_axis_slopes(shifts: np.ndarray) -> np.ndarray:
    """Return each corner's dy/du and dx/dv as the median over nearby views, of shape (2, N)."""
    slopes = []
    for axis in (0, 1):
        values = np.moveaxis(shifts[..., axis], axis, 0)
        lags = range(1, min(len(values), 3))
        pair_slopes = [(values[lag:] - values[:-lag]) / lag for lag in lags] or [values[:0]]
        slopes.append(compute_median(rearrange(np.concatenate(pair_slopes), "i j n -> n (i j)")))
    return np.array(slopes)


def _compare_range_ends(
    keys: np.ndarray, values: np.ndarray, min_count: int = _MIN_GROUP_SIZE
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare (..., N) `values` between the lowest and the highest third of the range of `keys`.

    Returns:
        The difference of the medians of `values`, that of the (N,) `keys`, and the mean of the two
        median absolute deviations of `values`; NaN if a third has under `min_count` values.
    """
    low, high = np.percentile(keys, [10, 90])
    statistics = []
    for is_member in (keys <= (2 * low + high) / 3, keys >= (low + 2 * high) / 3):
        group = values[..., is_member]
        is_measured = np.isfinite(group)
        median, deviation = compute_median_and_deviation(group)
        key = compute_median(np.where(is_measured, keys[is_member], np.nan))
        is_enough = is_measured.sum(-1) >= min_count
        statistics.append(np.where(is_enough, [median, key, deviation], np.nan))
    first, last = statistics
    return last[0] - first[0], last[1] - first[1], (first[2] + last[2]) / 2


def _estimate_corner_disparities(slopes: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    """Return the (N,) least-squares disparities of (2, N) `slopes`; NaN if both are unknown."""
    weights = np.isfinite(slopes).T @ baselines**2
    return baselines @ np.nan_to_num(slopes) / np.where(weights > 0, weights, np.nan)


def _subtract_view_medians(residuals: np.ndarray) -> np.ndarray:
    return residuals - compute_median(residuals, 2)[:, :, None]


def _refine_disparities(
    tracks: Tracks, positions: np.ndarray, disparities: np.ndarray, has_displacements: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize the Cauchy loss by iteratively reweighted least squares.

    Returns:
        The (N,) disparities, and the (U, V) result of `Tracks.compute_costs`.
    """

    def compute_residuals(disparities: np.ndarray) -> np.ndarray:
        residuals = tracks.compute_residuals(positions, disparities)
        return _subtract_view_medians(residuals) if has_displacements else residuals

    offsets = (positions - positions[tracks.reference])[:, :, None]
    curvatures = tracks.multiply_vectors(offsets, offsets)
    for _ in range(_ITERATION_COUNT):
        residuals = compute_residuals(disparities)
        weights = 1 / (1 + tracks.multiply_vectors(residuals, residuals))
        gradient = np.nansum(weights * tracks.multiply_vectors(offsets, residuals), (0, 1))
        disparities = disparities + gradient / np.nansum(weights * curvatures, (0, 1)).clip(1e-9)
    return disparities, tracks.compute_costs(compute_residuals(disparities))


def _is_improvement(costs: np.ndarray, new_costs: np.ndarray) -> np.ndarray:
    """Return where `new_costs` are lower by more than any extra parameter would achieve."""
    return new_costs < np.minimum(costs - _MIN_COST_REDUCTION, costs / 2)


def _fit_baselines(tracks: Tracks, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2,) baselines and (N,) disparities, given the (2, N) `slopes` of the tracks."""
    steps = make_view_steps(tracks.shifts.shape[:2])

    def fit_disparities(baselines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        initial = np.nan_to_num(_estimate_corner_disparities(slopes, baselines))
        return _refine_disparities(tracks, steps * baselines, initial)

    is_measured = np.isfinite(slopes).all(0)
    if is_measured.sum() < MIN_CORNER_COUNT:
        return np.ones(2), fit_disparities(np.ones(2))[0]
    precisions = rearrange(tracks.precisions[:, :, is_measured], "u v n i j -> n i j (u v)")
    covariances = np.linalg.pinv(compute_median(precisions))
    variances = covariances.diagonal(axis1=1, axis2=2).T / (steps**2).mean((0, 1))[:, None]
    variances /= 4  # Tracking errors are well below the shift that doubles the match error.
    baselines, is_confirmed = estimate_baselines(slopes[:, is_measured], variances)
    disparities, costs = fit_disparities(baselines)
    if is_confirmed:
        return baselines, disparities
    equal_disparities, equal_costs = fit_disparities(np.ones(2))
    if _is_improvement(equal_costs.mean(), costs.mean()):
        return baselines, disparities
    return np.ones(2), equal_disparities


def _estimate_position_errors(
    tracks: Tracks, positions: np.ndarray, disparities: np.ndarray
) -> np.ndarray:
    """Return each camera's offset from `positions`, by comparing near and far corners."""
    residuals = tracks.compute_residuals(positions, disparities)
    differences, spans, _ = _compare_range_ends(
        disparities, np.moveaxis(residuals, 2, 3), 2 * _MIN_GROUP_SIZE
    )
    errors = differences / np.where(spans > _MIN_PARALLAX, spans, np.nan)
    is_large = (np.abs(differences) > _MIN_PARALLAX) & (np.abs(errors) > _MIN_POSITION_ERROR)
    if not is_large.any():
        return np.zeros_like(errors)
    errors = np.where(is_large, errors, 0)
    corrected = tracks.compute_residuals(positions + errors, disparities)
    costs, new_costs = (
        tracks.compute_costs(_subtract_view_medians(r)) for r in (residuals, corrected)
    )
    return np.where(_is_improvement(costs, new_costs)[..., None], errors, 0)


def _estimate_displacements(tracks: Tracks, residuals: np.ndarray) -> np.ndarray:
    """Return the significant medians of (U, V, N, 2) `residuals`, relative to the median view."""
    medians, deviations = compute_median_and_deviation(residuals, 2)
    values = medians.reshape(-1, 2)
    if np.isfinite(values[:, 0]).sum() % 2 == 0:  # The reference breaks ties, as in a stereo pair.
        values = np.vstack([values, medians[tracks.reference]])
    origin = compute_median(values, 0)  # The reference may be the displaced view.
    errors = compute_standard_error(deviations, np.isfinite(residuals).sum(2))
    is_large = np.abs(medians - origin) > np.maximum(_MIN_DISPLACEMENT, 4 * errors)
    return np.where(is_large, medians - origin, 0)


def _find_distorted_views(
    residuals: np.ndarray, corners: np.ndarray, size: tuple[int, ...]
) -> np.ndarray:
    """Return the (U, V) mask of the views whose (U, V, N, 2) `residuals` depend on `corners`."""
    tolerance = _MAX_DISTORTION * max(1, max(size) / _REFERENCE_VIEW_SIZE)
    is_distorted = np.zeros(residuals.shape[:2], bool)
    for coordinates in corners.T:
        differences, _, deviations = _compare_range_ends(coordinates, np.moveaxis(residuals, 2, 3))
        noise = np.maximum(deviations, compute_median(deviations.ravel()))
        is_distorted |= (np.abs(differences) > np.maximum(tolerance, 2.5 * noise)).any(2)
    return is_distorted


def fit_rig(tracks: Tracks, size: tuple[int, ...]) -> Rig:
    """Fit a rig to `tracks` in views of `size`, (H, W); it is regular if too few were tracked."""
    grid, slopes = tracks.shifts.shape[:2], _compute_axis_slopes(tracks.shifts)
    is_used = _select_reliable_corners(tracks) & np.isfinite(slopes).any(0)
    if is_used.sum() < MIN_CORNER_COUNT:
        return Rig.make_regular(grid)
    tracks = tracks.select_corners(is_used)
    is_tracked = np.isfinite(tracks.shifts[..., 0]).sum(2) >= max(
        MIN_CORNER_COUNT, is_used.sum() / 3
    )
    baselines, disparities = _fit_baselines(tracks, slopes[:, is_used])
    positions = regular_positions = make_view_steps(grid) * baselines
    for _ in range(_ITERATION_COUNT):
        errors = _estimate_position_errors(tracks, regular_positions, disparities)
        positions = regular_positions + errors
        if not errors.any():
            break
        disparities, _ = _refine_disparities(tracks, positions, disparities)

    residuals = tracks.compute_residuals(positions, disparities)
    is_distorted = _find_distorted_views(residuals, tracks.corners, size)
    positions = np.where((is_tracked & ~is_distorted)[..., None], positions, regular_positions)
    residuals = tracks.compute_residuals(positions, disparities)
    residuals[~is_tracked] = np.nan
    displacements = _estimate_displacements(tracks, residuals)
    rig = Rig(
        baselines, positions, displacements, tracks.corners, disparities, is_distorted, is_tracked
    )
    if not displacements.any():
        return rig
    # Displacements also absorb errors of the disparities, so compare with a fit that has none.
    disparities, costs = _refine_disparities(tracks, positions, disparities, False)
    new_costs = tracks.compute_costs(_subtract_view_medians(residuals))
    if _is_improvement(costs, new_costs)[is_tracked].any():
        return rig
    return replace(rig, displacements=np.zeros_like(displacements), disparities=disparities)
