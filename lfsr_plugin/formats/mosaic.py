"""A light field in one image file: tiled (mosaic, quilt), interleaved (lenslet), or paged."""

import io
import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from einops import rearrange

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import images
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.detection.axes import arrange_axes
from lfsr_plugin.formats.detection.grid import detect_lenslet_grid, has_spatial_correlation
from lfsr_plugin.formats.quilt_reader import QuiltSettings, parse_quilt_name, split_quilt
from lfsr_plugin.lightfield.alpha import split_alpha
from lfsr_plugin.lightfield.color import to_float
from lfsr_plugin.lightfield.grid import Grid, parse_grid
from lfsr_plugin.lightfield.validation import normalize_samples, validate_shape

LAYOUTS = {"mosaic": "(u h) (v w) c", "lenslet": "(h u) (w v) c"}
READ_LAYOUTS = (*LAYOUTS, "quilt")
_LYTRO_GRID = (14, 14)


def _crop_to_multiple(image: np.ndarray, grid: Grid) -> np.ndarray:
    return image[: image.shape[0] // grid[0] * grid[0], : image.shape[1] // grid[1] * grid[1]]


def split_image(image: np.ndarray, grid: Grid, layout: str) -> np.ndarray:
    """Split a (U * H, V * W, C) image into (U, V, H, W, C) views.

    Args:
        image: For a lenslet image, incomplete lenslets at the bottom and right are dropped.
        grid: (U, V).
        layout: A key of `LAYOUTS`.
    """
    height, width = image.shape[:2]
    cropped = _crop_to_multiple(image, grid)
    if layout == "mosaic" and cropped.shape != image.shape:
        raise LFError(f"a {width}x{height} mosaic does not divide into {grid[0]}x{grid[1]} views")
    validate_shape((*grid, height // grid[0], width // grid[1]))
    return rearrange(cropped, f"{LAYOUTS[layout]} -> u v h w c", u=grid[0], v=grid[1])


def has_lenslet_name(path: Path) -> bool:
    """Return whether the stem of `path` ends in "eslf", as Lytro Power Tools names its output."""
    return bool(re.search(r"(?<![a-z])eslf$", path.stem, re.IGNORECASE))


def _parse_layout_tag(tag: str) -> tuple[str, Grid] | None:
    layout, _, grid = tag.partition(" ")
    return (layout, parse_grid(grid)) if layout in LAYOUTS else None


def _get_quilt_settings(path: Path, tag: str) -> QuiltSettings | None:
    """A mosaic or a central view that was made from a quilt has its name, but another tag."""
    return parse_quilt_name(path) if tag in ("", "quilt") else None


def is_light_field_image(path: Path) -> bool:
    """Return whether an image's name, tag or page count shows that it holds all views."""
    if has_lenslet_name(path):
        return True
    try:
        header = images.read_image_header(path)
    except Exception:  # The error is reported when the file is read.
        return bool(parse_quilt_name(path))
    has_layout = _parse_layout_tag(header.tag) or _get_quilt_settings(path, header.tag)
    return header.page_count > 1 or bool(has_layout)


def _is_interleaved(image: np.ndarray, grid: Grid) -> bool:
    """Return whether adjacent views are similar in the lenslet layout but not as a mosaic."""
    first_channel = _crop_to_multiple(image, grid)[..., :1]

    def measure_view_difference(layout: str) -> float:
        views = to_float(split_image(first_channel, grid, layout)[:, :, ::4, ::4])
        views = views.reshape(-1, *views.shape[2:])
        contrast = np.abs(views - views.mean()).sum() + 1e-9
        return float(np.abs(np.diff(views, axis=0)).sum() / contrast)

    if measure_view_difference("mosaic") > max(0.5, 2 * measure_view_difference("lenslet")):
        return True
    return detect_lenslet_grid(image) == grid


def _infer_lenslet_grid(image: np.ndarray) -> Grid:
    if grid := detect_lenslet_grid(image):
        return grid
    if not has_spatial_correlation(image[:256, :256]) and not has_spatial_correlation(image):
        return _LYTRO_GRID
    raise LFError(
        "cannot infer the number of views per lenslet. Set --grid 14x14 (Lytro Power Tools), "
        "15x15 (LFToolbox, from an Illum) or another grid; for a mosaic, set --layout mosaic"
    )


def _read_mpo(data: bytes, header: images.ImageHeader, grid: Grid | None) -> DecodedLightField:
    views = images.decode_image(data)
    # The Exif orientation turns the row of cameras as it turns the pixels.
    indices = images.apply_orientation(np.arange(len(views))[None, :, None], header.orientation)
    if grid and math.prod(grid) != len(views):
        raise LFError(f"--grid is {grid[0]}x{grid[1]}, but the MPO file has {len(views)} views")
    lf = views[indices.reshape(grid or indices.shape[:2])]
    return DecodedLightField(lf, "MPO image", is_left_to_right=len(lf) == len(indices) == 1)


def _read_pages(
    data: bytes, header: images.ImageHeader, read_options: ReadOptions
) -> DecodedLightField:
    if read_options.layout in READ_LAYOUTS:
        raise LFError(
            f"--layout {read_options.layout} requires 1 page, got {header.page_count}; "
            "omit --layout to read the pages as views"
        )
    if data.startswith(images.JPEG_MAGIC):
        return _read_mpo(data, header, read_options.grid)
    pages = images.decode_image(data, keep_alpha=True)
    has_one_stack_axis = pages.ndim == 4
    pages = pages[..., 0] if pages.shape[-1] == 1 else pages
    if has_one_stack_axis:
        read_options = replace(read_options, layout=read_options.layout or "nhwc"[: pages.ndim])
    return arrange_axes(pages, read_options, "image stack")


def _read_quilt(
    data: bytes, settings: QuiltSettings | None, read_options: ReadOptions
) -> DecodedLightField:
    grid = read_options.grid
    if settings:
        # Without --layout, a --grid such as 1x48 only restates the number of views in the name.
        has_same_count = grid and math.prod(grid) == settings.rows * settings.columns
        if not grid or (has_same_count and not read_options.layout):
            grid = settings.rows, settings.columns
    if not grid:
        raise LFError(
            "a quilt's name must give its columns and rows, as in scene_qs8x6a0.75.png; rename "
            "it, or set --layout quilt and --grid ROWSxCOLUMNS"
        )
    views = split_quilt(images.decode_image(data, keep_alpha=True), grid)
    decoded = DecodedLightField.from_stored(views, "quilt", is_left_to_right=True)
    tile_aspect_ratio = views.shape[3] / views.shape[2]
    if settings and settings.aspect_ratio:
        decoded.pixel_aspect_ratio = settings.aspect_ratio / tile_aspect_ratio
    return decoded


def _read_single_page(
    path: Path, data: bytes, tag: str, read_options: ReadOptions
) -> DecodedLightField:
    grid, layout = read_options.grid, read_options.layout
    quilt_settings, tagged = _get_quilt_settings(path, tag), _parse_layout_tag(tag)
    if layout == "quilt" or (not layout and (quilt_settings or tag == "quilt")):
        return _read_quilt(data, quilt_settings, read_options)
    if tagged:
        layout, grid = layout or tagged[0], grid or tagged[1]
    elif has_lenslet_name(path):
        layout = layout or "lenslet"
    if layout not in (None, *LAYOUTS):
        raise LFError(f"--layout must be mosaic, lenslet or quilt for an image, got {layout}")
    if not grid and layout != "lenslet":
        raise LFError(
            "expected a light field, got a single image. Pass the directory of views or, if this "
            "image holds all views, set --grid ROWSxCOLUMNS and --layout mosaic, lenslet or quilt"
        )
    # The fourth channel of Lytro's and LFToolbox's lenslet images is a confidence weight.
    stored = images.decode_image(data, keep_alpha=bool(tagged) or not has_lenslet_name(path))
    if not (grid and layout):
        image = normalize_samples(split_alpha(stored)[0][None, None])[0, 0]
        grid = grid or _infer_lenslet_grid(image)
        if not layout and _is_interleaved(image, grid):
            raise LFError("the image appears to be a lenslet image; set --layout lenslet or mosaic")
    layout = layout or "mosaic"
    return DecodedLightField.from_stored(split_image(stored, grid, layout), f"{layout} image")


def read_image_file(path: Path, read_options: ReadOptions) -> DecodedLightField:
    """Read a mosaic, a lenslet image, a quilt, or an image whose pages are the views."""
    data = path.read_bytes()
    header = images.parse_image_header(io.BytesIO(data))
    if header.page_count > 1:
        decoded = _read_pages(data, header, read_options)
    else:
        decoded = _read_single_page(path, data, header.tag, read_options)
    return replace(decoded, color_profile=header.color_profile)


def _write_image(
    path: Path, lf: np.ndarray, color_profile: ColorProfile | None, layout: str
) -> None:
    """Write `lf` as one image, tagged with `layout` and the grid so that it reads back unaided."""
    image = rearrange(lf, f"u v h w c -> {LAYOUTS[layout]}")
    tag = f"{layout} {lf.shape[0]}x{lf.shape[1]}"
    path.write_bytes(images.encode_image(image, path.suffix, tag, color_profile))


write_mosaic = partial(_write_image, layout="mosaic")
write_lenslet = partial(_write_image, layout="lenslet")


def write_center_view(path: Path, lf: np.ndarray, color_profile: ColorProfile | None) -> None:
    """Write the central view of `lf`, (U, V, H, W, C), as an image."""
    view = lf[lf.shape[0] // 2, lf.shape[1] // 2]
    path.write_bytes(images.encode_image(view, path.suffix, "centre", color_profile))
