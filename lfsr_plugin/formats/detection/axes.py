"""Inferring the axis order of a stored array.

An order has one letter per axis: u and v for the view row and column, n for all views on one axis,
h and w for the pixel row and column, and c for the channel.
"""

import math

import cv2
import numpy as np
from einops import rearrange

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.detection import grid as grid_detection
from lfsr_plugin.lightfield import validation
from lfsr_plugin.lightfield.alpha import split_alpha
from lfsr_plugin.lightfield.grid import Grid

_ORDERS_BY_NDIM = {
    5: "uvhwc cuvhw uvchw hwuvc hwcuv cwhvu chwuv huwvc uhvwc chuwv cuhvw",
    4: "uvhw hwuv huwv uhvw nhwc nchw cnhw hwcn hwnc",
    3: "nhw hwn",
}
_DEFAULT_ORDERS = ("uvhwc", "uvhw")


def _get_axis_sizes(shape: tuple[int, ...], order: str) -> dict[str, int]:
    """Return the sizes of u, v, h, w and c. An n axis counts as one row until its grid is known."""
    return {"c": 1, "u": 1} | dict(zip(order.replace("n", "v"), shape, strict=True))


def _is_valid_order(shape: tuple[int, ...], order: str, grid: Grid | None) -> bool:
    sizes = _get_axis_sizes(shape, order)
    if grid and "n" in order:
        grid = 1, math.prod(grid)
    return 0 not in shape and sizes["c"] <= 4 and grid in (None, (sizes["u"], sizes["v"]))


def _is_plausible_order(shape: tuple[int, ...], order: str) -> bool:
    """Return whether `order` gives a small grid of views that are larger than the grid."""
    sizes = _get_axis_sizes(shape, order)
    grid_size = math.sqrt(sizes["v"]) if "n" in order else max(sizes["u"], sizes["v"])
    is_single_image = order == "hwn" and sizes["v"] <= 4  # The last axis holds its channels.
    if sizes["c"] == 2 or is_single_image:
        return False
    view_size = min(sizes["h"], sizes["w"])
    return 1 < grid_size <= grid_detection.MAX_INFERRED_GRID_SIZE and view_size > max(grid_size, 4)


def find_axis_orders(shape: tuple[int, ...], read_options: ReadOptions) -> list[str]:
    """Return the axis orders that are consistent with `shape` and `read_options`.

    Raises:
        LFError: If there are none, or `shape` exceeds the size limit.
    """
    validation.validate_sample_count(shape)
    grid, layout = read_options.grid, read_options.layout
    orders = _ORDERS_BY_NDIM.get(len(shape), "").split()
    if layout:
        orders, letters = [layout], "".join(sorted(layout)).removeprefix("c")
        if letters not in ("huvw", "hnw") or len(layout) != len(shape):
            raise LFError(
                f"--layout {layout} does not describe an array of shape {shape}; expected one "
                "letter per axis, such as uvhwc (n stands for all views in row-major order)"
            )
    orders = [order for order in orders if _is_valid_order(shape, order, grid)]
    if not layout:
        # Very small views and very large grids are accepted only in the default order.
        max_grid_size = max(grid_detection.MAX_INFERRED_GRID_SIZE, min(shape[2:4], default=0))
        allows_default = grid or max(shape[:2], default=0) <= max_grid_size
        defaults = [order for order in orders if order in _DEFAULT_ORDERS and allows_default]
        orders = [order for order in orders if _is_plausible_order(shape, order)] or defaults
        view_sizes = {order: min(shape[order.index(axis)] for axis in "hw") for order in orders}
        orders = [order for order in orders if 2 * view_sizes[order] > max(view_sizes.values())]
        if "uvhwc" in defaults and "uvhwc" not in orders:  # Only the pixels can rule it out.
            orders.insert(0, "uvhwc")
    if not orders:
        raise LFError(
            f"an array of shape {shape} is not a light field, (U, V, H, W, C)"
            + (f", of {grid[0]}x{grid[1]} views" if grid else "")
            + "; set its axis order with --layout, or its grid with --grid"
        )
    return orders


def _to_uvhwc(values: np.ndarray, order: str) -> np.ndarray:
    axes = order.replace("n", "v")
    output_axes = " ".join(axis if axis in axes else "1" for axis in "uvhwc")
    return rearrange(values, f"{' '.join(axes)} -> {output_axes}")


def _detect_grid_row_length(views: np.ndarray) -> int | None:
    """Return the row length if `views`, (N, H, W, C), form at least two complete rows."""
    length = grid_detection.detect_row_length(views)
    return length if length and length < len(views) and len(views) % length == 0 else None


def _has_grid_parallax(lf: np.ndarray, order: str) -> bool:
    """Return whether `lf` has parallax along two view axes and none between its channels.

    One axis is not sufficient: epipolar slices also shift like views along a linear rail.
    """
    row, column = lf[len(lf) // 2], lf[:, lf.shape[1] // 2]
    channels = np.moveaxis(row[len(row) // 2], 2, 0)[..., None]
    if not grid_detection.has_spatial_correlation(channels[0]):
        return False
    if len(channels) > 1 and grid_detection.detect_parallax_direction(channels):
        return False
    if "n" in order:
        return bool(_detect_grid_row_length(row))
    return all(grid_detection.detect_row_length(line) == len(line) for line in (row, column))


def _filter_by_convention(candidates: dict[str, np.ndarray]) -> list[str]:
    """Without parallax, assume that an n axis has a square length, shorter than h and w."""
    counts = {order: lf.shape[1] for order, lf in candidates.items() if "n" in order}
    squares = [order for order, count in counts.items() if math.isqrt(count) ** 2 == count]
    if len(counts) == len(candidates):
        return [o for o in squares if counts[o] < min(candidates[o].shape[2:4])] or squares
    if any(grid_detection.has_spatial_correlation(lf[0, 0]) for lf in candidates.values()):
        return list(candidates)
    return [order for order in candidates if order not in counts or order in squares]


def _has_no_better_order(candidates: dict[str, np.ndarray], order: str) -> bool:
    """Return whether `order` gives views that look like photographs, or no order does."""
    is_photograph = {
        name: grid_detection.has_spatial_correlation(lf[len(lf) // 2, lf.shape[1] // 2])
        for name, lf in candidates.items()
    }
    return is_photograph[order] or not any(is_photograph.values())


def _select_order(values: np.ndarray, orders: list[str]) -> str:
    candidates = {order: split_alpha(_to_uvhwc(values, order))[0] for order in orders}
    matches = [order for order in orders if _has_grid_parallax(candidates[order], order)]
    if "uvhwc" in orders and not matches and _has_no_better_order(candidates, "uvhwc"):
        return "uvhwc"
    matches = matches or _filter_by_convention(candidates)
    # Orders that differ only in the position of a singleton axis give the same views.
    if len({(candidates[o].size, candidates[o].squeeze().strides) for o in matches}) != 1:
        raise LFError(
            f"an array of shape {values.shape} could be {' or '.join(matches or orders)} (u, v: "
            "view row and column; n: all views); select one with --layout"
        )
    return next((order for order in matches if "n" in order), matches[0])


def _to_row_major(lf: np.ndarray) -> np.ndarray:
    """Copy a column-major (MATLAB) array to row-major order; return any other array unchanged.

    Its view axes are innermost, and separating the views first is much faster than a direct copy.
    """
    if not lf.flags.f_contiguous or lf.size >= 2**31:  # OpenCV uses 32-bit sizes.
        return lf
    rows, columns, height, width, channels = lf.shape
    views = cv2.transpose(lf.T.reshape(-1, rows * columns))
    views = views.reshape(columns, rows, channels, width, height)
    result = np.empty(lf.shape, lf.dtype)
    for u, v in np.ndindex(rows, columns):
        result[u, v] = np.atleast_3d(cv2.merge([cv2.transpose(plane) for plane in views[v, u]]))
    return result


def arrange_axes(
    values: np.ndarray,
    read_options: ReadOptions,
    format_name: str,
    preferred_order: str = "",
    has_weight_channel: bool = False,
) -> DecodedLightField:
    """Convert a stored array to a light field, inferring its axes from its shape or its pixels.

    Args:
        values: An array with 3 to 5 axes.
        read_options: Its `layout` and `grid` override the inference.
        format_name: The file format, for display.
        preferred_order: The format's conventional order, which is used if the shape allows it.
        has_weight_channel: Whether a channel after the colors is a weight to drop, not alpha.
    """
    orders = find_axis_orders(values.shape, read_options)
    if values.dtype.kind not in "fiu":
        raise LFError(f"samples must be real numbers, got {values.dtype}")
    if preferred_order in orders:
        orders = [preferred_order]
    order = orders[0] if len(orders) == 1 else _select_order(values, orders)
    lf = _to_uvhwc(values, order)
    if "n" in order:
        indices = grid_detection.infer_view_indices(lf[0], read_options.grid)
        is_row_major = (indices.ravel() == np.arange(indices.size)).all()
        lf = lf.reshape(*indices.shape, *lf.shape[2:]) if is_row_major else lf[0, indices]
    elif 1 in lf.shape[:2] and not (read_options.layout or read_options.grid):
        # The singleton may be a batch axis, with a complete grid on the other axis.
        views = lf.reshape(-1, *lf.shape[2:])
        if row_length := _detect_grid_row_length(views):
            lf = views[grid_detection.detect_scan_order(views, row_length)]
    validation.validate_shape(lf.shape)
    lf = split_alpha(lf)[0] if has_weight_channel else lf
    decoded = DecodedLightField.from_stored(lf, f"{format_name} ({order})")
    decoded.samples = _to_row_major(decoded.samples)
    return decoded
