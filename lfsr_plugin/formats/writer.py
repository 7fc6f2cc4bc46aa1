"""Writing light fields in the formats of `registry.FORMATS`."""

import pkgutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import mosaic, quilt, registry, video, view_directory
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.quilt_reader import parse_quilt_name
from lfsr_plugin.formats.registry import FORMATS, OUTPUT_SUFFIXES, Format
from lfsr_plugin.formats.view_writer import ViewWriter, open_buffered_writer
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.validation import (
    has_highlights,
    infer_white_level,
    reject_clipping,
    validate_light_field,
)
from lfsr_plugin.utils import filesystem

# A path with one of these suffixes is meant as a file, so it must not become a directory of views.
_FILE_SUFFIXES = (*registry.IMAGE_SUFFIXES, ".mpo", ".npz", ".mov", ".avi", ".exr")


def infer_format(path: Path) -> str:
    """Return the key of `FORMATS` that the name of `path` selects."""
    suffix = path.suffix.lower()
    if suffix in _FILE_SUFFIXES and suffix not in OUTPUT_SUFFIXES:
        expected = ", ".join(OUTPUT_SUFFIXES)
        raise LFError(f"{path}: expected a directory or one of {expected}, got {suffix}")
    if suffix in registry.TAGGED_IMAGE_SUFFIXES and parse_quilt_name(path):
        return "quilt"
    if suffix in registry.TAGGED_IMAGE_SUFFIXES and mosaic.has_lenslet_name(path):
        return "lenslet"
    return next((name for name, format in FORMATS.items() if suffix in format.suffixes), "views")


def select_stored_dtype(
    format: str, suffix: str, lf: np.ndarray, image_dtype: DTypeLike
) -> np.dtype:
    """Return the dtype in which a result with the value range of `lf` is stored.

    Args:
        format: A key of `FORMATS`.
        suffix: The suffix of the output file.
        lf: The samples that the result is made from.
        image_dtype: uint8 or uint16, for images whose samples fit in [0, 1].

    Raises:
        LFError: If that dtype would clip more than small highlights.
    """
    suffix, dtype = suffix.lower(), FORMATS[format].dtype or image_dtype
    if format == "views":
        dtype = np.float32 if has_highlights(lf) else dtype
    elif suffix in registry.JPEG_SUFFIXES:
        dtype = np.uint8
    elif suffix in registry.TIFF_SUFFIXES and lf.dtype.kind == "f":
        dtype = dtype if lf.min() >= 0 and lf.max() <= 1 else np.float32
    if np.dtype(dtype).kind != "f":
        reject_clipping(lf)
    return np.dtype(dtype)


def _open_format_writer(
    path: Path,
    format: Format,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    color_profile: ColorProfile | None,
) -> AbstractContextManager[ViewWriter]:
    writer_function = pkgutil.resolve_name(f"lfsr_plugin.formats.{format.writer}")
    is_jpeg = format.suffixes and path.suffix.lower() in registry.JPEG_SUFFIXES
    dtype = np.uint8 if is_jpeg else format.dtype or dtype
    if format.is_streamed:
        return writer_function(path, shape, dtype, color_profile)
    return open_buffered_writer(shape, dtype, lambda lf: writer_function(path, lf, color_profile))


@dataclass(frozen=True)
class OutputTarget:
    """The destination of one light field.

    Attributes:
        path: The output file, or the directory of views.
        format: A key of `FORMATS`.
        overwrite: Whether an existing file, or existing views, may be replaced.
        inputs: Paths that must not be replaced, even with `overwrite`.
    """

    path: Path
    format: str
    overwrite: bool = False
    inputs: filesystem.InputPaths | None = None

    def validate(self) -> list[Path]:
        """Check that the light field may be written; return the existing views that it replaces."""
        if self.format != "views":
            video.require_encoder(self.path)
            filesystem.validate_output_file(self.path, self.overwrite, self.inputs)
            return []
        filesystem.validate_output_directory(self.path, self.inputs)
        view_paths = view_directory.list_view_files(self.path)
        for view_path in view_paths:
            filesystem.validate_output_file(view_path, self.overwrite, self.inputs)
        return view_paths

    @contextmanager
    def open_writer(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike = np.uint8,
        color_profile: ColorProfile | None = None,
    ) -> Iterator[ViewWriter]:
        """Yield a writer for the views. `path` changes only after all of them are written.

        Args:
            shape: The light field's shape, (U, V, H, W, C), with alpha last if C is 2 or 4.
            dtype: The result of `select_stored_dtype`.
            color_profile: The color profile, for formats that store one.
        """
        view_directory.validate_stale_views(self.validate(), shape)
        if self.format == "views":  # `validate` ignores TIFF files from other programs.
            for view in np.ndindex(shape[:2]):
                view_path = self.path / view_directory.get_name_template(dtype).format(*view)
                filesystem.validate_output_file(view_path, self.overwrite, self.inputs)
        format = FORMATS[self.format]
        with filesystem.write_atomically(self.path) as temporary_path:
            with _open_format_writer(temporary_path, format, shape, dtype, color_profile) as writer:
                yield writer
            previous_views = self.validate()  # Files may have been created meanwhile.
            view_directory.validate_stale_views(previous_views, shape)
            # Delete all of them first, so that an interruption cannot leave a mix of two results.
            for view_path in previous_views:
                view_path.unlink()


def write_views(directory: Path, lf: np.ndarray) -> None:
    """Write or replace the 8-bit PNG views of `lf`, (U, V, H, W, C), whatever the path's suffix."""
    with OutputTarget(directory, "views", overwrite=True).open_writer(lf.shape) as writer:
        writer.write_views(lf)


def write(
    path: str | PathLike[str],
    lf: np.ndarray,
    *,
    layout: str | None = None,
    bits: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write a light field. If writing fails, `path` is left unchanged.

    Args:
        path: The suffix selects the format. `.mat`, `.h5` and `.npy` hold a float32 array; `.png`,
            `.tif` and `.jpg` one image; `.zip` BMP views; `.gif` and `.mp4` a preview. Any other
            path becomes a directory of views. An image named like `scene_qs8x6a0.75.png` is a
            quilt, and those settings are corrected to match its contents.
        lf: (U, V, H, W, C) with C = 1 or 3; uint8, uint16, or float with white at 1.
        layout: "mosaic" or "lenslet", for an image. Default: "lenslet" if the file's stem ends in
            "eslf", else "mosaic".
        bits: The bit depth of images, 8 or 16. Default: 16 for a uint16 array, float32 TIFF for
            floats with highlights, else 8.
        overwrite: Whether to replace an existing file, or the views in an existing directory.
            Other files in the directory are kept.
    """
    path, samples = Path(path).expanduser(), np.asarray(lf)
    lf = validate_light_field(samples)
    if layout not in (None, *mosaic.LAYOUTS):
        raise LFError(f"layout must be 'mosaic' or 'lenslet', got {layout!r}")
    if bits not in (None, 8, 16):
        raise LFError(f"bits must be 8 or 16, got {bits!r}")
    format = infer_format(path)
    format = layout if layout and format in mosaic.READ_LAYOUTS else format
    if format == "quilt":
        lf = np.array([[lf[view] for view in quilt.select_quilt_views(lf)]])
        path = quilt.get_quilt_path(path, lf.shape)
    dtype = np.uint16 if bits == 16 or (bits is None and lf.dtype == np.uint16) else np.uint8
    if bits and not FORMATS[format].dtype:
        reject_clipping(lf)
        lf = convert_dtype(lf, dtype)
    stored_dtype = select_stored_dtype(format, path.suffix, lf, dtype)
    with OutputTarget(path, format, overwrite).open_writer(lf.shape, stored_dtype) as writer:
        if stored_dtype.kind == lf.dtype.kind == "f":
            writer.white_level = infer_white_level(samples)
        writer.write_views(lf)
