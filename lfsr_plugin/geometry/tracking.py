"""Parallax measurement by tracking corners from a reference view into the other views."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lfsr_plugin.geometry.statistics import compute_median_ratio, subsample_view
from lfsr_plugin.lightfield.grid import View

MIN_CORNER_COUNT = 8
"""No estimate is made from fewer tracked corners."""
_MAX_ROUND_TRIP_ERROR = 0.3  # Pixels, after tracking a corner into a view and back.
_PREFILTER_KERNEL = cv2.getGaussianKernel(5, 0.8, cv2.CV_32F)
_MAX_PYRAMID_LEVEL = 3
_MAX_LOST_FRACTION = 0.3
_WINDOW_SIZE = 11
_MAX_UNCERTAINTY = 1.2  # Pixels. Matches of pure noise have 1.3 or more.
_MIN_MATCH_ERROR = 1  # Gray levels of a normalized view.
_MATCH_ERROR_TOLERANCE = 3  # Gray levels of a normalized view.
_MIN_RELIABLE_SHIFT = 0.1  # Pixels between two views.
_MAJORITY_FRACTION = 0.8


def _track_points(
    source: np.ndarray,
    target: np.ndarray,
    points: np.ndarray,
    initial_flow: np.ndarray,
    max_level: int,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) positions of `points` in `target`, and the (N,) mean absolute errors.

    A lost point is far outside `target`, and its error is infinite.
    """
    positions, status, errors = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        points,
        points + initial_flow,
        winSize=(_WINDOW_SIZE, _WINDOW_SIZE),
        maxLevel=max_level,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, tolerance),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    positions = np.where(status.reshape(-1, 1), positions.reshape(-1, 2), -1e4)
    return positions.astype(np.float32), np.where(status.ravel(), errors.ravel(), np.inf)


class CornerTracker:
    """Lucas-Kanade tracker for the corners of one view.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        max_corner_count: Upper limit of N, the number of detected corners.
        reference: The view in which corners are detected. Defaults to the central view.
        clip_highlights: Whether to normalize contrast by quartiles, which highlights do not affect,
            instead of by the mean and standard deviation.
    """

    def __init__(
        self,
        lf: np.ndarray,
        max_corner_count: int = 300,
        reference: View | None = None,
        clip_highlights: bool = False,
    ) -> None:
        self.lf, self.clip_highlights = lf, clip_highlights
        self.reference_view = reference or (lf.shape[0] // 2, lf.shape[1] // 2)
        self._reference_samples = subsample_view(self.compute_luma(self.reference_view)).copy()
        self.reference = self._normalize_view(*self.reference_view)
        min_distance = max(3, min(self.reference.shape) // 40)
        corners = cv2.goodFeaturesToTrack(self.reference, max_corner_count, 0.02, min_distance)
        self.corners = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
        self._match_errors = np.zeros((*lf.shape[:2], len(self.corners)))

    def compute_luma(self, view: View) -> np.ndarray:
        """Return the (H, W) float32 luma of `view`, blurred to suppress aliasing."""
        image = self.lf[view]
        if image.dtype not in (np.uint8, np.uint16):
            image = image.astype(np.float32, copy=False)
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image
        return cv2.sepFilter2D(image, cv2.CV_32F, _PREFILTER_KERNEL, _PREFILTER_KERNEL)

    def _normalize_view(self, u: int, v: int) -> np.ndarray:
        """Return the luma of a view as uint8, with a contrast that is independent of its gain."""
        view = self.compute_luma((u, v))
        if self.clip_highlights:
            ratio = compute_median_ratio(subsample_view(view), self._reference_samples)
            low, mean, high = (
                ratio * np.percentile(self._reference_samples, [25, 50, 75])
            ).tolist()
            std = 0.75 * (high - low)
        else:
            mean, std = (value.item() for value in cv2.meanStdDev(view))
        gain = 45 / (std + 1e-5 * abs(mean) + 1e-12)
        return cv2.addWeighted(view, gain, view, 0, 128 - gain * mean, dtype=cv2.CV_8U)

    def _track_round_trip(
        self, image: np.ndarray, initial_flow: np.ndarray, max_level: int = _MAX_PYRAMID_LEVEL
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 2) shifts as (dy, dx) and the (N,) match errors; both are NaN if lost."""
        forward, errors = _track_points(
            self.reference, image, self.corners, initial_flow, max_level, 0.02
        )
        # The consistency check needs less precision, and no larger range than the shifts have.
        distances = np.abs(forward - self.corners - initial_flow)[np.isfinite(errors)]
        distance = np.sort(distances, axis=None)[:-2].max(initial=2)  # Ignores two outliers.
        max_level = min(max_level, math.ceil(math.log2(distance / 2)))
        backward, _ = _track_points(image, self.reference, forward, -initial_flow, max_level, 0.05)
        is_tracked = np.abs(backward - self.corners).max(axis=1) < _MAX_ROUND_TRIP_ERROR
        shifts = np.where(is_tracked[:, None], forward - self.corners, np.nan)[:, ::-1]
        return shifts, np.where(is_tracked, errors, np.nan)

    def track_view(self, u: int, v: int) -> np.ndarray:
        """Return the (dy, dx) shift of each corner in view (u, v), of shape (N, 2).

        A corner that fails the forward-backward consistency check has a shift of NaN.
        """
        if not len(self.corners) or (u, v) == self.reference_view:
            return np.zeros_like(self.corners)
        image = self._normalize_view(u, v)
        shifts, errors = self._track_round_trip(image, np.zeros(2, np.float32))
        if np.isnan(errors).mean() > _MAX_LOST_FRACTION:  # A global shift may exceed the range.
            window = np.outer(*map(np.hanning, image.shape))
            source, target = (self.reference - 128.0) * window, (image - 128.0) * window
            flow, _ = cv2.phaseCorrelate(source, target)
            candidate = self._track_round_trip(image, np.array(flow, np.float32))
            if np.isnan(candidate[1]).sum() < np.isnan(errors).sum():
                shifts, errors = candidate
        self._match_errors[u, v] = errors
        if math.dist((u, v), self.reference_view) == 1:
            return self.retrack_view((u, v), shifts, np.zeros_like(shifts))
        return shifts

    def retrack_view(self, view: View, shifts: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Replace the result of `track_view` with equally good matches near the `expected` shifts.

        On a repeated pattern, the image pyramid converges to an arbitrary period.

        Args:
            view: A view that `track_view` has tracked.
            shifts: Its result, of shape (N, 2).
            expected: The (N, 2) shifts at which the search starts; NaN where unknown.
        """
        is_unexpected = np.isfinite(expected[:, 0]) & ~(np.abs(shifts - expected).max(axis=1) < 2)
        if not is_unexpected.any() or is_unexpected.mean() < _MAX_LOST_FRACTION:
            return shifts
        initial_flow = np.nan_to_num(expected[:, ::-1]).astype(np.float32)
        candidates, errors = self._track_round_trip(self._normalize_view(*view), initial_flow, 0)
        previous_errors = np.nan_to_num(self._match_errors[view], nan=_MATCH_ERROR_TOLERANCE)
        is_replaced = is_unexpected & (errors < 1.2 * previous_errors + _MATCH_ERROR_TOLERANCE)
        self._match_errors[view][is_replaced] = errors[is_replaced]
        return np.where(is_replaced[:, None], candidates, shifts)

    def track_all_views(self) -> np.ndarray:
        """Return the result of `track_view` for every view, of shape (U, V, N, 2)."""
        grid = self.lf.shape[:2]
        with ThreadPoolExecutor(max(cv2.getNumThreads(), 1)) as pool:
            shifts = list(pool.map(lambda view: self.track_view(*view), np.ndindex(grid)))
        return np.stack(shifts).reshape(*grid, len(self.corners), 2)

    @cached_property
    def _structure_tensors(self) -> np.ndarray:
        """The mean outer product of the (y, x) gradient around each corner, of shape (N, 2, 2)."""
        size = _WINDOW_SIZE + 2
        windows = sliding_window_view(np.pad(self.reference, size // 2, "edge"), (size, size))
        patches = windows[*self.corners[:, ::-1].T.astype(int)].astype(float)
        gradients = np.array(np.gradient(patches, axis=(1, 2)))[..., 1:-1, 1:-1]
        return np.einsum("anyx,bnyx->nab", gradients, gradients) / _WINDOW_SIZE**2

    def discard_uncertain_shifts(self, shifts: np.ndarray) -> np.ndarray:
        """Set to NaN the (U, V, N, 2) `shifts` whose match error is large for their texture."""
        min_gradients = np.sqrt(np.linalg.eigvalsh(self._structure_tensors)[:, 0].clip(min=0))
        is_certain = self._match_errors <= _MAX_UNCERTAINTY * min_gradients
        return np.where(is_certain[..., None], shifts, np.nan)

    def compute_precisions(self) -> np.ndarray:
        """Return a matrix P for each tracked shift, of shape (U, V, N, 2, 2).

        An error r in the shift multiplies the squared match error by about `1 + r @ P @ r`.
        """
        errors = np.fmax(self._match_errors, _MIN_MATCH_ERROR)
        return self._structure_tensors / errors[..., None, None] ** 2


@dataclass(frozen=True)
class Parallax:
    """The disparities of the tracked corners along both view axes.

    Attributes:
        vertical: Shift in y per view row, in pixels, of shape (N,).
        horizontal: Shift in x per view column, in pixels, of shape (N,).
        signs: "same" or "opposite"; "unclear" if there is too little parallax or texture.
        has_swapped_axes: Whether view rows shift the image in x, and view columns in y.
    """

    vertical: np.ndarray
    horizontal: np.ndarray
    signs: str
    has_swapped_axes: bool


def measure_parallax(lf: np.ndarray) -> Parallax:
    """Measure the parallax of `lf`, (U, V, H, W, C), up to two views from the central view."""
    tracker = CornerTracker(lf)
    center_u, center_v = tracker.reference_view
    slopes, spans = [], []
    for axis, center in enumerate(tracker.reference_view):
        first, last = max(center - 2, 0), min(center + 2, lf.shape[axis] - 1)
        start, end = ((i, center_v) if axis == 0 else (center_u, i) for i in (first, last))
        spans.append(max(last - first, 1))
        slopes.append((tracker.track_view(*end) - tracker.track_view(*start)) / spans[-1])
    is_tracked = np.isfinite(slopes).all(axis=(0, 2))
    (dy_du, dx_du), (dy_dv, dx_dv) = (slope[is_tracked].T for slope in slopes)

    shift = np.minimum(np.abs(dy_du) * spans[0], np.abs(dx_dv) * spans[1])
    cross_shift = np.minimum(np.abs(dx_du) * spans[0], np.abs(dy_dv) * spans[1])
    is_swapped = cross_shift > np.maximum(_MIN_RELIABLE_SHIFT, 2 * np.abs([dy_du, dx_dv]).max(0))
    products = (dy_du * dx_dv)[(shift > _MIN_RELIABLE_SHIFT) & ~is_swapped]
    signs = "unclear"
    if len(products) >= max(MIN_CORNER_COUNT, len(dy_du) / 4):
        opposite_fraction = (products < 0).mean()
        if opposite_fraction > _MAJORITY_FRACTION:
            signs = "opposite"
        elif opposite_fraction < 1 - _MAJORITY_FRACTION:
            signs = "same"
    return Parallax(dy_du, dx_dv, signs, is_swapped.sum() >= max(MIN_CORNER_COUNT, len(dy_du) / 2))


def has_opposite_parallax(lf: np.ndarray) -> bool:
    """Return whether the parallax of `lf`, (U, V, H, W, C), has opposite signs in x and y."""
    return min(lf.shape[:2]) > 1 and measure_parallax(lf).signs == "opposite"


def flip_view_columns(lf: np.ndarray, flip: bool) -> np.ndarray:
    """Reverse the V axis of `lf` without copying if `flip`, which negates horizontal parallax."""
    return lf[:, ::-1] if flip else lf
