"""The ratio of the row and column baselines, from the vertical and horizontal parallax."""

import math

import numpy as np

from lfsr_plugin.geometry.statistics import compute_median
from lfsr_plugin.geometry.tracking import MIN_CORNER_COUNT

_ANGLES = np.radians(np.arange(-89.75, 90.1, 0.25))  # Of (row baseline, column baseline).
_EQUAL_INDEX = np.abs(_ANGLES - math.pi / 4).argmin()
_MIN_DIFFERENCE = 0.04  # Relative to the larger baseline.
_MIN_VARIANCE = 0.02**2  # Of a slope, in pixels per view.
_MIN_VOTE_RATIO = 4


def _to_baselines(index: int | np.integer) -> np.ndarray:
    baselines = np.array([np.cos(_ANGLES[index]), np.sin(_ANGLES[index])])
    baselines /= np.abs(baselines).max()
    return baselines if np.abs(baselines - 1).max() > _MIN_DIFFERENCE else np.ones(2)


def _is_supported(losses: np.ndarray, other_losses: np.ndarray) -> bool:
    """Return whether many more corners clearly prefer the (N,) `losses` than `other_losses`."""
    reductions = other_losses - losses
    support_count, objection_count = ((sign * reductions > math.log(2)).sum() for sign in (1, -1))
    return bool(support_count >= max(MIN_CORNER_COUNT, _MIN_VOTE_RATIO * objection_count))


def estimate_baselines(slopes: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, bool]:
    """Fit a line to the corners' slopes by minimizing the Cauchy loss over its angle.

    Args:
        slopes: Each corner's dy/du and dx/dv, of shape (2, N).
        variances: Their variances, of shape (2, N).

    Returns:
        The row and column baselines, of which the larger is 1, and whether they are confirmed.
        Unconfirmed baselines fit only if rows and columns converge at different depths, which
        occlusion edges over a striped background mimic.
    """
    normals = np.stack([-np.sin(_ANGLES), np.cos(_ANGLES)], axis=1)
    distances, scales = normals @ slopes, normals**2 @ variances + _MIN_VARIANCE
    losses = np.log1p(distances**2 / scales)
    offset_losses = np.log1p((distances - compute_median(distances)[:, None]) ** 2 / scales)

    # The simplest line wins: equal baselines, then a line through the origin, then any line.
    index, offset_index = losses.mean(1).argmin(), offset_losses.mean(1).argmin()
    if not _is_supported(losses[index], losses[_EQUAL_INDEX]):
        index = _EQUAL_INDEX
    if not _is_supported(offset_losses[offset_index], losses[index]):
        return _to_baselines(index), True
    if not _is_supported(offset_losses[offset_index], offset_losses[_EQUAL_INDEX]):
        return np.ones(2), True
    return _to_baselines(offset_index), False
