"""Dtype conversion and BT.601 limited-range YCbCr for channels-last arrays."""

import cv2
import numpy as np
from numpy.typing import DTypeLike

# Affine transforms in homogeneous coordinates, for samples in [0, 1].
_RGB_TO_YCBCR_8_BIT = [
    [65.481, 128.553, 24.966, 16],
    [-37.797, -74.203, 112.0, 128],
    [112.0, -93.786, -18.214, 128],
    [0, 0, 0, 255],
]
RGB_TO_YCBCR = np.array(_RGB_TO_YCBCR_8_BIT) / 255
YCBCR_TO_RGB = np.linalg.inv(RGB_TO_YCBCR)


def to_float(samples: np.ndarray) -> np.ndarray:
    """Convert unsigned integer or floating-point `samples` to float32 with white at 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    return np.divide(samples, np.iinfo(samples.dtype).max, dtype=np.float32, order="C")


def convert_dtype(samples: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Rescale `samples` to the value range of `dtype`.

    An integer result is clipped and rounded. A conversion to floating point gives float32.
    """
    output_dtype = np.dtype(dtype)
    if samples.dtype == output_dtype:
        return samples
    if output_dtype.kind == "f":
        return to_float(samples)
    scaled = np.clip(to_float(samples), 0, 1)
    scaled *= np.iinfo(output_dtype.name).max
    return np.rint(scaled, out=scaled).astype(output_dtype)


def _apply_affine(samples: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    white_level = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
    matrix = matrix / [white_level, white_level, white_level, 1]  # Cheaper than scaling `samples`.
    pixels = np.ascontiguousarray(samples, np.float32).reshape(-1, samples.shape[-2], 3)
    return cv2.transform(pixels, matrix).reshape(*samples.shape[:-1], len(matrix))


def to_luma(samples: np.ndarray) -> np.ndarray:
    """Convert (..., 3) RGB to float32 (..., 1) luma. A single channel is taken to be luma."""
    return to_float(samples) if samples.shape[-1] == 1 else _apply_affine(samples, RGB_TO_YCBCR[:1])


def ycbcr_to_rgb(ycbcr: np.ndarray) -> np.ndarray:
    """Convert (..., 3) YCbCr to float32 (..., 3) RGB, without clipping."""
    return _apply_affine(ycbcr, YCBCR_TO_RGB[:3])
