"""View synthesis without weights, and linear blending as its baseline.

The disparity maps of the corner views are projected to the new camera. They and a few variants are
the hypotheses. Under each, the surrounding views are warped and averaged where they are not
occluded. The results are blended by how well those views agree.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.geometry.aliasing import WarpedView, estimate_aliased_detail
from lfsr_plugin.geometry.api import DeviceLike, DisparityEstimator
from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.cost_volume import apply_box_blur, dilate_map
from lfsr_plugin.geometry.reprojection import SceneDepth, rebase_camera
from lfsr_plugin.geometry.view_grid import (
    CameraGrid,
    Position,
    compute_bilinear_weights,
    list_positions,
    validate_output_grid,
)
from lfsr_plugin.lightfield.alpha import split_alpha
from lfsr_plugin.lightfield.color import to_float
from lfsr_plugin.lightfield.grid import Grid, View
from lfsr_plugin.utils.allocator import reserve_heap

# Compensates for the attenuation of bilinear sampling.
_SHARPENING_KERNEL = np.array([0.009, -0.068, 1.118, -0.068, 0.009])
_DEPTH_TOLERANCE = 0.6  # Pixels of parallax up to which two points are on one surface.
_OCCLUDED_WEIGHT = 0.03  # Relative to a visible sample, because the depth test can be wrong.
_OCCLUSION_COST = 0.15
# An outline is blurred into the background beside it, and those pixels move with the occluder.
_DILATION_SIZES = (3, 7)
_OUTLINE_SIZE, _OUTLINE_WEIGHT = 5, 0.25
# Weight of the adjacent rows or columns, for a view on the line between two input views.
_ADJACENT_LINE_WEIGHT = 0.07
_MIN_HYPOTHESIS_DIFFERENCE = 0.25  # Pixels per view; a closer hypothesis gives the same color.
# Makes nearness negative, so that the zeros outside a view count as an occluder.
_NEARNESS_BIAS = 1024
_MIN_ALPHA = 0.01  # Keeps premultiplication invertible.
_TEMPERATURE = 0.01  # Of the softmax over the hypotheses' costs.


def _upsample_view(view: np.ndarray) -> Tensor:
    """Return an (H, W, C) view as (C, 2H, 2W); sampling it bilinearly costs 1/4 of bicubic."""
    kernel = _SHARPENING_KERNEL
    view = cv2.sepFilter2D(view, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE)
    view = cv2.resize(view, None, fx=2, fy=2, interpolation=cv2.INTER_LANCZOS4)
    return torch.from_numpy(np.atleast_3d(view)).permute(2, 0, 1).contiguous()


def _make_sampling_grid(points: Tensor, camera: Camera, size: tuple[int, ...]) -> Tensor:
    """Return the (..., 2) `grid_sample` coordinates in `camera` of (3, ...) y, x and disparity."""
    coordinates = [
        torch.add(points[axis], points[2], alpha=camera.offset[axis])
        .add_(camera.displacement[axis] + 0.5 - size[axis] / 2)
        .mul_(2 / size[axis])
        for axis in (1, 0)
    ]
    return torch.stack(coordinates, dim=-1)


def _sample_image(image: Tensor, grid: Tensor, padding: str = "border") -> Tensor:
    return F.grid_sample(image[None], grid[None], padding_mode=padding, align_corners=False)[0]


def _select_median_map(maps: list[Tensor], near_sign: int) -> Tensor:
    """Return the per-pixel median of up to four (H, W) maps; the nearer of two middle values."""
    nearer, farther = (torch.maximum, torch.minimum)[::near_sign]
    first, second = maps[0], torch.full_like(maps[0], -near_sign * math.inf)
    for disparity in maps[1:]:
        first, second = nearer(first, disparity), nearer(second, farther(first, disparity))
    return second if len(maps) > 2 else first


class ViewSynthesizer:
    """Renders views between the cameras of a light field. Depth is estimated on first use.

    Args:
        lf: Light field of shape (U, V, H, W, C). A second or fourth channel is alpha.
        device: The device of the computation. Defaults to a GPU if one is available.
        is_left_to_right: Whether the columns are known to run from the left camera to the right.
        is_rectified: Whether to remove each camera's displacement and gain, as displays require.
            Otherwise they are interpolated, and input views are returned as they are.

    Attributes:
        alignment: The calibration of `lf`.
        grid: Its cameras, by the positions that `iter_views` takes.
        bounds: The range to which synthesized views are clipped.

    Raises:
        LFError: If `lf` has fewer than two usable views, or they fit no camera rig.
    """

    def __init__(
        self,
        lf: np.ndarray,
        device: DeviceLike = None,
        *,
        is_left_to_right: bool = False,
        is_rectified: bool = False,
    ) -> None:
        self.lf, self._is_rectified = lf, is_rectified
        estimator = DisparityEstimator(split_alpha(lf)[0], device, is_left_to_right)
        self.alignment, self._device = estimator.alignment, estimator.device
        self.grid = CameraGrid(self.alignment, estimator.cameras)
        corner_range = self.alignment.rig.disparity_range
        self._depth = SceneDepth(
            estimator.lf, estimator.cameras, self._device, is_left_to_right, corner_range
        )
        corners = [(u, v) for u in (0, lf.shape[0] - 1) for v in (0, lf.shape[1] - 1)]
        points = dict.fromkeys(self.grid.list_nearest_cameras(uv, 1)[0] for uv in corners)
        self._anchors = [self.grid.cameras[point] for point in points]
        central_view = to_float(lf[estimator.cameras[0].view])
        self._white_level = max(float(np.percentile(central_view, 99)), 1e-6)
        self.bounds = (min(0, lf.min()), max(1, lf.max())) if lf.dtype.kind == "f" else (0, 1)
        self._load_source = lru_cache(maxsize=4 if is_rectified else 12)(self._prepare_source)

    def iter_views(self, positions: Iterable[Position]) -> Iterator[np.ndarray]:
        """Yield the float32 (H, W, C) view at each position; sort them by cell to save time."""
        with reserve_heap():
            yield from map(self._render_view, positions)

    def iter_grid(self, grid: Grid) -> Iterator[tuple[View, np.ndarray]]:
        """Yield the (u, v) and float32 (H, W, C) pixels of each view of `grid`, cell by cell."""
        positions = list_positions(self.lf.shape, grid)
        views = sorted(positions, key=lambda view: [math.floor(x) for x in positions[view]])
        return zip(views, self.iter_views(positions[view] for view in views), strict=True)

    def _prepare_source(self, point: View) -> tuple[Tensor, Tensor]:
        """Return the upsampled view at `point` without its gain, and two (H, W) nearness maps.

        Occluders are widened by their outlines in the second map.
        """
        camera = self.grid.cameras[point]
        view = np.array(to_float(self.lf[camera.view]), order="C")
        color, alpha = split_alpha(view)
        color /= camera.gain
        if alpha is not None:
            color *= alpha + _MIN_ALPHA
        if camera in self._anchors:
            disparity = self._depth.estimate_map(camera)
        else:
            disparity = next(self._iter_hypotheses(camera))
        nearness = self._depth.near_sign * disparity - _NEARNESS_BIAS
        maps = torch.stack([nearness, dilate_map(nearness, _OUTLINE_SIZE)])
        return _upsample_view(view).to(self._device), maps

    def _iter_hypotheses(self, target: Camera) -> Iterator[Tensor]:
        """Yield (H, W) candidates for the disparity map of `target`, the most probable first."""
        maps = [self._depth.project_map(anchor, target) for anchor in self._anchors]
        sign = self._depth.near_sign
        yield (median := _select_median_map(maps, sign))
        yield from maps
        yield from (sign * dilate_map(sign * median, size) for size in _DILATION_SIZES)

    def _select_sources(self, position: Position) -> dict[View, float]:
        """Return the grid points whose views are blended at `position`, and their weights."""
        weights = compute_bilinear_weights(position)
        if any(point not in self.grid.cameras for point in weights):
            center = float(position[0]), float(position[1])
            points = self.grid.list_nearest_cameras(center, 4)
            weights = {point: 1 / (0.1 + math.dist(point, center)) ** 2 for point in points}
        elif len(weights) == 2 and not self._is_rectified:  # Displays prefer speed to 0.2 dB.
            steps = [(-1, 0), (1, 0)] if position[0].denominator == 1 else [(0, -1), (0, 1)]
            for ((u, v), weight), (du, dv) in product(list(weights.items()), steps):
                if (u + du, v + dv) in self.grid.cameras:
                    weights[u + du, v + dv] = 2 * _ADJACENT_LINE_WEIGHT * weight
        return {point: weight / sum(weights.values()) for point, weight in weights.items()}

    def _render_view(self, position: Position) -> np.ndarray:
        target = self.grid.interpolate_camera(position)
        is_unchanged = not any(target.displacement) and (target.gain == 1).all()
        if self._is_rectified:
            target = Camera(target.view, target.offset)
            is_unchanged &= position in self.grid.cameras
        if position in self.grid.views and (is_unchanged or not self._is_rectified):
            return to_float(self.lf[target.view])
        image = self._blend_hypotheses(self._select_sources(position), target)
        view = image.permute(1, 2, 0).contiguous().cpu().numpy()
        color, alpha = split_alpha(view)
        color *= target.gain
        if alpha is not None:
            color /= alpha.clip(0, 1, out=alpha) + _MIN_ALPHA
        return view.clip(*self.bounds, out=view)

    def _blend_hypotheses(self, sources: dict[View, float], target: Camera) -> Tensor:
        """Return the (C, H, W) view of `target`, with premultiplied alpha and a gain of 1."""
        disparity, *alternatives = self._iter_hypotheses(target)
        y, x = (torch.arange(length, device=self._device) for length in disparity.shape)
        points = torch.stack([*torch.meshgrid(y.float(), x.float(), indexing="ij"), disparity])
        colors, cost, warped_views = self._blend_sources(sources, target, points)
        image = estimate_aliased_detail(warped_views, disparity).add_(colors)
        # An alternative is only rendered where it differs, which is mostly along depth edges.
        costs, changes = cost.repeat(1 + len(alternatives), 1, 1), []
        for alternative, alternative_cost in zip(alternatives, costs[1:], strict=True):
            is_different = (alternative - disparity).abs_() > _MIN_HYPOTHESIS_DIFFERENCE
            pixels = is_different.ravel().nonzero()[:, 0]
            points[2] = alternative
            selection = points.flatten(1).index_select(1, pixels)[:, None]
            new_colors, new_cost, _ = self._blend_sources(sources, target, selection)
            alternative_cost.view(-1).index_copy_(0, pixels, new_cost[0])
            changes.append((pixels, new_colors[:, 0] - colors.flatten(1).index_select(1, pixels)))
        weights = apply_box_blur(apply_box_blur(costs)).div_(-_TEMPERATURE).softmax(0).flatten(1)
        for (pixels, change), weight in zip(changes, weights[1:], strict=True):
            image.flatten(1).index_add_(1, pixels, change * weight[pixels])
        return image

    def _blend_sources(
        self, sources: dict[View, float], target: Camera, points: Tensor
    ) -> tuple[Tensor, Tensor, list[WarpedView]]:
        """Average the `sources` that see each of the (3, M, N) `points`: y, x and disparity.

        Returns:
            The (C, M, N) colors, their (M, N) matching cost, and the warped sources.
        """
        nearness = self._depth.near_sign * points[2] - _NEARNESS_BIAS
        colors = nearness.new_zeros(self.lf.shape[4], *nearness.shape)
        weight_sum, cost = torch.zeros_like(nearness), torch.zeros_like(nearness)
        warped_views, visibilities = [], []
        for point, weight in sources.items():
            camera = rebase_camera(self.grid.cameras[point], target)
            image, source_nearness = self._load_source(point)
            grid = _make_sampling_grid(points, camera, self.lf.shape[2:4])
            sample = _sample_image(image, grid)
            parallax = _sample_image(source_nearness, grid, "zeros").sub_(nearness)
            parallax *= math.hypot(*camera.offset) / _DEPTH_TOLERANCE
            visibility, clearance = parallax.neg_().add_(2).clamp_(0, 1)
            clearance = clearance.mul_(1 - _OUTLINE_WEIGHT).add_(_OUTLINE_WEIGHT)
            pixel_weights = clearance.mul_(visibility).add_(_OCCLUDED_WEIGHT)
            colors.addcmul_(sample, pixel_weights, value=weight)
            weight_sum.add_(pixel_weights, alpha=weight)
            warped_views.append(WarpedView(camera, sample, pixel_weights.mul_(weight)))
            visibilities.append(visibility)
        colors /= weight_sum
        for view, visibility, weight in zip(
            warped_views, visibilities, sources.values(), strict=True
        ):
            view.weight.div_(weight_sum)
            error = view.residual.sub_(colors).abs().sum(0).div_(len(colors) * self._white_level)
            occluded_cost = error.clamp(max=_OCCLUSION_COST).add_(_OCCLUSION_COST).div_(2)
            cost.add_(occluded_cost.lerp_(error, visibility), alpha=weight)
        return colors, cost, warped_views


def collect_views(shape: tuple[int, ...], views: Iterable[tuple[View, np.ndarray]]) -> np.ndarray:
    """Return a float32 array of `shape`, filled with the (H, W, C) `views` at their (u, v)."""
    lf = np.empty(shape, np.float32)
    for index, view in views:
        lf[index] = view
    return lf


def warp_views(lf: np.ndarray, grid: Grid, device: DeviceLike = None) -> np.ndarray:
    """Resample `lf`, (U, V, H, W, C), to a float32 (*grid, H, W, C) array by `ViewSynthesizer`."""
    validate_output_grid(lf.shape, grid)
    return collect_views((*grid, *lf.shape[2:]), ViewSynthesizer(lf, device).iter_grid(grid))


def blend_views(lf: np.ndarray, grid: Grid) -> np.ndarray:
    """Resample `lf`, (U, V, H, W, C), to a float32 (*grid, H, W, C) array without any warping."""

    def blend_view(position: Position) -> np.ndarray:
        weights = compute_bilinear_weights(position)
        return np.sum([weight * to_float(lf[view]) for view, weight in weights.items()], axis=0)

    positions = list_positions(lf.shape, grid)
    views = ((view, blend_view(position)) for view, position in positions.items())
    return collect_views((*grid, *lf.shape[2:]), views)
