"""Synthetic-aperture refocusing: the mean of the sheared views in linear light.

A plain mean shows one copy of a defocused object per view. So the aperture is divided into equal
cells, one per view, and each view stands for all the views of its cell: its pixels are moved to the
center of the cell according to their depth, and spread over the cell's parallax. Spreading is
linear, so it is applied once to the sum of all views, in layers of equal depth.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.geometry.cameras import Camera, get_overlap, pad_view, shift_view
from lfsr_plugin.geometry.reprojection import SceneDepth, project_pixels
from lfsr_plugin.lightfield.color import to_float
from lfsr_plugin.lightfield.grid import View

_MAX_LAYER_COUNT = 20
_MIN_LAYER_STEP = 0.5  # Pixels of parallax between neighboring views.
_OUTLIER_PERCENTAGE = 0.05  # Of the disparity map, at each end of its range.

Box = tuple[slice, slice]


def _decode_srgb(view: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Divide an (H, W, C) `view` by its (C,) `gain` and convert it from sRGB to linear light."""

    def to_linear(srgb: np.ndarray) -> np.ndarray:
        srgb = to_float(srgb) / np.asarray(gain, np.float32)
        return np.where(srgb > 0.04045, ((srgb.clip(0) + 0.055) / 1.055) ** 2.4, srgb / 12.92)

    if view.dtype == np.uint8:
        table = to_linear(np.arange(256, dtype=np.uint8).reshape(1, 256, 1))
        return cv2.LUT(view, table).reshape(view.shape)
    return to_linear(view)


def _encode_srgb(linear: np.ndarray, max_value: float) -> np.ndarray:
    linear = linear.clip(0)
    srgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return np.ascontiguousarray(srgb.clip(max=max_value))


def _make_box_kernel(width: float) -> np.ndarray:
    """Return a centered box filter of fractional `width`; the identity for a width up to 1."""
    radius = max(0, math.ceil(width / 2 - 0.5))
    kernel = (max(width, 1) / 2 + 0.5 - np.abs(np.arange(-radius, radius + 1))).clip(0, 1)
    return kernel / kernel.sum()


@dataclass(frozen=True)
class _Layers:
    """The depth layers of one image, and the cells of its aperture.

    Attributes:
        focus: The disparity that is in focus.
        step: The difference in disparity between adjacent layers.
        levels: Each layer's disparity minus `focus`, in units of `step`.
        center: The (y, x) of the aperture's center, in the unit of `Camera.offset`.
        extent: The aperture's height and width in that unit.
        view_counts: The number of view rows and view columns in the aperture.
    """

    focus: float
    step: float
    levels: range
    center: np.ndarray
    extent: np.ndarray
    view_counts: np.ndarray

    def compute_indices(self, disparity: Tensor, camera: Camera) -> Tensor:
        """Return the flat (L, H, W) index of each pixel of a sheared view with this (H, W) map."""
        height, width = disparity.shape
        defocus = disparity - self.focus
        indices = (defocus / self.step).round_().sub_(self.levels[0])
        indices = indices.clamp_(0, len(self.levels) - 1).long()
        dy, dx = ((self.center - camera.offset) / self.view_counts).tolist()
        y, x = project_pixels(defocus, Camera(camera.view, (dy, dx)))
        for coordinates, length in ((y, height), (x, width)):
            indices.mul_(length).add_(coordinates.round_().clamp_(0, length - 1).long())
        return indices

    def composite(self, sums: np.ndarray, coverage: np.ndarray, near_sign: int) -> np.ndarray:
        """Spread each layer over the parallax of a cell, and merge the layers from near to far.

        Args:
            sums: Weighted sums of colors, then the sum of the weights, of shape (L, H, W, C + 1).
            coverage: The (H, W) weight at which a pixel is opaque. It is overwritten.
            near_sign: +1 if higher disparities are nearer, and -1 if lower ones are.

        Returns:
            The (H, W, C + 1) sums of the visible parts.
        """
        total = np.zeros_like(sums[0])
        for layer, level in list(zip(sums, self.levels, strict=True))[::-near_sign]:
            widths = abs(level) * self.step * self.extent / self.view_counts
            kernel_y, kernel_x = map(_make_box_kernel, np.minimum(widths, coverage.shape))
            layer = cv2.sepFilter2D(layer, -1, kernel_x, kernel_y, borderType=cv2.BORDER_REFLECT)
            weight = layer[..., -1].clip(min=1e-9)
            visible_weight = np.minimum(weight, coverage)
            total += layer * (visible_weight / weight)[..., None]
            coverage -= visible_weight
        return total


class Refocuser:
    """Renders a light field at any focal plane. Depth is estimated on first use.

    Args:
        lf: sRGB light field of shape (U, V, H, W, C).
        cameras: Its cameras, from `estimate_cameras`. Images are those of the first.
        device: The device of the computation.
        is_left_to_right: Whether the columns are known to run from the left camera to the right.
    """

    def __init__(
        self,
        lf: np.ndarray,
        cameras: list[Camera],
        device: torch.device,
        is_left_to_right: bool = False,
    ) -> None:
        self._lf, self._cameras, self._device = lf, cameras, device
        self._depth = SceneDepth(lf, cameras, device, is_left_to_right)
        self._view_maps: dict[View, Tensor] = {}

    def render_image(self, disparity: float, aperture: float = math.inf) -> np.ndarray:
        """Return the float32 sRGB image, (H, W, C), with the plane at `disparity` in focus.

        Views that are more than `aperture` views from the central one are ignored.
        """
        cameras = [camera for camera in self._cameras if math.hypot(*camera.steps) <= aperture]
        cameras = cameras or self._cameras[:1]
        layers = self._plan_layers(cameras, disparity)
        height, width, channels = self._lf.shape[2:]
        total = torch.zeros(channels + 1, height, width, device=self._device)
        layer_count = len(layers.levels) if layers else 0
        sums = total.new_zeros(layer_count, height, width, channels + 1)
        for camera in cameras:
            shift = camera.get_shift(disparity)
            if not (box := get_overlap((height, width), shift)):
                continue
            samples = self._shear_view(camera, shift, box)
            total += samples
            if layers:
                indices = layers.compute_indices(self._shear_map(camera, shift), camera)
                sums.flatten(0, 2).index_add_(0, indices.ravel(), samples.flatten(1).T.contiguous())
        image = total.movedim(0, 2).cpu().numpy()
        if layers:
            # The plain mean remains only where the layers leave a hole.
            coverage = image[..., -1].copy()
            image = 1e-6 * image + layers.composite(
                sums.cpu().numpy(), coverage, self._depth.near_sign
            )
        return _encode_srgb(image[..., :-1] / image[..., -1:].clip(min=1e-12), self._max_value)

    @cached_property
    def _max_value(self) -> float:
        return max(1, float(self._lf.max())) if self._lf.dtype.kind == "f" else 1

    @cached_property
    def _disparity_range(self) -> np.ndarray:
        disparity = self._depth.estimate_map(self._cameras[0]).cpu().numpy()
        return np.percentile(disparity, [_OUTLIER_PERCENTAGE, 100 - _OUTLIER_PERCENTAGE])

    def _plan_layers(self, cameras: list[Camera], focus: float) -> _Layers | None:
        """Return None if the copies in neighboring views are within a pixel, or do not overlap."""
        offsets = np.array([camera.offset for camera in cameras], float)
        extent, step_counts = np.ptp(offsets, axis=0), np.ptp([c.steps for c in cameras], axis=0)
        if not (spacing := float(np.max(extent / step_counts.clip(min=1)))):
            return None
        low, high = (self._disparity_range.astype(float) - focus).tolist()
        if max(-low, high) * spacing <= 1 or max(low, -high) * spacing > max(self._lf.shape[2:4]):
            return None
        step = max(_MIN_LAYER_STEP / spacing, (high - low) / (_MAX_LAYER_COUNT - 2))
        levels = range(round(low / step), round(high / step) + 1)
        return _Layers(focus, step, levels, offsets.min(0) + extent / 2, extent, step_counts + 1)

    def _shear_view(self, camera: Camera, shift: tuple[float, float], box: Box) -> Tensor:
        """Return the weighted linear colors and the weights, (C + 1, H, W); 0 outside `box`."""
        view = torch.from_numpy(_decode_srgb(self._lf[camera.view], camera.gain))
        view = view.to(self._device).permute(2, 0, 1)
        samples = view.new_zeros(len(view) + 1, *view.shape[1:])
        weight = float(np.mean(camera.gain)) ** 2  # Gain correction amplifies a dark view's noise.
        torch.mul(shift_view(pad_view(view), shift, box), weight, out=samples[:-1, *box])
        samples[-1, *box] = weight
        return samples

    def _shear_map(self, camera: Camera, shift: tuple[float, float]) -> Tensor:
        """Return the (H, W) disparity of each pixel of `_shear_view`."""
        if camera.view not in self._view_maps:
            self._view_maps[camera.view] = self._depth.project_map(self._cameras[0], camera)
        return self._view_maps[camera.view].roll((-round(shift[0]), -round(shift[1])), (0, 1))
