"""Validation of the shape and value range of light-field arrays."""

import math
from typing import Literal

import numpy as np

from lfsr_plugin.errors import LFError

MAX_SAMPLE_COUNT = 2**32
MAX_GRID_SIZE = 128

_CHUNK_SIZE = 1 << 16  # Samples; small enough to stay in the CPU cache between passes.
# Both are relative to the white level.
_MAX_RINGING = 1.25  # Of resampled images.
_MAX_OVERSHOOT = 1.5  # Samples above it are evidence against that white level.
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_BLACK_THRESHOLD = 0.02
_MAX_HIGHLIGHT_FRACTION = 0.02  # Fraction of the samples that may be clipped.


def validate_sample_count(shape: tuple[int, ...]) -> None:
    """Raise `LFError` if an array of `shape` has more than `MAX_SAMPLE_COUNT` elements."""
    if math.prod(shape) > MAX_SAMPLE_COUNT:
        raise LFError(
            f"{'x'.join(map(str, shape))} samples exceed the limit of {MAX_SAMPLE_COUNT:,}; "
            "crop the light field or select fewer views"
        )


def validate_shape(shape: tuple[int, ...]) -> None:
    """Raise `LFError` if `shape`, (U, V, ...), is empty or exceeds the size limits."""
    if min(shape) < 1:
        raise LFError(f"the light field is empty: its shape is {shape}")
    if max(shape[:2]) > MAX_GRID_SIZE:
        grid = f"{shape[0]}x{shape[1]}"
        raise LFError(f"grid {grid} exceeds the limit of {MAX_GRID_SIZE} views per axis")
    validate_sample_count(shape)


def _to_exact_uint8(samples: np.ndarray, white_level: float) -> np.ndarray | None:
    """Convert `samples` to uint8, or return None if that would lose precision."""
    order: Literal["F", "C"] = "F" if samples.flags.f_contiguous else "C"
    flat = samples.ravel(order)
    quantized = np.empty(flat.shape, np.uint8)
    tolerance = 0.07 if samples.dtype == np.float16 else 1e-4
    for start in range(0, len(flat), _CHUNK_SIZE):
        scaled = np.multiply(flat[start : start + _CHUNK_SIZE], 255 / white_level, dtype=np.float32)
        rounded = np.rint(scaled).clip(0, 255)
        scaled -= rounded
        if not (-tolerance <= scaled.min() and scaled.max() <= tolerance):
            return None
        quantized[start : start + _CHUNK_SIZE] = rounded
    return quantized.reshape(samples.shape, order=order)


def _compute_highlight_fraction(samples: np.ndarray) -> float:
    """Return the fraction of the non-black float `samples` that exceeds `_MAX_OVERSHOOT`."""
    non_black_count = int(np.count_nonzero(samples > _BLACK_THRESHOLD))
    return int(np.count_nonzero(samples > _MAX_OVERSHOOT)) / max(non_black_count, 1)


def has_highlights(samples: np.ndarray) -> bool:
    """Return whether `samples` are floats that exceed white by more than ringing does."""
    return samples.dtype.kind == "f" and bool(samples.max() > _MAX_RINGING)


def reject_clipping(samples: np.ndarray) -> None:
    """Raise `LFError` if clipping `samples` at white would remove more than small highlights."""
    if not has_highlights(samples):
        return
    if (fraction := _compute_highlight_fraction(samples)) > _MAX_HIGHLIGHT_FRACTION:
        raise LFError(
            f"{fraction:.0%} of the samples exceed {_MAX_OVERSHOOT} (maximum {samples.max():g}) "
            "and would be clipped at 1; divide them by the white level, or use an output that "
            "holds floats: a directory, .tif, .npy, .h5 or .mat"
        )


def infer_white_level(samples: np.ndarray) -> int:
    """Return 1 or 255 for (U, V, ...) `samples` that are floats, or integers of no image dtype.

    Raises:
        LFError: If a sample is not finite, or the range fits neither level.
    """
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite(low + high):
        indices = np.argwhere(~np.isfinite(samples))
        raise LFError(
            f"{len(indices):,} samples are NaN or infinite, the first in view ({indices[0][0]}, "
            f"{indices[0][1]}); replace them, for example with numpy.nan_to_num"
        )
    is_float = samples.dtype.kind == "f"
    level = 1 if is_float else 255
    if is_float and 16 <= high <= 255 * _MAX_OVERSHOOT:
        fraction = _compute_highlight_fraction(samples)
        is_bright = high >= 128 and fraction > 0.7
        if is_bright or (fraction > _MAX_HIGHLIGHT_FRACTION and not (samples % 1).any()):
            level = 255
    max_value = _MAX_FLOAT32 if is_float else level * _MAX_OVERSHOOT
    if low < max(level, high) * (1 - _MAX_OVERSHOOT) or high > max_value:
        raise LFError(
            f"samples must be in the range 0 to 1 or 0 to 255, apart from float highlights, got "
            f"{low:g} to {high:g}; rescale them, or save them as uint8 or uint16"
        )
    return level


def normalize_samples(samples: np.ndarray) -> np.ndarray:
    """Convert (U, V, ...) `samples` of any real dtype to uint8, uint16 or float32.

    Returns:
        uint8 for 8-bit data, even if it was stored as floats; uint16 for uint16; otherwise
        unclipped float32, divided by the result of `infer_white_level`.
    """
    if samples.dtype.kind == "u" and samples.itemsize <= 2:
        return samples.astype(samples.dtype.newbyteorder("="), copy=False)
    if samples.dtype.kind not in "fiu":
        raise LFError(f"samples must be real numbers, got {samples.dtype}")
    with np.errstate(all="ignore"):
        quantized = _to_exact_uint8(samples, 1) if samples.dtype.kind == "f" else None
        if quantized is not None and quantized.any():  # Very small floats all round to zero.
            return quantized
        white_level = infer_white_level(samples)
        if not samples.any():
            return np.zeros(samples.shape, np.uint8)
        quantized = _to_exact_uint8(samples, white_level) if white_level == 255 else None
    return np.divide(samples, white_level, dtype=np.float32) if quantized is None else quantized


def validate_light_field(lf: np.ndarray) -> np.ndarray:
    """Validate a caller's (U, V, H, W, C) array and return it as uint8, uint16 or float32.

    Floats with white at 1 keep their values; all other arrays go through `normalize_samples`.
    """
    lf = np.asarray(lf)
    if lf.ndim != 5 or lf.shape[4] not in (1, 3):
        raise LFError(f"lf must have shape (U, V, H, W, C) with C = 1 or 3, got {lf.shape}")
    # The array is in memory already, so only its grid and emptiness are checked.
    validate_shape((*lf.shape[:2], min(lf.shape)))
    if lf.dtype.kind == "f" and infer_white_level(lf) == 1:
        return lf.astype(np.float32, copy=False)
    return normalize_samples(lf)
