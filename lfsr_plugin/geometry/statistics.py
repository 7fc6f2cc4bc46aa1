"""Robust statistics for arrays in which NaN marks a missing measurement."""

import numpy as np

_SUBSAMPLED_SIZE = 32


def compute_median(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return `numpy.nanmedian`, but faster on small arrays and without a warning for all-NaN."""
    values = np.moveaxis(values, axis, -1)
    if not values.shape[-1]:
        return np.full(values.shape[:-1], np.nan)
    values = np.sort(values)  # NaN sorts last.
    counts = np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True)
    middle_indices = np.concatenate([(counts - 1) // 2, counts // 2], axis=-1)
    return np.take_along_axis(values, middle_indices, -1).mean(-1)


def compute_median_and_deviation(
    values: np.ndarray, axis: int = -1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the median of `values` along `axis`, and the median absolute deviation from it."""
    median = compute_median(values, axis)
    return median, compute_median(np.abs(values - np.expand_dims(median, axis)), axis)


def compute_standard_error(deviation: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return the standard error of the median of `count` normal samples, from their `deviation`."""
    return 1.86 * deviation / np.sqrt(np.maximum(count, 1))


def compute_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Pearson correlation along the last axis; 0 where either array is constant."""
    first, second = (x - x.mean(-1, keepdims=True) for x in (first, second))
    norms = np.sqrt(np.vecdot(first, first)) * np.sqrt(np.vecdot(second, second))
    return np.vecdot(first, second) / np.where(norms > 0, norms, np.inf)


def compute_median_ratio(image: np.ndarray, reference: np.ndarray) -> float:
    """Return the median of `image / reference` where both are positive; 1 if they never are."""
    is_positive = (image > 0) & (reference > 0)
    return float(np.median(image[is_positive] / reference[is_positive])) if is_positive.any() else 1


def subsample_view(view: np.ndarray) -> np.ndarray:
    """Return at most 63 evenly spaced rows and columns of `view`, (H, W, ...), without copying."""
    row_step, column_step = (max(1, length // _SUBSAMPLED_SIZE) for length in view.shape[:2])
    return view[::row_step, ::column_step]
