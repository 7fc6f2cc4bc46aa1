"""The camera of each view, and shifting of single views onto the reference view."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.errors import LFError
from lfsr_plugin.geometry.alignment import Alignment, estimate_alignment, find_nearest_view
from lfsr_plugin.lightfield.grid import View
from lfsr_plugin.lightfield.resize import evaluate_cubic_kernel, sum_weighted
from lfsr_plugin.lightfield.shear import SHEAR_KERNEL_COEFFICIENT

_PADDING = 2  # The radius of the cubic kernel.


@dataclass(frozen=True)
class Camera:
    """The calibration of one view, relative to the reference view.

    Attributes:
        view: Index in the stored grid.
        offset: (y, x) position, in units of the larger of the row and column baselines.
        displacement: (dy, dx) shift of the entire image, in pixels.
        gain: Positive float32 gain of each channel, of shape (C,) or (1,).
        steps: Integer (du, dv) in the corrected grid; equal to `offset` on a regular rig.
        index: Index in the corrected grid.
    """

    view: View
    offset: tuple[float, float]
    displacement: tuple[float, float] = (0, 0)
    gain: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32), compare=False)
    steps: tuple[int, int] = (0, 0)
    index: View = (0, 0)

    def get_shift(self, disparity: float) -> tuple[float, float]:
        """Return the (dy, dx) of a point at `disparity` from its position in the reference view."""
        (du, dv), (dy, dx) = self.offset, self.displacement
        return disparity * du + dy, disparity * dv + dx


def make_camera(alignment: Alignment, index: View, reference: View) -> Camera:
    """Return the camera at `index` of the corrected grid, relative to the one at `reference`."""
    rig = alignment.rig
    y, x = (rig.positions[index] - rig.positions[reference]).tolist()
    dy, dx = (rig.displacements[index] - rig.displacements[reference]).tolist()
    gain = np.where(alignment.is_blank[index], 1, alignment.gains[index]).astype(np.float32)
    steps = index[0] - reference[0], index[1] - reference[1]
    return Camera(alignment.get_stored_view(*index), (y, x), (dy, dx), gain, steps, index)


def make_cameras(alignment: Alignment, require_fit: bool = True) -> list[Camera]:
    """Return the cameras of a calibration.

    Args:
        alignment: The result of `estimate_alignment`.
        require_fit: Whether to omit the views that the rig does not explain.

    Returns:
        The reference camera, then the others by increasing distance, without blank views. The
        reference is the central view of the stored grid, or its nearest neighbor if it is omitted.

    Raises:
        LFError: If `require_fit` is true and the rig does not explain most views.
    """
    is_used = ~alignment.is_blank
    if require_fit:
        if not alignment.fits_rig:
            raise LFError(
                f"the views do not fit a rig of parallel cameras: {alignment.is_unfit.sum()} of "
                f"{is_used.size} are rotated, scaled or unrelated, as in hand-held photos; "
                "rectify the views first"
            )
        is_used &= ~alignment.is_unfit
    reference = find_nearest_view(is_used, alignment.central_view)
    cameras = [make_camera(alignment, (u, v), reference) for u, v in np.argwhere(is_used).tolist()]
    return sorted(cameras, key=lambda camera: math.hypot(*camera.steps))


def estimate_cameras(lf: np.ndarray, require_fit: bool = True) -> list[Camera]:
    """Calibrate `lf`, (U, V, H, W, C), and return the result of `make_cameras`."""
    return make_cameras(estimate_alignment(lf), require_fit)


def get_overlap(size: tuple[int, ...], shift: tuple[float, float]) -> tuple[slice, slice] | None:
    """Return the box of the pixels p with p + `shift` inside a view of `size`; None if empty."""
    rows, columns = (
        slice(max(0, math.ceil(-offset - 0.5)), min(length, math.ceil(length - 0.5 - offset)))
        for length, offset in zip(size, shift, strict=True)
    )
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def pad_view(view: Tensor) -> Tensor:
    """Add the replicated border that `shift_view` requires to a (C, H, W) tensor."""
    return F.pad(view, (_PADDING,) * 4, mode="replicate")


def shift_view(view: Tensor, shift: tuple[float, float], box: tuple[slice, slice]) -> Tensor:
    """Compute one view of `shear_views` with slices, which is much faster than a gather.

    Args:
        view: Result of `pad_view`, of shape (..., H + 4, W + 4).
        shift: The (dy, dx) at which each pixel is sampled.
        box: Result of `get_overlap` for `shift`.

    Returns:
        The pixels of the shifted view within `box`.
    """
    for dim, offset, span in zip((-2, -1), shift, box, strict=True):
        integer_offset, length = math.floor(offset), span.stop - span.start
        start = span.start + integer_offset + _PADDING
        if offset == integer_offset:
            view = view.narrow(dim, start, length)
            continue
        distances = offset - integer_offset - np.arange(-1, 3)
        weights = evaluate_cubic_kernel(distances, SHEAR_KERNEL_COEFFICIENT).tolist()
        view = sum_weighted([view.narrow(dim, start + i, length) for i in range(-1, 3)], weights)
    return view
