"""Removal of the errors that the rig's calibration leaves, given a coarse disparity map.

The calibration reports only differences that tracked corners show to be significant. Matching of
faint texture is sensitive to smaller ones, such as vignetting of 1%, or the shorter baseline of
a lenslet camera's outer views.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.cost_volume import StereoMatcher, dilate_map

_SAMPLE_COUNT = 4096
_MIN_BRIGHTNESS = 8  # For a ratio of two samples, in standard deviations of the noise.
_MIN_CONTRAST = 10  # Squared gradient of a sample that constrains a camera offset.
_MAX_SURFACE_SPAN = 0.2  # The local disparity range that halves the weight of a sample.
_MIN_DISPARITY = 0.3  # Smaller disparities show interpolation errors rather than the offset.
_MAX_OFFSET_CORRECTION = 0.3
_NOISE_FACTOR = 1.5  # Ratio of the standard deviation to the median absolute residual.
_MIN_CHROMA_NOISE = 0.2  # Relative to the noise of the brightness.


def _fit_offset_correction(
    residuals: Tensor, gradients: Tensor, disparity: Tensor, weights: Tensor
) -> Tensor:
    """Return the (du, dv) that explains (C, h, w) `residuals`, given (2, C, h, w) `gradients`."""
    weights = weights / (residuals.square().sum(0) + 0.1 * gradients.square().sum((0, 1)) + 1)
    weighted = gradients * weights * (disparity**2 + _MIN_DISPARITY**2)
    hessian = torch.einsum("ichw,jchw->ij", weighted, gradients)
    hessian.diagonal().add_(20 + 0.02 * hessian.trace())  # Edges may all have one orientation.
    gradient = (gradients * residuals * weights * disparity).sum((1, 2, 3))
    correction = -torch.linalg.solve(hessian.cpu(), gradient.cpu())
    return correction.clamp(-_MAX_OFFSET_CORRECTION, _MAX_OFFSET_CORRECTION)


def _correct_offsets(cameras: list[Camera], corrections: Tensor) -> list[Camera]:
    """Add (N, 2) `corrections`, and rescale so that the nearest views keep the disparity's unit."""
    offsets = torch.tensor([camera.offset for camera in cameras], dtype=torch.float64)
    corrected, distances = offsets + corrections, offsets.abs().amax(1)
    is_near = distances < 1.5 * distances[1:].min()
    corrected *= offsets[is_near].square().sum() / (corrected * offsets)[is_near].sum()
    return [
        replace(camera, offset=(du, dv))
        for camera, (du, dv) in zip(cameras, corrected.tolist(), strict=True)
    ]


def refine_matcher(matcher: StereoMatcher, disparity: Tensor) -> StereoMatcher:
    """Fit each view's exposure and camera offset, and each channel's noise.

    Args:
        matcher: The initial matcher, whose `views` are overwritten.
        disparity: A coarse (H, W) map, which gives the corresponding points.

    Returns:
        The matcher to use instead.
    """
    y, x = matcher.make_pixel_grid(math.ceil(math.sqrt(disparity.numel() / _SAMPLE_COUNT)))
    span = (dilate_map(disparity, 5) + dilate_map(-disparity, 5))[y, x]
    reference, gradients = matcher.views[0, :, y, x], matcher.gradients[..., y, x]
    disparity, contrast = disparity[y, x], gradients.square().sum((0, 1))
    edge_weights = (contrast > _MIN_CONTRAST) / (1 + (span / _MAX_SURFACE_SPAN) ** 2)
    # Clipped regions have no noise, and the residuals at edges are not noise.
    is_flat = (contrast > 0) & (contrast <= contrast.where(contrast > 0, torch.nan).nanmedian())

    flat_residuals, corrections = [], torch.zeros(len(matcher.views), 2)
    for index in range(1, len(matcher.views)):
        samples, is_valid = matcher.sample_view(index, y, x, disparity)
        is_bright = is_valid & (reference[0] > _MIN_BRIGHTNESS)
        ratios = (samples[0] / reference[0]).where(is_bright, torch.nan)
        gain = ratios.nanmedian().nan_to_num(1).clamp(0.5, 2)
        matcher.views[index].div_(gain)
        residuals, weights = samples / gain - reference, edge_weights * is_valid
        flat_residuals.append(residuals.where(is_valid & is_flat, torch.nan))
        corrections[index] = _fit_offset_correction(residuals, gradients, disparity, weights)

    medians = torch.cat(flat_residuals, 1).flatten(1).abs().nanmedian(1).values.nan_to_num(0)
    noise = (_NOISE_FACTOR * medians).clamp(min=matcher.min_noise)
    noise = noise.clamp(min=_MIN_CHROMA_NOISE * noise[0])
    views = matcher.views.div_(noise[:, None, None])
    cameras = _correct_offsets(matcher.cameras, corrections)
    return StereoMatcher(views, cameras, matcher.min_noise / float(noise[0]))
