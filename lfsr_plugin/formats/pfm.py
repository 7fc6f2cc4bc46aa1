"""Portable float maps: three lines of text, then float32 rows from bottom to top."""

import io
from pathlib import Path
from typing import IO

import numpy as np

MAGIC_NUMBERS = (b"Pf", b"PF")  # Grayscale and RGB.


def read_pfm_shape(file: IO[bytes]) -> tuple[int, int, int]:
    """Read the first two header lines and return (H, W, C)."""
    channels = 3 if file.readline(80).strip() == b"PF" else 1
    width, height = map(int, file.readline(80).split())
    return height, width, channels


def decode_pfm(data: bytes) -> np.ndarray:
    """Return the (H, W, C) float32 values, unscaled: the header's scale only gives byte order."""
    file = io.BytesIO(data)
    shape = read_pfm_shape(file)
    byte_order = "<" if float(file.readline(80)) < 0 else ">"
    return np.frombuffer(file.read(), f"{byte_order}f4").reshape(shape)[::-1].astype(np.float32)


def write_pfm(path: Path, values: np.ndarray) -> None:
    """Write `values`, (H, W) or (H, W, C) with C = 1 or 3, as little-endian float32."""
    height, width, channels = np.atleast_3d(values).shape
    header = b"%s\n%d %d\n-1.0\n" % (MAGIC_NUMBERS[channels == 3], width, height)
    path.write_bytes(header + values[::-1].astype("<f4").tobytes())
