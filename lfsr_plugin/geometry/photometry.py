"""Detection of blank views, and estimation of each view's color gains at corresponding points."""

import cv2
import numpy as np

from lfsr_plugin.geometry.statistics import (
    compute_correlation,
    compute_median,
    compute_median_and_deviation,
    compute_standard_error,
    subsample_view,
)
from lfsr_plugin.lightfield.grid import View

DARK_GAIN = 0.7
"""A view is dark if its gain is lower, relative to the 75th percentile of the views."""
_BLACK_GAIN = 0.01
_MAX_NOISE_CORRELATION, _MIN_IMAGE_CORRELATION = 0.2, 0.5  # Between adjacent pixels.
_PATCH_OFFSETS = 1.5 * (np.indices((5, 5), np.float32).reshape(2, -1, 1) - 2)  # Pixels.
_PATCH_AREA = 7 * 7
_MIN_PATCH_CORRELATION = 0.8
_MIN_PATCH_COUNT = 8
_MIN_CHANNEL_FRACTION = 0.03  # Of a patch's brightest channel; quantization dominates below it.
_MIN_RIG_GAIN_ERROR = 0.02  # No gain is corrected unless one differs from 1 by more.
_MIN_GAIN_ERROR = 0.002


def _measure_pixel_correlation(view: np.ndarray) -> float:
    """Return the correlation of horizontally adjacent pixels of `view`, (H, W, C)."""
    if view.shape[1] < 2:
        return 0
    left, right = (subsample_view(x[..., x.shape[2] // 2]) for x in (view[:, :-1], view[:, 1:]))
    return float(compute_correlation(left.ravel().astype(float), right.ravel().astype(float)))


def is_natural_image(view: np.ndarray) -> bool:
    """Return whether `view`, (H, W, C), has more spatial structure than noise."""
    return _measure_pixel_correlation(view) > _MIN_IMAGE_CORRELATION


def find_featureless_views(lf: np.ndarray) -> np.ndarray:
    """Return the (U, V) mask of the views of `lf` that are constant or noise, unlike the others.

    A uniform background is not featureless if most pixels of the other views show it too.
    """
    grid = lf.shape[:2]
    correlations = np.reshape([_measure_pixel_correlation(lf[uv]) for uv in np.ndindex(grid)], grid)
    is_featureless = correlations < _MAX_NOISE_CORRELATION
    if correlations.max() <= _MIN_IMAGE_CORRELATION:  # A fine texture looks like noise.
        is_featureless = (lf == lf[:, :, :1, :1]).all((2, 3, 4))
    if is_featureless.all() or not is_featureless.any():
        return np.zeros(grid, bool)
    samples = np.array([subsample_view(lf[uv]).mean(2) for uv in np.ndindex(grid)])
    typical_view = np.median(samples[~is_featureless.ravel()], axis=0)
    differences = np.median(np.abs(samples - typical_view), axis=(1, 2)).reshape(grid)
    return is_featureless & (differences >= 0.1 * np.median(typical_view))


def _sample_patches(view: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (P, N, C) pixels of `view`, (H, W, C), around the (y, x) of (N, 2) `points`."""
    y, x = points.T.astype(np.float32, order="C")[:, None] + _PATCH_OFFSETS
    patches = cv2.remap(view, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.atleast_3d(patches).astype(np.float32)


def _measure_patches(
    lf: np.ndarray, points: np.ndarray, reference: View
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Measure the patches at (U, V, N, 2) `points`.

    Returns:
        Their (U, V, N, C) means and maxima, and their (U, V, N) correlation with `reference`.
    """
    means, maxima = np.empty((2, *points.shape[:3], lf.shape[4]))
    correlations = np.empty(points.shape[:3])
    channel_weights = np.ones(lf.shape[4], np.float32)
    reference_lumas = (_sample_patches(lf[reference], points[reference]) @ channel_weights).T
    for view in np.ndindex(lf.shape[:2]):
        patches = _sample_patches(lf[view], points[view])
        means[view], maxima[view] = patches.mean(0), patches.max(0)
        correlations[view] = compute_correlation((patches @ channel_weights).T, reference_lumas)
    return means, maxima, correlations


def _narrow_mask(mask: np.ndarray, condition: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Return `mask & condition`, (U, V, N, C), or `fallback` where that leaves too few patches."""
    narrowed = mask & condition
    return np.where(narrowed.sum(2, keepdims=True) >= _MIN_PATCH_COUNT, narrowed, fallback)


def _normalize_gains(gains: np.ndarray, errors: np.ndarray, reference: View) -> np.ndarray:
    """Select the view with a gain of 1, and round (U, V, C) `gains` to 1 within their `errors`."""
    typical_gains = np.nanpercentile(gains, 75, axis=(0, 1), method="higher")
    if not DARK_GAIN < gains[reference].mean() / typical_gains.mean() < 1 / DARK_GAIN:
        gains = gains / typical_gains.clip(min=1e-9)
    deviations = np.abs(gains - 1)
    is_corrected = (deviations > np.maximum(_MIN_RIG_GAIN_ERROR, 5 * errors * gains)).any()
    is_significant = is_corrected & (deviations > np.maximum(_MIN_GAIN_ERROR, 2 * errors * gains))
    return np.where(is_significant, gains, 1)


def estimate_gains(
    lf: np.ndarray, points: np.ndarray, is_corner: np.ndarray, reference: View, is_blank: np.ndarray
) -> np.ndarray:
    """Estimate each view's gain in each channel, as the median ratio of corresponding patches.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        points: The expected (y, x) of N scene points in each view, of shape (U, V, N, 2).
        is_corner: (N,) mask of the points that are corners; the others cover the image evenly.
        reference: The view whose gains are 1, unless it is much darker or brighter than the others.
        is_blank: (U, V) mask of the views that show nothing.

    Returns:
        Gains of shape (U, V, C): 0 for blank and black views, and otherwise positive.
    """
    means, maxima, correlations = _measure_patches(lf, points, reference)
    reference_means = means[reference]
    is_valid = ((points >= 0) & (points <= np.subtract(lf.shape[2:4], 1))).all(3, keepdims=True)
    min_means = _MIN_CHANNEL_FRACTION * reference_means.max(1, keepdims=True).clip(min=0)
    is_valid = is_valid & (reference_means > min_means)
    # Correlation rejects occluded patches, but needs texture. Corners may all be on one object.
    is_matched = correlations[..., None] > _MIN_PATCH_CORRELATION
    is_valid = _narrow_mask(is_valid, is_matched, is_valid & ~is_corner[:, None])
    is_unsaturated = maxima < maxima.max()
    is_valid = _narrow_mask(is_valid, is_unsaturated & is_unsaturated[reference], is_valid)

    ratios = means / np.where(is_valid, reference_means, np.nan)
    gains, deviations = compute_median_and_deviation(ratios, 2)
    # In a small view the patches overlap, and so are not independent measurements.
    counts = np.minimum(is_valid.sum(2), lf.shape[2] * lf.shape[3] // _PATCH_AREA)
    errors = compute_standard_error(deviations, counts) / gains.clip(min=1e-9)
    is_measured = (counts >= _MIN_PATCH_COUNT) & ~is_blank[..., None]
    gains = np.where(is_measured, gains, np.nan)
    # A channel that is black in the scene gets the gain of the others.
    gains = np.where(is_measured, gains, compute_median(gains)[..., None])
    gains[reference] = 1
    gains = _normalize_gains(gains, np.where(is_measured, errors, 0), reference)
    is_black = gains.max(2) < _BLACK_GAIN
    return np.where((is_blank | is_black)[..., None], 0, gains.clip(min=_BLACK_GAIN))
