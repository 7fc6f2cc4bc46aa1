"""Fractional positions in a grid of views, and the cameras at those positions."""

import math
from fractions import Fraction
from itertools import product

import numpy as np

from lfsr_plugin.errors import LFError
from lfsr_plugin.geometry.alignment import Alignment
from lfsr_plugin.geometry.cameras import Camera, make_camera
from lfsr_plugin.lightfield.grid import Grid, View
from lfsr_plugin.lightfield.validation import validate_shape

Position = tuple[Fraction, Fraction]
"""A (u, v) in units of input views. It is exact, so that input views are recognized."""


def validate_output_grid(input_grid: tuple[int, ...], grid: Grid) -> None:
    """Raise `LFError` unless `grid` can be interpolated from the views of `input_grid`."""
    rows, columns = input_grid[:2]
    actual = f"got {grid[0]}x{grid[1]}"
    if rows * columns < 2:
        raise LFError("view synthesis requires at least 2 input views, got 1")
    if grid[0] < rows or grid[1] < columns:
        raise LFError(f"grid must be at least the input's {rows}x{columns} views, {actual}")
    if (rows == 1 < grid[0]) or (columns == 1 < grid[1]):
        axis, example = ("row", f"1x{grid[1]}") if rows == 1 else ("column", f"{grid[0]}x1")
        raise LFError(f"grid must have 1 {axis}, as the input does, such as {example}, {actual}")
    validate_shape(grid)


def list_positions(input_grid: tuple[int, ...], grid: Grid) -> dict[View, Position]:
    """Return the position of each view of `grid`, which has the corners of `input_grid`."""
    validate_output_grid(input_grid, grid)
    u_step, v_step = (Fraction(input_grid[i] - 1, max(grid[i] - 1, 1)) for i in (0, 1))
    return {(u, v): (u * u_step, v * v_step) for u in range(grid[0]) for v in range(grid[1])}


def compute_bilinear_weights(position: Position) -> dict[View, float]:
    """Return the nonzero weights of the one, two or four grid points around `position`."""
    rows, columns = (
        {index: float(1 - abs(x - index)) for index in (math.floor(x), math.ceil(x))}
        for x in position
    )
    return {(u, v): rows[u] * columns[v] for u in rows for v in columns}


def _orient_grid(array: np.ndarray, is_transposed: bool, turn_count: int) -> np.ndarray:
    return np.rot90(array.swapaxes(0, 1) if is_transposed else array, turn_count)


class CameraGrid:
    """The calibrated cameras on a grid that has the shape and orientation of the stored one.

    Mirrored or swapped axes stay as they are stored. Other orders, such as snake order, have no
    counterpart on a finer grid, and become row-major.

    Args:
        alignment: The calibration of a light field.
        cameras: The cameras of its usable views, from `make_cameras`.

    Attributes:
        views: The stored index of the view at each grid point.
        cameras: The camera at each grid point whose view is usable.
    """

    def __init__(self, alignment: Alignment, cameras: list[Camera]) -> None:
        grid, order = alignment.stored_grid, alignment.order
        match_counts = {
            orientation: (layout.ravel() == np.arange(layout.size)).sum()
            for orientation in product((False, True), range(4))
            if (layout := _orient_grid(order, *orientation)).shape == grid
        }
        self._orientation = max(match_counts, key=match_counts.__getitem__)
        layout = self.to_stored_orientation(order)
        self.views = {(u, v): divmod(int(layout[u, v]), grid[1]) for u, v in np.ndindex(*grid)}
        by_view = {camera.view: camera for camera in cameras}
        self.cameras = {uv: by_view[view] for uv, view in self.views.items() if view in by_view}
        all_cameras = (
            make_camera(alignment, uv, cameras[0].index) for uv in np.ndindex(order.shape)
        )
        self._all_cameras = {camera.view: camera for camera in all_cameras}

    def to_stored_orientation(self, array: np.ndarray) -> np.ndarray:
        """Flip and swap the first two axes of `array` from the corrected grid's to this one's."""
        return _orient_grid(array, *self._orientation)

    def interpolate_camera(self, position: Position) -> Camera:
        """Return a camera whose offset, displacement and gain are interpolated bilinearly."""
        weights = compute_bilinear_weights(position)
        cameras = [self._all_cameras[self.views[point]] for point in weights]
        offset, displacement, gain = (
            np.asarray(
                sum(
                    weight * np.asarray(getattr(camera, name))
                    for weight, camera in zip(weights.values(), cameras, strict=True)
                )
            )
            for name in ("offset", "displacement", "gain")
        )
        return Camera(cameras[0].view, tuple(offset), tuple(displacement), gain.astype(np.float32))

    def list_nearest_cameras(self, position: tuple[float, float], count: int) -> list[View]:
        """Return the `count` grid points with a camera that are closest to `position`."""
        return sorted(self.cameras, key=lambda point: math.dist(point, position))[:count]
