"""Recovering the aliased detail of a synthesized view from the differences between its sources.

A view that is sampled at a fractional shift s has its aliased frequencies rotated by the phase
2 pi s, so a mean of warped views attenuates them. The residuals of the views around that mean
determine the missing part, by a ridge regression on those phases.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.cost_volume import dilate_map

_RIDGE = 0.5
# High-pass filters for the in-phase and the quadrature part, fitted on the training scenes.
_TAPS = ((0.19, -0.555, 0.27, -0.555, 0.19), (0.22, -0.19, 0, 0.19, -0.22))


class WarpedView(NamedTuple):
    """An input view that is warped to a new camera.

    Attributes:
        camera: The view's camera, relative to the new one.
        residual: Its difference from the weighted mean of all warped views, of shape (C, H, W).
        weight: Its weight in that mean, of shape (H, W).
    """

    camera: Camera
    residual: Tensor
    weight: Tensor


def estimate_aliased_detail(views: list[WarpedView], disparity: Tensor) -> Tensor:
    """Return the (C, H, W) detail that the mean of `views`, warped by an (H, W) map, lacks."""
    # The phases are unreliable at a depth edge.
    confidence = 1 / (1 + (dilate_map(disparity, 5) + dilate_map(-disparity, 5)) ** 2)
    detail = torch.zeros_like(views[0].residual)
    for axis, padding in enumerate([(0, 0, 2, 2), (2, 2, 0, 0)]):
        if not any(view.camera.offset[axis] for view in views):
            continue
        mean_cos, mean_sin = torch.zeros_like(disparity), torch.zeros_like(disparity)
        residual_cos, residual_sin = torch.zeros_like(detail), torch.zeros_like(detail)
        for camera, residual, weight in views:
            phase = 2 * math.pi * (camera.offset[axis] * disparity + camera.displacement[axis])
            cos, sin = phase.cos().mul_(weight), phase.sin().mul_(weight)
            mean_cos += cos
            mean_sin += sin
            residual_cos.addcmul_(residual, cos)
            residual_sin.addcmul_(residual, sin)
        scale = confidence / (1 + _RIDGE - mean_cos**2 - mean_sin**2)
        lost_cos, lost_sin = scale * (1 - mean_cos), -scale * mean_sin
        in_phase = residual_cos * lost_cos + residual_sin * lost_sin
        quadrature = residual_cos * lost_sin - residual_sin * lost_cos
        for part, taps in zip((in_phase, quadrature), _TAPS, strict=True):
            padded = F.pad(part, padding)
            for index, tap in enumerate(taps):
                detail.add_(padded.narrow(axis + 1, index, disparity.shape[axis]), alpha=tap)
    return detail
