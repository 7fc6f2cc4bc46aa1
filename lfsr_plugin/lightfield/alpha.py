"""Straight (not premultiplied) alpha channels of channels-last arrays."""

import cv2
import numpy as np

from lfsr_plugin.lightfield.color import convert_dtype, to_float


def split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Split (..., C) samples into 1 or 3 color channels and, if C is 2 or 4, (..., 1) alpha."""
    if samples.shape[-1] in (2, 4):
        return samples[..., :-1], samples[..., -1:]
    return samples, None


def append_alpha(color: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """Invert `split_alpha`. The result has the dtype of `color`."""
    if alpha is None:
        return color
    return np.concatenate([color, convert_dtype(alpha, color.dtype)], axis=-1)


def composite_over_white(lf: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Blend `lf`, (U, V, H, W, C), with a white background by `alpha`, keeping its dtype."""
    result = np.empty(lf.shape, lf.dtype)
    for view in np.ndindex(lf.shape[:2]):
        opacity = to_float(alpha[view])
        result[view] = convert_dtype(to_float(lf[view]) * opacity + (1 - opacity), lf.dtype)
    return result


def fill_transparent_pixels(lf: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Give the fully transparent pixels of `lf`, (U, V, H, W, C), the nearest visible color.

    Renderers clear these pixels to one color, which resampling would mix into the outlines. If
    their colors differ, they are image content under a mask, and `lf` is returned unchanged.
    """
    result = lf.copy()
    for view in np.ndindex(lf.shape[:2]):
        is_transparent = alpha[view][..., 0] == 0
        if is_transparent.all() or not is_transparent.any():
            continue
        hidden_colors = lf[view][is_transparent]
        # Quantized alpha also hides some outline pixels, so a few colors may differ.
        is_cleared = (hidden_colors == np.median(hidden_colors, axis=0)).all(axis=1)
        if is_cleared.mean() < 0.8:
            return lf
        _, labels = cv2.distanceTransformWithLabels(
            is_transparent.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        # The labels number the visible pixels from 1, in row-major order.
        result[view] = lf[view][~is_transparent][labels - 1]
    return result


def _resize_nearest(view: np.ndarray, like: np.ndarray) -> np.ndarray:
    size = like.shape[1], like.shape[0]
    return np.atleast_3d(cv2.resize(view, size, interpolation=cv2.INTER_NEAREST_EXACT))


def restore_transparent_pixels(
    upscaled: np.ndarray, upscaled_alpha: np.ndarray, view: np.ndarray
) -> np.ndarray:
    """Undo `fill_transparent_pixels` in `upscaled`, given the original (H, W, C) `view`."""
    original = _resize_nearest(convert_dtype(view, upscaled.dtype), upscaled)
    return np.where(upscaled_alpha == 0, original, upscaled)


def clip_to_neighborhood(upscaled_alpha: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Clip an upscaled alpha view to the range of the 3x3 nearest pixels of `alpha`, (H, W, 1).

    This removes ringing, so opaque and transparent regions stay exactly so.
    """
    alpha = np.ascontiguousarray(convert_dtype(alpha, upscaled_alpha.dtype))
    kernel = np.ones((3, 3), np.uint8)
    low, high = cv2.erode(alpha, kernel), cv2.dilate(alpha, kernel)
    return upscaled_alpha.clip(*(_resize_nearest(bound, upscaled_alpha) for bound in (low, high)))
