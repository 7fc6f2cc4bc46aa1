"""`lfsr inspect`: print the properties of light fields and list their defective views."""

from pathlib import Path

import cv2
import numpy as np
from einops import rearrange

from lfsr_plugin.data.store import is_store, open_store
from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.discovery import find_scenes
from lfsr_plugin.formats.images import encode_image
from lfsr_plugin.formats.registry import IMAGE_SUFFIXES
from lfsr_plugin.geometry.alignment import Alignment, estimate_alignment, find_duplicate_views
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.grid import View
from lfsr_plugin.utils.filesystem import InputPaths, validate_output_file, write_output_file

_BIT_DEPTHS = {"uint8": "8 bits", "uint16": "16 bits", "float32": "more than 8 bits"}
_PARALLAX_DESCRIPTIONS = {
    "same": "same signs, as networks expect",
    "opposite": "opposite signs; this is corrected before a network runs",
    "unclear": "too little parallax or texture to determine the signs",
    "swapped": "view rows shift the image horizontally; this is corrected before a network runs",
}
_MIN_DISPARITY = 0.05  # Pixels per view; below it, the signs of the parallax are unclear.
_MIN_LISTED_POSITION_ERROR = 0.1  # Baselines.
_MAX_LISTED_VIEWS = 12
_OVERVIEW_WIDTH = 1000
_BORDER_WIDTH = 4


def _classify_parallax(alignment: Alignment) -> str:
    """Return the key of `_PARALLAX_DESCRIPTIONS` for `alignment`."""
    if "swapped" in alignment.order_name:
        return "swapped"
    if "opposite" in alignment.order_name:
        return "opposite"
    max_disparity = np.abs(alignment.rig.disparity_range or 0).max()
    is_grid = min(alignment.stored_grid) > 1 and alignment.rig.baselines.min() > 0
    return "same" if is_grid and max_disparity > _MIN_DISPARITY else "unclear"


def _describe_calibration(alignment: Alignment) -> dict[str, str]:
    """Return the lines that describe the rig as a whole."""
    rig, gains = alignment.rig, alignment.gains[~alignment.is_blank]
    disparity = baselines = offsets = "unknown"
    if not alignment.fits_rig:
        disparity = "unknown: the views do not fit a rig of parallel cameras"
    elif rig.disparity_range:
        disparity = "{:+.2f} to {:+.2f} pixels per view".format(*rig.disparity_range)
        baselines = "{:.2f} between rows, {:.2f} between columns".format(*rig.baselines)
        baselines = "equal" if (rig.baselines == 1).all() else baselines
        max_offsets = np.abs(rig.displacements).max((0, 1))
        offsets = "up to {:.2f} pixels vertically, {:.2f} horizontally".format(*max_offsets)
        offsets = offsets if max_offsets.any() else "none"
    return {
        "disparity": disparity,
        "parallax": _PARALLAX_DESCRIPTIONS[_classify_parallax(alignment)],
        "order": alignment.order_name,
        "baselines": baselines,
        "offsets": offsets,
        "gains": "equal" if (gains == 1).all() else f"{gains.min():.2f} to {gains.max():.2f}",
    }


def describe_light_field(decoded: DecodedLightField) -> dict[str, str]:
    """Return the label and text of each line that `lfsr inspect` prints for a scene."""
    lf, names = decoded.samples, decoded.view_names
    rows, columns, height, width, channels = lf.shape

    def format_views(views: list[View], separator: str = ", ") -> str:
        labels = [names[u * columns + v] if names else f"({u}, {v})" for u, v in views]
        omitted_count = len(labels) - _MAX_LISTED_VIEWS
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        return separator.join(labels[:_MAX_LISTED_VIEWS]) + suffix or "none"

    alignment = estimate_alignment(lf)
    duplicates = [format_views(group, " = ") for group in find_duplicate_views(lf)]
    is_off_grid = np.abs(alignment.rig.position_errors).max(2) > _MIN_LISTED_POSITION_ERROR
    return {
        "format": decoded.format,
        "grid": f"{rows}x{columns} views",
        "size": f"{width} wide, {height} high, {'RGB' if channels == 3 else 'one channel'}",
        "bit depth": _BIT_DEPTHS[lf.dtype.name],
        **_describe_calibration(alignment),
        "dark": format_views(alignment.dark_views),
        "duplicated": "; ".join(duplicates[:_MAX_LISTED_VIEWS]) or "none",
        "misaligned": format_views(alignment.misaligned_views),
        "off-grid": format_views(alignment.list_stored_views(is_off_grid)),
        "unfit": format_views(alignment.list_stored_views(alignment.is_unfit)),
    }


def _pad_white(images: np.ndarray, bottom: int, right: int) -> np.ndarray:
    padding = [(0, 0)] * (images.ndim - 3) + [(0, bottom), (0, right), (0, 0)]
    return np.pad(images, padding, constant_values=255)


def _resize_panel(panel: np.ndarray) -> np.ndarray:
    height = min(2 * _OVERVIEW_WIDTH, -(-len(panel) * _OVERVIEW_WIDTH // panel.shape[1]))
    return np.atleast_3d(cv2.resize(panel, (_OVERVIEW_WIDTH, height), interpolation=cv2.INTER_AREA))


def render_overview(lf: np.ndarray) -> np.ndarray:
    """Render the mosaic of all views above the central view and its two epipolar-plane images.

    Args:
        lf: Light field of shape (U, V, H, W, C).

    Returns:
        A uint8 image of shape (height, 1000, C).
    """
    lf = convert_dtype(lf, np.uint8)
    u, v, y, x = (size // 2 for size in lf.shape[:4])
    epi_scale = max(2, 60 // max(lf.shape[:2]))
    vertical_epi = rearrange(lf[:, v, :, x], "u h c -> h u c").repeat(epi_scale, 1)
    horizontal_epi = lf[u, :, y].repeat(epi_scale, 0)
    top = np.hstack([_pad_white(i, _BORDER_WIDTH, _BORDER_WIDTH) for i in (lf[u, v], vertical_epi)])
    bottom = _pad_white(horizontal_epi, _BORDER_WIDTH, top.shape[1] - horizontal_epi.shape[1])
    gap = lf.shape[2] // 40 + 1
    mosaic = rearrange(_pad_white(lf, gap, gap), "u v h w c -> (u h) (v w) c")
    return np.vstack([_resize_panel(mosaic), _resize_panel(np.vstack([top, bottom]))])


def _print_store(path: Path) -> None:
    scenes = open_store(path)
    set_count = len({scene.set_name for scene in scenes})
    print(f"{path}: a store of {len(scenes)} scenes in {set_count} sets")
    for scene in scenes:
        rows, columns, height, width, channels = scene.shape
        size = f"{rows}x{columns} views of {width}x{height}x{channels}, {scene.bits} bits"
        signs = ", opposite parallax signs" if scene.has_opposite_parallax else ""
        print(f"  {scene.set_name}/{scene.name}: {size}{signs}")


def inspect_path(
    path: Path, read_options: ReadOptions, overview_path: Path | None, overwrite: bool
) -> list[str]:
    """Print a description of each scene at `path`.

    Args:
        path: A scene, a directory of scenes or a store.
        read_options: How to decode the scenes.
        overview_path: The image file for `render_overview`, if any. Requires exactly one scene.
        overwrite: Whether to replace an existing file at `overview_path`.

    Returns:
        The error message of each scene that could not be read.
    """
    scenes = [] if is_store(path) else find_scenes(path, read_options, overview_path)
    if overview_path:
        if len(scenes) != 1:
            raise LFError(f"--save requires exactly 1 scene file, got {len(scenes)} at {path}")
        if overview_path.suffix.lower() not in IMAGE_SUFFIXES:
            raise LFError(f"--save must name an image such as overview.png, got {overview_path}")
        inputs = InputPaths(scenes[0].iter_paths())
        validate_output_file(overview_path, overwrite, inputs)
    if not scenes:
        _print_store(path)
    errors = []
    for scene in scenes:
        try:
            decoded = scene.read()
        except LFError as error:
            errors.append(str(error))
            continue
        print(scene.path if scene.is_root else scene.relative_path)
        for label, text in describe_light_field(decoded).items():
            print(f"  {label:<11}{text}")
        if overview_path:
            overview = render_overview(decoded.samples)
            data = encode_image(overview, overview_path.suffix, "overview", decoded.color_profile)
            with write_output_file(overview_path, overwrite, inputs) as temporary_path:
                temporary_path.write_bytes(data)
    return errors
