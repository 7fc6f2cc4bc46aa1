"""The public functions `disparity` and `refocus`, which validate their arguments."""

import math

import cv2
import numpy as np
import torch

from lfsr_plugin.errors import LFError
from lfsr_plugin.geometry.alignment import estimate_alignment
from lfsr_plugin.geometry.cameras import estimate_cameras, make_camera, make_cameras
from lfsr_plugin.geometry.depth_order import estimate_near_sign, order_row_cameras
from lfsr_plugin.geometry.disparity import estimate_disparity
from lfsr_plugin.geometry.refocus import Refocuser
from lfsr_plugin.geometry.reprojection import project_disparity
from lfsr_plugin.lightfield.grid import View
from lfsr_plugin.lightfield.validation import validate_light_field
from lfsr_plugin.utils.allocator import reserve_heap
from lfsr_plugin.utils.device import select_device

DeviceLike = str | torch.device | None
_CONTEXT_RADIUS = 192  # Pixels around a single pixel that are used to estimate its disparity.


def _translate_image(image: np.ndarray, shift: tuple[float, float]) -> np.ndarray:
    """Move `image`, (H, W, C), by (dy, dx) pixels, replicating its border."""
    height, width = image.shape[:2]
    dy, dx = np.clip(shift, (-height, -width), (height, width))
    matrix = np.array([[1, 0, dx], [0, 1, dy]])
    moved = cv2.warpAffine(
        image, matrix, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
    )
    return moved.reshape(image.shape).clip(image.min(), image.max())


class DisparityEstimator:
    """Estimates disparity and refocuses, with the rig of `lf` calibrated only once.

    Results are for the position of the central view, even if that view is blank.

    Args:
        lf: Light field of shape (U, V, H, W, C), with at least two views that are not blank.
        device: The device of the computation. Defaults to a GPU if one is available.
        is_left_to_right: Whether the columns of `lf` are known to run from left camera to right.
        require_fit: Whether to raise `LFError` if the views do not fit a rig of parallel cameras.
    """

    def __init__(
        self,
        lf: np.ndarray,
        device: DeviceLike = None,
        is_left_to_right: bool = False,
        require_fit: bool = True,
    ) -> None:
        self.lf, self.device = validate_light_field(lf), select_device(device)
        self.is_left_to_right = is_left_to_right
        self.alignment = estimate_alignment(self.lf)
        self.cameras = make_cameras(self.alignment, require_fit)
        if len(self.cameras) < 2:
            raise LFError(f"lf must have at least 2 non-blank views, got {len(self.cameras)}")
        central_view, reference = self.alignment.central_view, self.cameras[0].index
        self._central_camera = make_camera(self.alignment, central_view, reference)
        self._refocuser = Refocuser(self.lf, self.cameras, self.device, is_left_to_right)

    def estimate_disparity(self, y: slice = slice(None), x: slice = slice(None)) -> np.ndarray:
        """Return the disparity map of the crop `[y, x]` of the central view."""
        lf = self.lf[:, :, y, x]
        corner_range, sign = self.alignment.rig.disparity_range, 0
        if self.is_left_to_right:
            sign = estimate_near_sign(lf, self.cameras, None, self.device, is_left_to_right=True)
        with reserve_heap():
            disparity = estimate_disparity(lf, self.cameras, self.device, corner_range, sign)
        if self._central_camera == self.cameras[0]:
            return disparity.cpu().numpy()
        sign = estimate_near_sign(lf, self.cameras, disparity, self.device, self.is_left_to_right)
        return project_disparity(disparity, self._central_camera, sign or -1).cpu().numpy()

    def estimate_pixel_disparity(self, x: int, y: int) -> float:
        """Return the disparity at pixel (`x`, `y`) of the central view."""
        height, width = self.lf.shape[2:4]
        if not (0 <= x < width and 0 <= y < height):
            raise LFError(
                f"pixel ({x}, {y}) is outside the image: X must be from 0 to {width - 1}, "
                f"and Y from 0 to {height - 1}"
            )
        rows, columns = (slice(max(0, i - _CONTEXT_RADIUS), i + _CONTEXT_RADIUS) for i in (y, x))
        return float(self.estimate_disparity(rows, columns)[y - rows.start, x - columns.start])

    def estimate_near_sign(self, disparity: np.ndarray) -> int:
        """Return +1 if higher values of the (H, W) map are nearer, -1 if lower, 0 if unknown."""
        is_reference_map = self._central_camera == self.cameras[0]
        tensor = torch.from_numpy(disparity).to(self.device) if is_reference_map else None
        return estimate_near_sign(self.lf, self.cameras, tensor, self.device, self.is_left_to_right)

    def refocus(self, disparity: float, aperture: float | None = None) -> np.ndarray:
        """Return the (H, W, C) image focused at `disparity`; see the function `refocus`."""
        if np.ndim(disparity) or not math.isfinite(disparity):
            actual = f"shape {np.shape(disparity)}" if np.ndim(disparity) else disparity
            raise LFError(f"disparity must be a finite scalar in pixels per view, got {actual}")
        if aperture is not None and not aperture >= 0:
            raise LFError(f"aperture must be a radius of at least 0 views, got {aperture}")
        radius = math.inf if aperture is None else aperture
        image = self._refocuser.render_image(float(disparity), radius)
        if self._central_camera == self.cameras[0]:
            return image
        return _translate_image(image, self._central_camera.get_shift(float(disparity)))


def order_row_views(lf: np.ndarray, is_left_to_right: bool = False) -> list[View]:
    """Return the stored (u, v) of the views level with the central one, from left camera to right.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        is_left_to_right: Whether its columns are known to run from left camera to right.
    """
    cameras, near_sign = estimate_cameras(lf, require_fit=False), 0
    if len(cameras) > 1:
        near_sign = estimate_near_sign(lf, cameras, None, torch.device("cpu"), is_left_to_right)
    return [camera.view for camera in order_row_cameras(cameras, near_sign)]


def disparity(lf: np.ndarray, *, device: DeviceLike = None) -> np.ndarray:
    """Estimate the disparity map of the central view.

    A point of disparity d is d pixels lower in the next row of views, and d pixels further right
    in the next column. If the row and column baselines differ, d refers to the larger one.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        device: The device of the computation. Defaults to a GPU if one is available.

    Returns:
        A float32 array of shape (H, W), in pixels per view.

    Raises:
        LFError: If the views do not fit a rig of parallel cameras.
    """
    return DisparityEstimator(lf, device).estimate_disparity()


def refocus(
    lf: np.ndarray, disparity: float, *, aperture: float | None = None, device: DeviceLike = None
) -> np.ndarray:
    """Render an image in which the points at `disparity` are in focus.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        disparity: The focal plane, in pixels per view.
        aperture: Radius in views around the central view. Defaults to all views.
        device: The device of the computation. Defaults to a GPU if one is available.

    Returns:
        A float32 image of shape (H, W, C), in [0, 1] or up to the maximum of a float `lf`.
    """
    return DisparityEstimator(lf, device).refocus(disparity, aperture)
