"""Writing disparity maps as arrays or color images, and reading a scene's ground-truth map."""

from pathlib import Path

import cv2
import numpy as np

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import images, pfm
from lfsr_plugin.lightfield.color import to_luma

_COLORMAP = "turbo"
_MIN_COLORBAR_HEIGHT = 256  # Pixels; the labels do not fit in less.
_GT_FILE_NAME = "gt_disp_lowres.pfm"  # As in the 4D Light Field Benchmark.


def colorize_disparity(disparity: np.ndarray, near_sign: int = 0) -> np.ndarray:
    """Render a disparity map at its own resolution, with near in red and a colorbar on the right.

    Args:
        disparity: (H, W), in pixels per view.
        near_sign: 1 if higher disparity is nearer, -1 if lower is, and 0 if that is unknown.

    Returns:
        An RGB uint8 image whose top-left (H, W) pixels are the map.
    """
    import matplotlib  # Slow to import.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

    low, high = np.percentile(disparity, [0.5, 99.5])
    colormap = matplotlib.colormaps[_COLORMAP]
    mappable = ScalarMappable(
        Normalize(low - 0.02, high + 0.02), colormap if near_sign > 0 else colormap.reversed()
    )
    height = max(len(disparity), _MIN_COLORBAR_HEIGHT)
    figure = Figure((1.1, 4), dpi=height / 4)
    axes = figure.add_axes((0.1, 0.08, 0.16, 0.84))
    figure.colorbar(mappable, cax=axes, label="disparity, pixels per view")
    if near_sign:
        for label, y in zip(("far", "near")[::near_sign], (0.025, 0.945), strict=True):
            figure.text(0.1, y, label)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    panels = mappable.to_rgba(disparity, bytes=True), np.asarray(canvas.buffer_rgba())[:height]
    rgba = [np.pad(p, ((0, height - len(p)), (0, 0), (0, 0)), constant_values=255) for p in panels]
    return np.ascontiguousarray(np.hstack(rgba)[..., :3])


def write_disparity(path: Path, disparity: np.ndarray, near_sign: int = 0) -> None:
    """Write an (H, W) map: as float32 to `.pfm` or `.npy`, else with `colorize_disparity`."""
    match path.suffix.lower():
        case ".pfm":
            pfm.write_pfm(path, disparity)
        case ".npy":
            with path.open("wb") as file:  # Given a path, NumPy would append .npy to .NPY.
                np.save(file, np.ascontiguousarray(disparity, "<f4"))
        case suffix:
            image = colorize_disparity(disparity, near_sign)
            path.write_bytes(images.encode_image(image, suffix, "disparity"))


def _measure_warp_error(lf: np.ndarray, disparity: np.ndarray) -> float:
    """Warp the view above the central one (in a single row, left of it) and return the L1 error."""
    u, v = lf.shape[0] // 2, lf.shape[1] // 2
    du, dv = (-1, 0) if u else (0, -1)
    y, x = np.indices(disparity.shape, np.float32)
    source_coordinates = x + dv * disparity, y + du * disparity
    warped = cv2.remap(to_luma(lf[u + du, v + dv]), *source_coordinates, cv2.INTER_LINEAR)
    return float(np.abs(warped - to_luma(lf[u, v])[..., 0]).mean())


def read_gt_disparity(directory: Path, lf: np.ndarray) -> np.ndarray | None:
    """Read the ground-truth disparity of a scene's central view.

    Args:
        directory: The scene's directory.
        lf: Its views, (U, V, H, W, C), which determine the size and the sign of the result.

    Returns:
        The (H, W) map, or None if the directory has none.
    """
    path, view_size = directory / _GT_FILE_NAME, lf.shape[2:4]
    if not path.is_file():
        return None
    try:
        disparity = images.decode_image(path.read_bytes())[..., 0]
    except LFError as error:
        raise LFError(f"{path}: {error}") from error
    # The evaluation protocol crops up to three rows and columns from the views.
    if not all(0 <= difference < 4 for difference in np.subtract(disparity.shape, view_size)):
        raise LFError(f"{path} is {disparity.shape}, but the views beside it are {view_size}")
    if not np.isfinite(disparity).all():
        raise LFError(f"{path} has values that are NaN or infinite")
    disparity = disparity[: view_size[0], : view_size[1]]
    # The sign depends on the direction in which the views are numbered, which is not recorded.
    return min(disparity, -disparity, key=lambda candidate: _measure_warp_error(lf, candidate))
