"""The table of output formats, and the suffixes of all file types.

The command line imports this module to build its parser, so it uses only the standard library and
refers to the writers by name.
"""

from dataclasses import dataclass

JPEG_SUFFIXES = (".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff")
TAGGED_IMAGE_SUFFIXES = (".png", *TIFF_SUFFIXES, *JPEG_SUFFIXES)
"""The image files that are written with a text tag and an color profile."""
IMAGE_SUFFIXES = (*TAGGED_IMAGE_SUFFIXES, ".bmp", ".webp", ".ppm", ".pgm", ".pnm", ".pfm")
VIDEO_SUFFIXES = (".mp4", ".gif")
DISPARITY_SUFFIXES = (".pfm", ".npy", *TAGGED_IMAGE_SUFFIXES)


@dataclass(frozen=True)
class Format:
    """An output format for light fields.

    Attributes:
        suffixes: The file suffixes, with the default first; empty for a directory.
        writer: A function in this package, as `module:name`. For a streamed format it takes
            `(path, shape, dtype, color_profile)` and returns a context manager for a `ViewWriter`.
            Otherwise it takes `(path, lf, color_profile)` and writes the whole light field.
        dtype: The stored sample type, or None if it depends on the samples and the suffix.
        is_streamed: Whether views are written one at a time instead of being held in memory.
        has_alpha: Whether it stores an alpha channel, unless the suffix is that of JPEG.
    """

    suffixes: tuple[str, ...]
    writer: str
    dtype: str | None = None
    is_streamed: bool = False
    has_alpha: bool = True


# The keys are the values of --format. A suffix selects the first format that lists it.
FORMATS = {
    "views": Format((), "view_directory:open_directory_writer", is_streamed=True),
    "mat": Format((".mat",), "arrays:write_mat", "float32"),
    "h5": Format((".h5", ".hdf5"), "arrays:open_hdf5_writer", "float32", is_streamed=True),
    "npy": Format((".npy",), "arrays:open_npy_writer", "float32", is_streamed=True),
    "mosaic": Format(TAGGED_IMAGE_SUFFIXES, "mosaic:write_mosaic"),
    "lenslet": Format(TAGGED_IMAGE_SUFFIXES, "mosaic:write_lenslet"),
    "ntire": Format(
        (".zip",), "zip_archive:open_zip_writer", "uint8", is_streamed=True, has_alpha=False
    ),
    "preview": Format((".gif",), "video:write_preview", "uint8", has_alpha=False),
    "video": Format((".mp4",), "video:write_preview", "uint8", has_alpha=False),
    "quilt": Format(TAGGED_IMAGE_SUFFIXES, "quilt:write_quilt"),
    "centre": Format(TAGGED_IMAGE_SUFFIXES, "mosaic:write_center_view"),
}
OUTPUT_SUFFIXES = tuple(
    dict.fromkeys(suffix for format in FORMATS.values() for suffix in format.suffixes)
)
