"""The reader behind `lfsr_plugin.read`, the datasets and all commands."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import arrays, mosaic, mpo, view_directory, zip_archive
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.registry import IMAGE_SUFFIXES
from lfsr_plugin.lightfield.color import to_float
from lfsr_plugin.lightfield.grid import GridLike, get_central_window

CONTAINER_READERS: dict[str, Callable[[Path, ReadOptions], DecodedLightField]] = {
    ".mat": arrays.read_mat,
    ".h5": arrays.read_hdf5,
    ".hdf5": arrays.read_hdf5,
    ".npy": arrays.read_npy,
    ".zip": zip_archive.read_zip,
}
LYTRO_SUFFIXES = (".lfr", ".lfp", ".raw")


def _dispatch_reader(path: Path, read_options: ReadOptions) -> DecodedLightField:
    suffix = path.suffix.lower()
    if not path.exists():
        raise LFError("no such file or directory")
    if path.is_dir():
        return view_directory.read_view_directory(path, read_options)
    if suffix in CONTAINER_READERS:
        return CONTAINER_READERS[suffix](path, read_options)
    if suffix in (*IMAGE_SUFFIXES, ".mpo") or mpo.is_mpo_file(path):
        return mosaic.read_image_file(path, read_options)
    if suffix in LYTRO_SUFFIXES:
        raise LFError(
            "raw sensor data requires the camera's calibration. Decode it first, with "
            "LFToolbox (to *__Decoded.mat) or Lytro Power Tools (to *_eslf.png)"
        )
    suffixes = ", ".join(CONTAINER_READERS)
    raise LFError(f"expected a directory of views, an image, or one of {suffixes}, got {suffix!r}")


def decode_light_field(path: Path, read_options: ReadOptions) -> DecodedLightField:
    """Read a light field at its stored bit depth, with its metadata.

    Raises:
        LFError: For any failure. The message starts with `path`.
    """
    try:
        return _dispatch_reader(path, read_options)
    except LFError as error:
        raise LFError(f"{path}: {error}") from error
    except MemoryError as error:
        raise LFError(f"{path}: not enough memory to read the light field") from error
    except Exception as error:  # Decoders raise arbitrary exception types for corrupted files.
        raise LFError(f"{path}: unreadable, possibly truncated or corrupted ({error})") from error


def read(
    path: str | PathLike[str],
    *,
    grid: GridLike | None = None,
    layout: str | None = None,
    key: str | None = None,
    views: GridLike | None = None,
) -> np.ndarray:
    """Read a light field. `grid`, `layout` and `key` are needed only if the file is ambiguous.

    Args:
        path: A directory of views, an image, or a `.mat`, `.h5`, `.npy` or `.zip` file.
        grid: The number of view rows and columns, such as `5`, `"6x9"` or `(6, 9)`.
        layout: "mosaic", "lenslet" or "quilt" for an image; "vu" for file names with the column
            first; one letter per axis for an array, such as "cuvhw".
        key: The name of an array, a scene in a ZIP archive, or a part of the views' file names.
        views: The grid of central views to return. A directory may lack the other views.

    Returns:
        (U, V, H, W, C) float32 with white at 1, and C = 3 for RGB or 1 for luma. Highlights in
        float data are not clipped.
    """
    read_options = ReadOptions.from_arguments(grid, layout, key, views)
    lf = decode_light_field(Path(path).expanduser(), read_options).samples
    lf = lf[get_central_window(lf.shape, read_options.views)] if read_options.views else lf
    return np.ascontiguousarray(to_float(lf))
