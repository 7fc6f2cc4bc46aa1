"""Multi-view matching costs and occlusion analysis for the reference view."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.geometry.cameras import Camera, get_overlap, pad_view, shift_view
from lfsr_plugin.lightfield.color import to_float

_MAX_VIEW_STEPS = 4  # More distant views add run time, and are dark on a lenslet camera.
_MAX_SWEEP_VIEW_COUNT = 24
# Rows: brightness, red minus blue, and magenta minus green. Their noise is nearly independent.
_RGB_TO_OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[9], [6], [18]])
_DENOISING_STRENGTH = 5.0  # Range sigma of the bilateral filter, in standard deviations of noise.
_PREFILTER_SIGMA = 0.4  # Equalizes the noise of integer and fractional shifts.
_MIN_NOISE = 0.0007  # Relative to the white level.
_NOISE_TOLERANCE = 1.5  # A squared residual of this many noise variances has a cost of 0.5.
_SHIFT_TOLERANCE = 0.5  # The residual of a shift by this many pixels has a cost of 0.5.
_GRADIENT_POOLING = 0.2  # Weight of the 3x3 mean in a pixel's contrast.
_OUT_OF_BOUNDS_COST = 0.45  # About the cost of a correct match.
_HALF_APERTURE_PENALTY = 0.2
_BASELINE_EXPONENT = 0.5  # Adjacent views of a lenslet camera share noise, which matches at 0.
_PHASE_ERROR = 0.05  # Amplitude in pixels; see `_compensate_phase`.
_MIN_OCCLUSION_SHIFT = 0.25  # Pixels between two surfaces in the outermost view.
_MIN_OCCLUSION_PIXEL_COUNT, _MAX_OCCLUSION_PIXEL_COUNT = 30, 2**15
_MIN_OCCLUSION_ASYMMETRY = 0.15


def apply_box_blur(x: Tensor) -> Tensor:
    """Apply a 3x3 mean filter with replicated borders to a (C, H, W) tensor."""
    x = F.pad(x, (1, 1, 1, 1), mode="replicate")
    x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return (x[..., :-2] + x[..., 1:-1] + x[..., 2:]) / 9


def dilate_map(values: Tensor, size: int) -> Tensor:
    """Return the maximum of the (H, W) `values` in a `size` x `size` window around each pixel."""
    for _ in range(size // 2):  # Ten times faster than `max_pool2d` on a CPU.
        x = F.pad(values[None], (1, 1, 1, 1), mode="replicate")[0]
        x = x[:-2].maximum(x[1:-1]).maximum(x[2:])
        values = x[:, :-2].maximum(x[:, 1:-1]).maximum(x[:, 2:])
    return values


def _compensate_phase(shift: Tensor) -> Tensor:
    """Return the shift at which bicubic interpolation moves low frequencies by `shift` pixels.

    The kernel of `grid_sample` and `shift_view` overshoots a small shift by 50%.
    """
    return shift - _PHASE_ERROR * torch.sin(2 * math.pi * shift)


def _select_cameras(cameras: list[Camera]) -> list[Camera]:
    """Return the reference and the cameras within `_MAX_VIEW_STEPS` times the nearest step."""
    distances = [max(map(abs, camera.steps)) for camera in cameras]
    limit = _MAX_VIEW_STEPS * max(1, min(distances[1:]))
    return [camera for camera, steps in zip(cameras, distances, strict=True) if steps <= limit]


def _estimate_white_level(view: np.ndarray) -> float:
    """Return a scale of the samples that is robust to highlights and to black regions."""
    samples = np.abs(view[view != 0])
    return 1.4 * float(np.percentile(samples, 75)) if samples.size else 1.0


def _estimate_image_noise(image: np.ndarray) -> float:
    """Return the standard deviation of the noise in the flattest regions of an (H, W) image."""
    kernel = np.array([1, -2, 1], np.float32) / 2
    variances = cv2.blur(cv2.sepFilter2D(image, -1, kernel, kernel) ** 2, (5, 5))
    return math.hypot(math.sqrt(max(np.quantile(variances, 0.15), 0)), _MIN_NOISE)


@dataclass(frozen=True)
class StereoMatcher:
    """Compares the reference view with the other views under disparity hypotheses.

    A cost is in [0, 1). It depends on a residual only relative to the noise and to the local
    contrast, so faint texture counts and the scale of the samples does not.

    Attributes:
        views: Denoised views in opponent colors, the reference first, of shape (N, C, H, W).
            Their unit is the standard deviation of the noise.
        cameras: The N cameras of `views`.
        min_noise: The lower limit of a noise estimate, in that unit.
    """

    views: Tensor
    cameras: list[Camera]
    min_noise: float

    @classmethod
    def from_light_field(cls, lf: np.ndarray, cameras: list[Camera], device: torch.device) -> Self:
        """Build a matcher for `lf`, (U, V, H, W, C), with `cameras[0]` as the reference."""
        cameras, (height, width, channels) = _select_cameras(cameras), lf.shape[2:]
        reference = to_float(lf[cameras[0].view]) / cameras[0].gain
        white_level = _estimate_white_level(reference)
        noise = _estimate_image_noise((reference.mean(2) / white_level).astype(np.float32))
        color_matrix = (_RGB_TO_OPPONENT if channels == 3 else np.eye(1)) / (white_level * noise)
        views = torch.empty(len(cameras), channels, height, width, device=device)
        for view, camera in zip(views, cameras, strict=True):
            image = cv2.transform(to_float(lf[camera.view]), color_matrix / camera.gain)
            image = cv2.bilateralFilter(image, 5, _DENOISING_STRENGTH, 1.7)
            image = cv2.GaussianBlur(image, (0, 0), _PREFILTER_SIGMA)
            view.copy_(torch.from_numpy(image).reshape(height, width, channels).permute(2, 0, 1))
        return cls(views, cameras, _MIN_NOISE / noise)

    @property
    def size(self) -> tuple[int, ...]:
        """The (H, W) of the views."""
        return tuple(self.views.shape[2:])

    @property
    def max_offset(self) -> float:
        """The largest camera offset along either axis."""
        return max(max(map(abs, camera.offset)) for camera in self.cameras)

    @cached_property
    def gradients(self) -> Tensor:
        """The derivatives of the reference view in y and x, of shape (2, C, H, W)."""
        x = F.pad(self.views[0], (1, 1, 1, 1), mode="replicate")
        return torch.stack([x[:, 2:, 1:-1] - x[:, :-2, 1:-1], x[:, 1:-1, 2:] - x[:, 1:-1, :-2]]) / 2

    @cached_property
    def _tolerances(self) -> Tensor:
        """The (H, W) squared residuals that have a cost of 0.5."""
        contrast = self.gradients.square().sum((0, 1))
        contrast = contrast.lerp(apply_box_blur(contrast[None])[0], _GRADIENT_POOLING)
        return _NOISE_TOLERANCE * self.views.shape[1] + _SHIFT_TOLERANCE**2 * contrast

    @cached_property
    def _sweep_indices(self) -> list[int]:
        """The views of the sweep: all others, or a subset on the axes and diagonals.

        For an edge of any orientation, some of these views are not occluded.
        """
        indices = np.arange(1, len(self.cameras))
        near, far = np.sort(np.abs([camera.steps for camera in self.cameras])).T
        for is_kept in ((near == 0) | (near == far), far % 2 == 0):
            if len(indices) > _MAX_SWEEP_VIEW_COUNT:
                indices = indices[is_kept[indices]]
        return indices.tolist()

    @cached_property
    def _aperture_weights(self) -> Tensor:
        """Weights of `_sweep_indices`: a row for the whole aperture, then one for each half."""
        offsets = np.array([complex(*self.cameras[index].offset) for index in self._sweep_indices])
        angles = np.angle(offsets) - np.pi / 4 * np.arange(8)[:, None]
        masks = np.unique(np.cos(angles) > -0.1, axis=0)
        weights = (
            np.vstack([np.ones(len(offsets)), masks[masks.any(1)]])
            * abs(offsets) ** _BASELINE_EXPONENT
        )
        return torch.from_numpy(weights / weights.sum(1, keepdims=True)).to(self.views)

    def halve_resolution(self) -> Self:
        """Return a matcher whose views are downsampled by 2, with sizes rounded up."""
        cameras = [
            replace(camera, displacement=(camera.displacement[0] / 2, camera.displacement[1] / 2))
            for camera in self.cameras
        ]
        return replace(self, views=F.avg_pool2d(self.views, 2, ceil_mode=True), cameras=cameras)

    def make_pixel_grid(self, stride: int = 1) -> tuple[Tensor, Tensor]:
        """Return the rows, (h, 1), and the columns, (w,), of every `stride`th pixel."""
        y, x = (torch.arange(0, length, stride, device=self.views.device) for length in self.size)
        return y[:, None], x

    def sample_view(
        self, index: int, y: Tensor, x: Tensor, disparity: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sample view `index` at the reference view's pixels (`y`, `x`) of (h, w) `disparity`.

        Returns:
            The (C, h, w) samples, and the (h, w) mask of those that are inside the view.
        """
        (du, dv), (dy, dx) = self.cameras[index].offset, self.cameras[index].displacement
        grid_y = (y + 0.5 + _compensate_phase(disparity * du + dy)) * (2 / self.size[0]) - 1
        grid_x = (x + 0.5 + _compensate_phase(disparity * dv + dx)) * (2 / self.size[1]) - 1
        grid = torch.stack([grid_x, grid_y], dim=-1)[None]
        samples = F.grid_sample(self.views[index, None], grid, "bicubic", "border", False)
        return samples[0], grid_y.abs().maximum(grid_x.abs()) < 1

    def _compute_errors(self, y: Tensor, x: Tensor, disparity: Tensor) -> Tensor:
        """Return the squared residuals of the sweep's views, (S, h, w); NaN if out of bounds."""
        reference = self.views[0, :, y, x]
        errors = disparity.new_empty(len(self._sweep_indices), *disparity.shape)
        for error, index in zip(errors, self._sweep_indices, strict=True):
            samples, is_valid = self.sample_view(index, y, x, disparity)
            error.copy_(samples.sub_(reference).square_().sum(0).where(is_valid, torch.nan))
        return errors

    def _reduce_errors(self, errors: Tensor) -> Tensor:
        """Reduce (S, H, W) `errors`, which are overwritten, to (H, W) matching costs."""
        errors = errors.div_(errors + self._tolerances).nan_to_num_(_OUT_OF_BOUNDS_COST)
        costs = torch.tensordot(self._aperture_weights, errors, 1)
        # A point next to an edge is occluded in one half of the aperture, so use the best half.
        return costs[0].minimum(costs[1:].amin(0) + _HALF_APERTURE_PENALTY)

    def compute_map_costs(self, disparity: Tensor) -> Tensor:
        """Return the (H, W) matching costs of the (H, W) map `disparity`."""
        return self._reduce_errors(self._compute_errors(*self.make_pixel_grid(), disparity))

    def compute_cost_volume(self, disparities: list[float]) -> Tensor:
        """Return the (L, H, W) matching costs of fronto-parallel planes at L `disparities`."""
        reference, indices = self.views[0], self._sweep_indices
        views = [pad_view(self.views[index]) for index in indices]
        costs = reference.new_empty(len(disparities), *self.size)
        errors = reference.new_empty(len(views), *self.size)
        for cost, disparity in zip(costs, disparities, strict=True):
            shifts = torch.tensor([self.cameras[index].get_shift(disparity) for index in indices])
            shifts = _compensate_phase(shifts.double()).round(decimals=6)
            errors.fill_(torch.nan)
            for error, view, shift in zip(errors, views, shifts.tolist(), strict=True):
                if box := get_overlap(self.size, shift):
                    residual = shift_view(view, shift, box) - reference[:, box[0], box[1]]
                    torch.sum(residual.square_(), 0, out=error[box])
            cost.copy_(self._reduce_errors(errors))
        return costs

    def compute_derivatives(self, disparity: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Gauss-Newton gradient and curvature of the costs of all views at a map.

        Views with large residuals, in which a point is occluded, have almost no weight.
        """
        gradient, curvature = torch.zeros_like(disparity), torch.zeros_like(disparity)
        y, x = self.make_pixel_grid()
        for index, camera in enumerate(self.cameras[1:], 1):
            samples, is_valid = self.sample_view(index, y, x, disparity)
            residual = samples.sub_(self.views[0])
            slope = self.gradients[0].mul(camera.offset[0])
            slope.add_(self.gradients[1], alpha=camera.offset[1])
            weight = is_valid / residual.square().sum(0).add_(self._tolerances).square_()
            gradient.addcmul_(weight, residual.mul_(slope).sum(0))
            curvature.addcmul_(weight, slope.square_().sum(0))
        scale = self._tolerances / (len(self.views) - 1)
        return gradient * scale, curvature * scale

    def estimate_near_sign(self, disparity: Tensor) -> int:
        """Determine from occlusions which end of the (H, W) map `disparity` is nearer.

        Parallax alone is ambiguous, because rigs number their cameras in either direction. But an
        occlusion edge moves with the nearer surface, whose disparity therefore fits the pixels
        around a discontinuity better.

        Returns:
            +1 if higher disparities are nearer, -1 if lower ones are, and 0 if undetermined.
        """
        high, low = dilate_map(disparity, 3), -dilate_map(-disparity, 3)
        is_edge = (high - low) * self.max_offset > _MIN_OCCLUSION_SHIFT
        if is_edge.sum() < _MIN_OCCLUSION_PIXEL_COUNT:
            return 0
        points = is_edge.nonzero()
        y, x = points[:: math.ceil(len(points) / _MAX_OCCLUSION_PIXEL_COUNT)].T[:, None]
        errors = torch.stack([self._compute_errors(y, x, bound[y, x]) for bound in (high, low)])
        # Unlike matching costs, these costs give strong edges more weight than faint texture.
        high_costs, low_costs = errors / (errors + 0.15 * errors.amax(0).nanmean())
        differences = (low_costs - high_costs).nanmean(0)
        asymmetry = float(differences.nansum() / (differences.abs().nansum() + 1e-9))
        return int(np.sign(asymmetry)) if abs(asymmetry) > _MIN_OCCLUSION_ASYMMETRY else 0
