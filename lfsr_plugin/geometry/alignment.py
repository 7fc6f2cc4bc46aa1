"""The calibration of a capture: view order, camera positions, image offsets and color gains.

All commands use `estimate_alignment`. The corrections for a network are invertible: a permutation
of the views, integer shifts and a gain per view and channel.
"""

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np

from lfsr_plugin.geometry.photometry import (
    DARK_GAIN,
    estimate_gains,
    find_featureless_views,
    is_natural_image,
)
from lfsr_plugin.geometry.rig import Rig, make_view_steps
from lfsr_plugin.geometry.rig_fit import Tracks, fit_rig, predict_shifts
from lfsr_plugin.geometry.statistics import (
    compute_median_ratio,
    subsample_view,
)
from lfsr_plugin.geometry.tracking import MIN_CORNER_COUNT, CornerTracker
from lfsr_plugin.geometry.view_order import ROW_MAJOR_ORDER, estimate_view_order
from lfsr_plugin.lightfield.grid import Grid, View

_MAX_CORNER_COUNT = 120
_MIN_SHIFT = 0.75  # Pixels. Networks tolerate less, and shifting a view degrades its borders.
_MIN_SHEAR = 0.7  # Pixels per view, for the same reasons.
_GAIN_POINT_GRID_SIZE = 7
_THUMBNAIL_SIZE = 16, 16
_MAX_THUMBNAIL_DIFFERENCE = 0.35  # Relative to the reference's standard deviation.


@dataclass(frozen=True)
class Alignment:
    """The calibration of a capture, and the corrections that make it a regular light field.

    The arrays are indexed by the corrected grid (U, V), which is `stored_grid` or its transpose.

    Attributes:
        stored_grid: The grid of the capture.
        order: Flat index of the stored view that belongs at each position, of shape (U, V).
        order_name: Description of the stored order, such as "snake order".
        disparity: Integer shear, in pixels per view, that centers the disparity range on zero.
        displacements: Integer (dy, dx) misalignment of each view, of shape (U, V, 2).
        gains: Gain of each view in each channel, of shape (U, V, C) or (U, V, 1). They are exactly
            1 unless the cameras differ measurably, and 0 for a blank view.
        rig: The camera positions and sub-pixel displacements.
        is_unfit: Whether `rig` does not explain a view, of shape (U, V).
    """

    stored_grid: Grid
    order: np.ndarray
    order_name: str
    disparity: int
    displacements: np.ndarray
    gains: np.ndarray
    rig: Rig
    is_unfit: np.ndarray

    @classmethod
    def make_identity(cls, grid: Grid) -> "Alignment":
        """Return the alignment that leaves all views of `grid` unchanged."""
        order = np.arange(grid[0] * grid[1]).reshape(grid)
        displacements, gains = np.zeros((*grid, 2), int), np.ones((*grid, 1))
        rig, is_unfit = Rig.make_regular(grid), np.zeros(grid, bool)
        return cls(grid, order, ROW_MAJOR_ORDER, 0, displacements, gains, rig, is_unfit)

    @property
    def shifts(self) -> np.ndarray:
        """The integer (dy, dx) of each view from shear and displacement, of shape (U, V, 2)."""
        shear = np.rint(self.disparity * self.rig.baselines).astype(int)
        return shear * make_view_steps(self.order.shape) + self.displacements

    @property
    def is_blank(self) -> np.ndarray:
        """The (U, V) mask of the views that are black, constant or only noise."""
        return ~self.gains.any(axis=2)

    @property
    def central_view(self) -> View:
        """The index in the corrected grid of the stored grid's central view."""
        rows, columns = self.stored_grid
        return _find_stored_view(self.order, (rows // 2, columns // 2), self.stored_grid)

    @property
    def fits_rig(self) -> bool:
        """Whether the rig explains more views than it does not, apart from the reference view."""
        unfit_count = self.is_unfit.sum()
        return bool(
            not unfit_count or (self.rig.is_tracked & ~self.is_unfit).sum() > 1 + unfit_count
        )

    @property
    def dark_views(self) -> list[View]:
        """The stored indices of the dark and the blank views, in ascending order."""
        gains = self.gains.mean(axis=2)
        typical_gain = np.percentile(gains, 75, method="higher")
        return self.list_stored_views(self.is_blank | (gains < DARK_GAIN * typical_gain))

    @property
    def misaligned_views(self) -> list[View]:
        """The stored indices of the views with an integer displacement, in ascending order."""
        return self.list_stored_views(self.displacements.any(axis=2))

    def list_stored_views(self, mask: np.ndarray) -> list[View]:
        """Return the stored indices of the views in the (U, V) `mask`, in ascending order."""
        return sorted(self.get_stored_view(u, v) for u, v in np.argwhere(mask).tolist())

    def get_stored_view(self, u: int, v: int) -> View:
        """Return the stored index of the view at (u, v) of the corrected grid."""
        return divmod(int(self.order[u, v]), self.stored_grid[1])

    def reorder_views(self, lf: np.ndarray) -> np.ndarray:
        """Permute the first two axes of `lf` from the stored order to the corrected order."""
        if self.order_name == ROW_MAJOR_ORDER:
            return lf
        return lf[np.divmod(self.order, self.stored_grid[1])]

    def describe(self) -> str:
        """Return a one-line summary of the corrections."""
        order = self.order_name + ("" if self.order_name == ROW_MAJOR_ORDER else " (corrected)")
        shear = f"sheared by {self.disparity:+d} pixels per view" if self.disparity else "no shear"
        blank_count, dark_count = self.is_blank.sum(), len(self.dark_views)
        counts = {
            "misaligned (shifted back)": len(self.misaligned_views),
            "dark (gain corrected)": dark_count - blank_count,
            "with other gains (corrected)": max(0, (self.gains != 1).any(2).sum() - dark_count),
            "blank (bicubic only)": blank_count,
        }
        return ", ".join([order, shear, *(f"{n} {label}" for label, n in counts.items() if n)])


def _find_stored_view(order: np.ndarray, view: View, stored_grid: Grid) -> View:
    u, v = np.argwhere(order == view[0] * stored_grid[1] + view[1])[0].tolist()
    return u, v


def find_nearest_view(mask: np.ndarray, target: View) -> View:
    """Return the view of the (U, V) `mask` that is nearest to `target`, preferably in its row."""
    views = [(u, v) for u, v in np.argwhere(mask).tolist()]
    return min(views, key=lambda view: (math.dist(view, target), view[0] != target[0]))


def _count_tracked_corners(tracker: CornerTracker, shifts: np.ndarray) -> np.ndarray:
    return np.isfinite(tracker.discard_uncertain_shifts(shifts)[..., 0]).sum(2)


def _has_highlights(view: np.ndarray) -> bool:
    """Return whether a minority of bright pixels dominates the contrast of `view`, (H, W, C)."""
    samples = subsample_view(view).mean(2)
    return bool(0 < np.subtract(*np.percentile(samples, [75, 25])) < samples.std() / 2)


def _track_corners(
    lf: np.ndarray, reference: View, is_featureless: np.ndarray
) -> tuple[CornerTracker, np.ndarray]:
    """Return a tracker and its shifts, retrying without highlights if they prevent tracking."""
    tracker = CornerTracker(lf, _MAX_CORNER_COUNT, reference)
    shifts = tracker.track_all_views()
    counts = _count_tracked_corners(tracker, shifts)
    is_lost = (counts < _MAX_CORNER_COUNT / 4) & ~is_featureless
    if is_lost.any() and any(_has_highlights(lf[view]) for view in np.ndindex(is_lost.shape)):
        clipping_tracker = CornerTracker(lf, _MAX_CORNER_COUNT, reference, clip_highlights=True)
        clipped_shifts = clipping_tracker.track_all_views()
        clipped_counts = _count_tracked_corners(clipping_tracker, clipped_shifts)
        if clipped_counts[is_lost].sum() > counts[is_lost].sum():
            return clipping_tracker, clipped_shifts
    return tracker, shifts


def _select_shear(rig: Rig, size: tuple[int, ...]) -> tuple[int, np.ndarray]:
    """Return the integer shear and displacements that align the middle of the disparity range.

    The shear is 0 if it is small, or if no views would overlap.
    """
    grid = rig.positions.shape[:2]
    midpoint = np.percentile(rig.disparities, [5, 95]).mean() if len(rig.disparities) else 0
    spans = abs(round(midpoint)) * np.abs(rig.baselines) * (np.array(grid) - 1)
    shear = round(midpoint) if abs(midpoint) > _MIN_SHEAR and (spans < size).all() else 0
    shifts = rig.displacements + midpoint * rig.position_errors
    return shear, np.where(np.abs(shifts) > _MIN_SHIFT, shifts, 0).round().astype(int)


def _project_gain_points(
    rig: Rig, reference: View, size: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (U, V, N, 2) coordinates of corners and grid points, and the mask of corners."""
    fractions = (np.indices((_GAIN_POINT_GRID_SIZE,) * 2) + 0.5) / _GAIN_POINT_GRID_SIZE
    grid_points = (fractions.reshape(2, -1).T * np.subtract(size, 1)).round()
    points, disparities = np.vstack([grid_points, rig.corners]), np.zeros(len(grid_points))
    if len(rig.corners):
        distances = np.linalg.norm(points[:, None] - rig.corners, axis=2)
        disparities = rig.disparities[distances.argmin(1)]
    shifts = rig.compute_shifts(disparities)
    return points + shifts - shifts[reference], np.arange(len(points)) >= len(grid_points)


def _find_unrelated_views(tracker: CornerTracker, is_untracked: np.ndarray) -> np.ndarray:
    """Return the views of the stored mask `is_untracked` that do not resemble the reference.

    Noise or a lack of texture also prevents tracking, but leaves the thumbnails similar.
    """
    is_unrelated = np.zeros_like(is_untracked)
    reference = tracker.reference_view
    has_corners = len(tracker.corners) >= 4 * MIN_CORNER_COUNT
    if not (is_untracked.any() and has_corners and is_natural_image(tracker.lf[reference])):
        return is_unrelated

    def make_thumbnail(view: View) -> np.ndarray:
        luma = tracker.compute_luma(view)
        return cv2.resize(luma, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel()

    reference_thumbnail = make_thumbnail(reference)
    for u, v in np.argwhere(is_untracked).tolist():
        thumbnail = make_thumbnail((u, v))
        thumbnail /= compute_median_ratio(thumbnail, reference_thumbnail)
        difference = np.median(np.abs(thumbnail - reference_thumbnail))
        is_unrelated[u, v] = difference > _MAX_THUMBNAIL_DIFFERENCE * reference_thumbnail.std()
    return is_unrelated


def _calibrate_from_reference(
    lf: np.ndarray, stored_reference: View, is_featureless: np.ndarray
) -> Alignment:
    grid, size = (lf.shape[0], lf.shape[1]), lf.shape[2:4]
    tracker, shifts = _track_corners(lf, stored_reference, is_featureless)
    is_blank = is_featureless & (_count_tracked_corners(tracker, shifts) <= shifts.shape[2] / 3)
    shifts[is_blank] = np.nan

    order_name, order = estimate_view_order(tracker.discard_uncertain_shifts(shifts))
    stored_views = np.divmod(order, grid[1])
    reference = _find_stored_view(order, stored_reference, grid)
    expected_shifts = predict_shifts(shifts[stored_views], reference)
    for index in np.ndindex(order.shape):
        view = divmod(int(order[index]), grid[1])
        if math.dist(index, reference) > 1 and not is_blank[view]:
            shifts[view] = tracker.retrack_view(view, shifts[view], expected_shifts[index])
    shifts, precisions = tracker.discard_uncertain_shifts(shifts), tracker.compute_precisions()
    tracks = Tracks(
        tracker.corners[:, ::-1], shifts[stored_views], precisions[stored_views], reference
    )
    rig = fit_rig(tracks, size)

    # The views are not reordered for the following steps, which would copy them.
    corrected_views = np.divmod(order.argsort(axis=None).reshape(grid), order.shape[1])
    points, is_corner = _project_gain_points(rig, reference, size)
    gains = estimate_gains(lf, points[corrected_views], is_corner, stored_reference, is_blank)
    # Tracking is expected to fail for the distant views of a wide rig.
    steps = make_view_steps(order.shape)
    is_lost = ~rig.is_tracked & (np.abs(steps - steps[reference]).max(2) == 1)
    is_unrelated = _find_unrelated_views(tracker, is_lost[corrected_views] & gains.any(2))
    is_unfit = rig.is_distorted | is_unrelated[stored_views]
    shear, displacements = _select_shear(rig, size)
    gains = gains[stored_views]
    return Alignment(grid, order, order_name, shear, displacements, gains, rig, is_unfit)


def _is_measured(alignment: Alignment) -> bool:
    return alignment.fits_rig and len(alignment.rig.corners) > 0


def estimate_alignment(lf: np.ndarray) -> Alignment:
    """Calibrate the rig that captured `lf`.

    Args:
        lf: Light field of shape (U, V, H, W, C), with samples of any scale.

    Returns:
        The calibration. A component that cannot be estimated is the identity.
    """
    grid = lf.shape[0], lf.shape[1]
    if grid == (1, 1):
        return Alignment.make_identity(grid)
    is_featureless = find_featureless_views(lf)
    is_candidate, center = ~is_featureless, (grid[0] // 2, grid[1] // 2)
    reference = find_nearest_view(is_candidate, center)
    alignment = _calibrate_from_reference(lf, reference, is_featureless)
    is_candidate[reference] = False
    if not _is_measured(alignment) and is_candidate.sum() > 2:  # The reference may be defective.
        retry = _calibrate_from_reference(
            lf, find_nearest_view(is_candidate, center), is_featureless
        )
        return retry if _is_measured(retry) else alignment
    return alignment


def find_duplicate_views(lf: np.ndarray) -> list[list[View]]:
    """Return the groups of two or more identical views in `lf`, (U, V, H, W, C)."""
    groups = defaultdict(list)
    for u, v in np.ndindex(lf.shape[:2]):
        groups[hashlib.sha256(lf[u, v].tobytes()).digest()].append((u, v))
    return [group for group in groups.values() if len(group) > 1]
