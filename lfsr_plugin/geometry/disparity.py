"""Disparity estimation for the reference view.

A plane sweep builds a cost volume, message passing selects a plane for each pixel, and a
Gauss-Newton step refines the result. The constants were tuned on rendered scenes.
"""

import math

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.cost_volume import StereoMatcher, apply_box_blur, dilate_map
from lfsr_plugin.geometry.matcher_refinement import refine_matcher
from lfsr_plugin.geometry.regularization import (
    aggregate_costs,
    compute_edge_weights,
    solve_smooth_update,
)
from lfsr_plugin.geometry.tracking import CornerTracker

# Above either limit the sweep runs at half resolution, so time and memory are linear in H * W.
_MAX_PLANE_COUNT, _MAX_COST_VOLUME_SIZE = 80, 2**25
_MIN_SIZE_TO_HALVE = 32
_MAX_COARSE_AREA = 2 * 128**2
# Pixels that the outermost view shifts between adjacent planes. A narrow range gets finer steps.
_MIN_SHIFT_STEP, _MAX_SHIFT_STEP = 0.08, 0.4
_PREFERRED_PLANE_COUNT = 20
_LARGE_DISPARITY_PENALTY = 0.1  # Across the range, relative to the variation of a pixel's costs.
_MAX_MATCHED_COST = 0.35
_OCCLUDED_COST = 0.11
_NEAR_PENALTY = 0.01  # Cost of the nearest plane over the farthest.
_REPLACEMENT_PENALTY = 0.05
_ITERATION_COUNT = 2
_DENSE_VIEW_COUNT = 24
_SMOOTHNESS = 3.0
_TEXTURE_COUPLING = 1.0  # Smooths across color edges at which the sweep found no discontinuity.
_MIN_CURVATURE = 0.003  # Keeps a surface without texture on its plane of the sweep.
# In pixels of the outermost view: the difference that decouples adjacent pixels, the difference at
# which a neighbor counts as an occluder, and the limit of a Gauss-Newton step.
_DISCONTINUITY_SHIFT, _OCCLUDER_SHIFT, _MAX_UPDATE_SHIFT = 0.1, 0.3, 0.4


def _interpolate_argmin(costs: Tensor) -> Tensor:
    """Return the (H, W) fractional argmin of (L, H, W) `costs`, by a parabolic fit."""
    index = costs.min(0, keepdim=True).indices
    inner_index = index.clamp(1, len(costs) - 2)
    below, center, above = (costs.gather(0, inner_index + offset) for offset in (-1, 0, 1))
    fraction = (below - above) / (2 * (below + above - 2 * center)).clamp(min=1e-12)
    return torch.where(index == inner_index, index + fraction, index)[0]


def _penalize_large_disparities(costs: Tensor, planes: list[float]) -> None:
    """Make a repeated pattern prefer the match with the smallest absolute disparity, in place.

    The penalty is proportional to the variation of a pixel's (L, H, W) `costs`, so that it does not
    pull textureless regions to zero.
    """
    variation = costs.mean(0) - costs.amin(0)
    magnitudes = costs.new_tensor(planes).abs()[:, None, None] / (planes[-1] - planes[0])
    costs.addcmul_(magnitudes, variation, value=_LARGE_DISPARITY_PENALTY)


def _allow_occlusions(costs: Tensor, near_sign: int) -> None:
    """Limit the evidence against the background in (L, H, W) `costs`, in place.

    A background pixel beside an occluder matches best at the occluder's disparity, because blur
    mixes the two. Any plane behind a good match therefore costs at most `_OCCLUDED_COST` more,
    which lets the color edges decide. A region without any evidence prefers the background.
    """
    planes_from_near = costs.unbind()[::-near_sign]
    best_cost = planes_from_near[0].clone()
    for index, cost in enumerate(planes_from_near):
        best_cost.clamp_(max=cost)
        cost.clamp_(max=best_cost + _OCCLUDED_COST).sub_(_NEAR_PENALTY * index / len(costs))


def _get_view_density(matcher: StereoMatcher) -> float:
    """Return the number of matched views relative to a 5x5 grid; fewer give noisier costs."""
    return (len(matcher.cameras) - 1) / _DENSE_VIEW_COUNT


def _sweep_planes(
    matcher: StereoMatcher, low: float, high: float, near_sign: int = 0, *, is_coarse: bool = False
) -> Tensor:
    """Return the (H, W) disparity map from a sweep of the range `low` to `high`.

    With `is_coarse`, the map is neither corrected for occlusions nor refined.
    """
    span = (high - low) * matcher.max_offset
    step = min(max(span / _PREFERRED_PLANE_COUNT, _MIN_SHIFT_STEP), _MAX_SHIFT_STEP)
    plane_count = max(3, round(span / step) + 1)
    volume_size = plane_count * math.prod(matcher.size)
    exceeds_limits = plane_count > _MAX_PLANE_COUNT or volume_size > _MAX_COST_VOLUME_SIZE
    if exceeds_limits and min(matcher.size) >= _MIN_SIZE_TO_HALVE:
        halved = matcher.halve_resolution()
        half = _sweep_planes(halved, low / 2, high / 2, near_sign, is_coarse=is_coarse)
        disparity = _upsample_disparity(half, 2, matcher.size)
        return (
            disparity
            if is_coarse
            else _refine_disparity(matcher, _sharpen_edges(matcher, disparity))
        )
    planes = np.linspace(low, high, min(plane_count, 4 * _MAX_PLANE_COUNT)).tolist()
    costs, weights = matcher.compute_cost_volume(planes), compute_edge_weights(matcher.views[0])
    costs *= min(_get_view_density(matcher), 1) ** 0.25
    _penalize_large_disparities(costs, planes)

    def select_planes(iteration_count: int) -> Tensor:
        indices = _interpolate_argmin(aggregate_costs(costs, weights, iteration_count))
        return low + (planes[1] - low) * indices

    if is_coarse:
        return select_planes(1)
    if near_sign := near_sign or matcher.estimate_near_sign(select_planes(1)):
        _allow_occlusions(costs, near_sign)
    return _refine_disparity(matcher, select_planes(_ITERATION_COUNT), near_sign)


def _upsample_disparity(disparity: Tensor, factor: int, size: tuple[int, ...]) -> Tensor:
    upsampled = disparity.repeat_interleave(factor, 0).repeat_interleave(factor, 1)
    return factor * upsampled[: size[0], : size[1]]


def _sharpen_edges(matcher: StereoMatcher, disparity: Tensor) -> Tensor:
    """Replace each disparity with its 3x3 maximum or minimum where that lowers the cost."""
    candidates = torch.stack([disparity, dilate_map(disparity, 3), -dilate_map(-disparity, 3)])
    costs = torch.stack([matcher.compute_map_costs(candidate) for candidate in candidates])
    costs[1:] += _REPLACEMENT_PENALTY
    return candidates.gather(0, costs.min(0, keepdim=True).indices)[0]


def _refine_disparity(matcher: StereoMatcher, disparity: Tensor, near_sign: int = 0) -> Tensor:
    """Take one Gauss-Newton step with all views, and smooth within each surface."""
    gradient, curvature = matcher.compute_derivatives(disparity)
    # In the outermost view's pixels, the constants hold for any grid.
    shifts = disparity * matcher.max_offset
    # The background beside an occluder would be pulled toward it, so its data does not count.
    signs = [near_sign] if near_sign else [1, -1]
    gap = torch.stack([dilate_map(sign * shifts, 3) - sign * shifts for sign in signs]).amax(0)
    confidence = _get_view_density(matcher) ** 0.6 / (1 + (gap / _OCCLUDER_SHIFT) ** 2) ** 2
    vertical, horizontal = (
        _SMOOTHNESS
        * (weight + _TEXTURE_COUPLING)
        / (1 + (shifts.diff(dim=dim) / _DISCONTINUITY_SHIFT) ** 2) ** 2
        for dim, weight in enumerate(compute_edge_weights(matcher.views[0]))
    )
    gradient *= confidence / matcher.max_offset
    curvature = curvature * confidence / matcher.max_offset**2 + _MIN_CURVATURE
    update = solve_smooth_update(shifts, gradient, curvature, (vertical, horizontal))
    return disparity + update.clamp(-_MAX_UPDATE_SHIFT, _MAX_UPDATE_SHIFT) / matcher.max_offset


def _estimate_corner_range(lf: np.ndarray, cameras: list[Camera]) -> tuple[float, float]:
    """Return the disparity range of the corners tracked into the four nearest views."""
    tracker, estimates = CornerTracker(lf, reference=cameras[0].view), []
    for camera in sorted(cameras[1:], key=lambda camera: math.hypot(*camera.offset))[:4]:
        offset = np.array(camera.offset)
        shifts = tracker.track_view(*camera.view) - camera.displacement
        estimates.append(shifts @ offset / (offset @ offset))
    disparities = np.concatenate(estimates)
    disparities = disparities[np.isfinite(disparities)]
    low, high = np.percentile(disparities, [2, 98]) if len(disparities) else (0, 0)
    return float(low), float(high)


def _run_coarse_pass(
    matcher: StereoMatcher, low: float, high: float
) -> tuple[Tensor, float, float]:
    """Return the (H, W) map of a low-resolution sweep, and `low` and `high` extended by it."""
    coarse, factor = matcher, 1
    while math.prod(coarse.size) > _MAX_COARSE_AREA and min(coarse.size) >= _MIN_SIZE_TO_HALVE:
        coarse, factor = coarse.halve_resolution(), 2 * factor
    # Smooth surfaces have no corners, so the sweep extends well beyond the corners' range.
    extension = (high - low) / factor + 1.5
    limits = low / factor - extension, high / factor + extension
    disparity = _sweep_planes(coarse, *limits, is_coarse=True)
    # Pixels that are occluded or leave the frame have arbitrary disparities.
    costs = apply_box_blur(apply_box_blur(coarse.compute_map_costs(disparity)[None]))[0]
    matched = disparity[costs <= costs.median().clamp(min=_MAX_MATCHED_COST)]
    sweep_low, sweep_high = (factor * np.percentile(matched.cpu().numpy(), [0.3, 99.7])).tolist()
    disparity = _upsample_disparity(disparity, factor, matcher.size)
    return disparity, min(low, sweep_low), max(high, sweep_high)


def estimate_disparity(
    lf: np.ndarray,
    cameras: list[Camera],
    device: torch.device,
    corner_range: tuple[float, float] | None = None,
    near_sign: int = 0,
) -> Tensor:
    """Estimate the disparity map of the view of `cameras[0]`.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        cameras: Two or more cameras, with offsets and displacements relative to the first.
        device: The device of the computation and the result.
        corner_range: The lowest and the highest disparity of tracked corners, around which the
            search starts. By default, corners are tracked here.
        near_sign: +1 if higher disparities are known to be nearer, -1 if lower ones are. By
            default, the occlusions decide.

    Returns:
        Disparities of shape (H, W), in pixels per view, with the sign convention of `shear_views`.
    """
    matcher = StereoMatcher.from_light_field(lf, cameras, device)
    low, high = corner_range or _estimate_corner_range(lf, cameras)
    coarse, low, high = _run_coarse_pass(matcher, low, high)
    margin = 0.1 * (high - low) + _MAX_SHIFT_STEP / matcher.max_offset
    return _sweep_planes(refine_matcher(matcher, coarse), low - margin, high + margin, near_sign)
