"""Directories with one image file per view."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import images
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.detection.file_names import find_views, has_stereo_names
from lfsr_plugin.formats.detection.grid import infer_view_indices
from lfsr_plugin.formats.view_writer import ViewWriter
from lfsr_plugin.lightfield.alpha import append_alpha, split_alpha
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.validation import normalize_samples, validate_sample_count

_VIEW_STEM_TEMPLATE = "view_{:02}_{:02}"
# Ignores case, as the reader and some file systems do.
_VIEW_STEM_PATTERN = re.compile(r"view_(\d\d|[1-9]\d\d)_(\d\d|[1-9]\d\d)", re.IGNORECASE)
_VIEW_TAG = "view"


@contextmanager
def _prefix_errors(view_name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise arbitrary exception types for corrupted files.
        raise LFError(f"{view_name} cannot be read: {error}") from error


def _validate_headers(names: list[str], headers: list[images.ImageHeader]) -> None:
    expected_size = Counter(header.size for header in headers).most_common(1)[0][0]
    for name, header in zip(names, headers, strict=True):
        if header.page_count > 1:
            raise LFError(f"a view must have 1 page, but {name} has {header.page_count}")
        if header.size != expected_size:
            sizes = "{}x{}, but the other views are {}x{}".format(*header.size, *expected_size)
            raise LFError(f"{name} is {sizes}")


def _expand_channels(view: np.ndarray, color_count: int, has_alpha: bool) -> np.ndarray:
    color, alpha = split_alpha(view)
    if has_alpha and alpha is None:
        alpha = np.ones((*view.shape[:2], 1), np.float32)
    return append_alpha(np.broadcast_to(color, (*view.shape[:2], color_count)), alpha)


def _stack_views(views: list[np.ndarray]) -> np.ndarray:
    """Stack (H, W, C) views to (N, H, W, C), with a common channel count and dtype."""
    # Image optimizers save a view with fewer channels or bits if its content allows it.
    if len(channel_counts := {view.shape[2] for view in views}) > 1:
        color_count, has_alpha = 3 if max(channel_counts) > 2 else 1, bool(channel_counts & {2, 4})
        views = [_expand_channels(view, color_count, has_alpha) for view in views]
    dtypes = {view.dtype for view in views}
    if len(dtypes) == 1:
        return np.stack(views)
    normalized: dict[int, np.ndarray] = {}
    for dtype in dtypes:
        indices = [index for index, view in enumerate(views) if view.dtype == dtype]
        group = normalize_samples(np.stack([views[index] for index in indices])[None])[0]
        normalized.update(zip(indices, group, strict=True))
    common_dtype = np.result_type(*{view.dtype for view in normalized.values()})
    return np.stack([convert_dtype(normalized[index], common_dtype) for index in range(len(views))])


def read_view_directory(directory: images.AnyPath, read_options: ReadOptions) -> DecodedLightField:
    """Read the views in `directory`, which may be inside a ZIP archive."""
    names, grid = find_views((entry.name for entry in directory.iterdir()), read_options)
    encoded_views, headers = [], []
    for name in names:
        with _prefix_errors(name):
            encoded_views.append((directory / name).read_bytes())
            headers.append(images.parse_image_header(io.BytesIO(encoded_views[-1])))
        validate_sample_count((len(names), *headers[-1].stored_shape))
    _validate_headers(names, headers)

    def decode_view(name: str, data: bytes) -> np.ndarray:
        with _prefix_errors(name):
            return images.decode_image(data, keep_alpha=True)

    with ThreadPoolExecutor() as pool:
        views = list(pool.map(decode_view, names, encoded_views))
    if not grid:
        column_first = read_options.layout == "vu"
        indices = infer_view_indices(views, read_options.grid, names, column_first)
        grid = indices.shape[0], indices.shape[1]
        names, views = [names[i] for i in indices.flat], [views[i] for i in indices.flat]
    stack = _stack_views(views)
    return DecodedLightField.from_stored(
        stack.reshape(*grid, *stack.shape[1:]),
        "directory of views",
        view_names=names,
        color_profile=headers[len(names) // 2].color_profile,
        is_left_to_right=grid[0] == 1 and has_stereo_names(names),
    )


def get_name_template(dtype: DTypeLike) -> str:
    """Return the format string of the file name of view (u, v): TIFF for floats, else PNG."""
    return _VIEW_STEM_TEMPLATE + (".tif" if np.dtype(dtype).kind == "f" else ".png")


def open_directory_writer(
    directory: Path,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    color_profile: ColorProfile | None = None,
    name_template: str | None = None,
) -> ViewWriter:
    """Create `directory` and return a writer that saves to `name_template.format(u, v)` in it."""
    template = name_template or get_name_template(dtype)

    def save_view(u: int, v: int, view: np.ndarray) -> None:
        path, pixels = directory / template.format(u, v), convert_dtype(view, dtype)
        path.write_bytes(images.encode_image(pixels, path.suffix, _VIEW_TAG, color_profile))

    directory.mkdir()
    return ViewWriter(shape, save_view)


def list_view_files(directory: Path) -> list[Path]:
    """Return the PNG files in `directory` that are named as output views, and tagged TIFF views."""
    return sorted(
        path
        for path in directory.glob("*")
        if _VIEW_STEM_PATTERN.fullmatch(path.stem)
        if path.suffix.lower() == ".png"
        or (path.suffix == ".tif" and images.has_tag(path, _VIEW_TAG))
    )


def validate_stale_views(view_paths: Iterable[Path], shape: tuple[int, ...]) -> None:
    """Check that the existing views outside the grid of a new light field may be deleted.

    They cannot be kept, because they would be read as part of the new light field.

    Args:
        view_paths: The result of `list_view_files`.
        shape: The new light field's shape, (U, V, H, W, C).

    Raises:
        LFError: If such a view lacks the tag that `open_directory_writer` writes.
    """
    new_names = {get_name_template(np.uint8).format(u, v) for u, v in np.ndindex(shape[:2])}
    for path in view_paths:
        if path.name not in new_names and not images.has_tag(path, _VIEW_TAG):
            raise LFError(
                f"{path} is outside the {shape[0]}x{shape[1]} output grid and is not tagged as an "
                "output of lfsr_plugin; delete it or use another output path"
            )
