"""Disparity maps at any camera position, projected from those of a few input views."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.depth_order import estimate_near_sign
from lfsr_plugin.geometry.disparity import estimate_disparity

_MATCHED_VIEW_COUNT = 5  # Views per disparity map, including its own.
_DEFAULT_NEAR_SIGN = -1  # Cameras that are ordered from left to right and from top to bottom.


def rebase_camera(camera: Camera, reference: Camera) -> Camera:
    """Return `camera` with its steps, offset and displacement relative to `reference`."""
    names = "steps", "offset", "displacement"
    differences = (np.subtract(getattr(camera, name), getattr(reference, name)) for name in names)
    steps, offset, displacement = (tuple(difference.tolist()) for difference in differences)
    return replace(camera, steps=steps, offset=offset, displacement=displacement)


def project_pixels(disparity: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """Return the (y, x) at which `camera` sees each pixel of the (H, W) map `disparity`."""
    (du, dv), (dy, dx) = camera.offset, camera.displacement
    y, x = (torch.arange(length, device=disparity.device) for length in disparity.shape)
    return torch.add(y[:, None] + dy, disparity, alpha=du), torch.add(x + dx, disparity, alpha=dv)


def _fill_holes(nearness: Tensor, direction: np.ndarray) -> Tensor:
    """Replace each -inf of an (H, W) map by the closest value along or against `direction`."""
    for step in direction / np.abs(direction).max() * np.array([[1], [-1]]):
        distance = 1
        while distance < min(nearness.shape) and (is_hole := nearness.isneginf()).any():
            dy, dx = (distance * step).round().astype(int).tolist()
            neighbors = F.pad(nearness, (-dx, dx, -dy, dy), value=-math.inf)
            nearness, distance = torch.where(is_hole, neighbors, nearness), 2 * distance
    return nearness


def project_disparity(disparity: Tensor, camera: Camera, near_sign: int) -> Tensor:
    """Render a disparity map from another camera, with a depth test.

    Args:
        disparity: The (H, W) map.
        camera: The other camera, relative to that of `disparity`.
        near_sign: +1 if higher disparities are nearer, and -1 if lower ones are.

    Returns:
        The (H, W) map of `camera`. Disoccluded pixels continue the background next to them.
    """
    if not any((*camera.offset, *camera.displacement)):
        return disparity
    height, width = disparity.shape
    y, x = project_pixels(disparity, camera)
    # A border of one pixel collects the points that leave the frame.
    rows, columns = (
        y.round_().clamp_(-1, height).long() + 1,
        x.round_().clamp_(-1, width).long() + 1,
    )
    indices = rows.mul_(width + 2).add_(columns).ravel()
    nearness = disparity.new_full((height + 2, width + 2), -math.inf)
    nearness.view(-1).scatter_reduce_(0, indices, (near_sign * disparity).ravel(), "amax")
    nearness = nearness[1:-1, 1:-1]
    if any(camera.offset):  # A hole opens between an occluder and the background that it leaves.
        nearness = _fill_holes(nearness, -near_sign * np.array(camera.offset, float))
    return torch.where(nearness.isneginf(), disparity, near_sign * nearness)


class SceneDepth:
    """Estimates the disparity maps of input views on demand, and projects them to other cameras.

    Args:
        lf: Light field of shape (U, V, H, W, C), without alpha.
        cameras: Its cameras, from `estimate_cameras`.
        device: The device of the computation and the maps.
        is_left_to_right: Whether the columns are known to run from the left camera to the right.
        corner_range: The calibration's disparity range. By default, corners are tracked again.
    """

    def __init__(
        self,
        lf: np.ndarray,
        cameras: list[Camera],
        device: torch.device,
        is_left_to_right: bool = False,
        corner_range: tuple[float, float] | None = None,
    ) -> None:
        self._lf, self._cameras, self._device = lf, cameras, device
        self._is_left_to_right, self._corner_range = is_left_to_right, corner_range
        self._maps: dict[tuple[int, int], Tensor] = {}

    @property
    def near_sign(self) -> int:
        """+1 if higher disparities are nearer, and -1 if lower ones are."""
        return self._measured_near_sign or _DEFAULT_NEAR_SIGN

    @cached_property
    def _measured_near_sign(self) -> int:
        disparity, reference = None, self._cameras[0]
        if not self._is_left_to_right:
            disparity = self._maps[reference.view] = self._match_views(reference, 0)
        return estimate_near_sign(
            self._lf, self._cameras, disparity, self._device, self._is_left_to_right
        )

    def _match_views(self, reference: Camera, near_sign: int) -> Tensor:
        cameras = [rebase_camera(camera, reference) for camera in self._cameras]
        cameras = sorted(cameras, key=lambda camera: math.hypot(*camera.steps))[
            :_MATCHED_VIEW_COUNT
        ]
        return estimate_disparity(self._lf, cameras, self._device, self._corner_range, near_sign)

    def estimate_map(self, camera: Camera) -> Tensor:
        """Return the (H, W) disparity map of the input view of `camera`, which is cached."""
        near_sign = self._measured_near_sign
        if camera.view not in self._maps:
            self._maps[camera.view] = self._match_views(camera, near_sign)
        return self._maps[camera.view]

    def project_map(self, source: Camera, target: Camera) -> Tensor:
        """Return the (H, W) disparity map of the input view `source`, as `target` sees it."""
        camera = rebase_camera(target, source)
        return project_disparity(self.estimate_map(source), camera, self.near_sign)
