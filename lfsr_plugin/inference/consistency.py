"""Correcting the output of a deblurring network against its input.

Such a network sees only a neighborhood of each pixel, in which a defocused object looks like a
blurred lens. The whole view tells them apart: lens blur is the same everywhere, so sharpening that
exceeds that of the sharpest regions has removed blur that belongs to the scene.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.lightfield.resize import pad_symmetric, sum_weighted, upsample

# Standard deviations of Gaussian filters, in input pixels.
_DETAIL_SIGMA, _NOISE_SIGMA = 0.85, 0.6
_WINDOW_SIGMA = 5
_POOL_SIZE = 4  # Local statistics are smooth, so they are computed at a lower resolution.
_TEXTURE_QUANTILE = 0.6  # Regions with less detail than this give no estimate of the lens blur.
_LENS_QUANTILE = 0.15
_NOISE_WEIGHT, _NOISE_FLOOR_QUANTILE = 0.6, 0.2
_BLEND_PER_EXCESS, _MAX_BLEND = 3, 0.6
_SMOOTH_RMS, _MAX_SMOOTH_BLEND = 0.25 / 255, 0.5
_INTERPOLATION_BOOST = 0.3  # Compensates for the blur of averaging and then interpolating.
# Variance of a blur of the whole output, in input pixels squared. A view that is soft everywhere
# is ambiguous, and the networks, trained on rendered scenes, overestimate the sharpness of edges.
_SOFTENING_VARIANCE = 0.02
_EPSILON = 1e-7  # A tenth of the variance of 8-bit rounding.


def _apply_gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    radius = math.ceil(2.5 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    for dim in (-2, -1):
        padded = pad_symmetric(images, dim, radius, radius)
        images = sum_weighted(padded.unfold(dim, len(taps), 1).unbind(-1), taps / taps.sum())
    return images


def _extract_detail(images: Tensor) -> Tensor:
    return images - _apply_gaussian_blur(images, _DETAIL_SIGMA)


def _compute_local_mean(images: Tensor) -> Tensor:
    """Average (C, H, W) images over the channels and a window, giving (1, H / 4, W / 4)."""
    size = [math.ceil(length / _POOL_SIZE) for length in images.shape[1:]]
    pooled = F.interpolate(images.mean(0)[None, None], size, mode="bilinear", antialias=True)
    return _apply_gaussian_blur(pooled[0], _WINDOW_SIGMA / _POOL_SIZE)


def _expand_local_map(values: Tensor, images: Tensor) -> Tensor:
    """Interpolate a result of `_compute_local_mean` to the size of `images`."""
    return F.interpolate(values[None], images.shape[1:], mode="bilinear")[0]


def _soften_edges(sr: Tensor, scale: int) -> Tensor:
    """Blur with a five-point stencil, which is the cheapest filter at the output resolution."""
    step = max(1, scale // 2)
    weight = _SOFTENING_VARIANCE * scale**2 / (2 * step**2)
    softened = sr * (1 - 4 * weight)
    for dim in (-2, -1):
        length = sr.shape[dim] - step
        for source, target, border in ((0, step, 0), (step, 0, length)):
            softened.narrow(dim, target, length).add_(sr.narrow(dim, source, length), alpha=weight)
            softened.narrow(dim, border, step).add_(sr.narrow(dim, border, step), alpha=weight)
    return softened


def _estimate_sharpening(residual: Tensor, detail: Tensor, lq: Tensor) -> tuple[Tensor, Tensor]:
    """Return the local fraction of `detail` that the network added, and the lens's part of it."""
    covariance, variance = (_compute_local_mean(x * detail) for x in (residual, detail))
    sharpening = covariance / (variance + _EPSILON)
    energy = _compute_local_mean(_extract_detail(lq).square())
    is_textured = energy >= energy.quantile(_TEXTURE_QUANTILE)
    lens_sharpening = sharpening.where(is_textured, torch.nan).nanquantile(_LENS_QUANTILE)
    return sharpening, lens_sharpening.clamp(min=0)


def _extract_signal(residual: Tensor) -> Tensor:
    """Return the part of `residual` that is too smooth to be noise, by a local Wiener filter."""
    smooth = _apply_gaussian_blur(residual, _NOISE_SIGMA)
    noise_power = _compute_local_mean((residual - smooth).square())
    smooth_power = _compute_local_mean(smooth.square()).clamp(min=_EPSILON**2)
    # Demosaicing makes noise smooth too, so a view that is noisy everywhere is trusted less.
    noise_weight = _NOISE_WEIGHT + 255**2 * noise_power.quantile(_NOISE_FLOOR_QUANTILE)
    gain = (1 - noise_weight * noise_power / smooth_power).clamp(min=0)
    return smooth * _expand_local_map(gain, residual)


def _estimate_smoothness(lq: Tensor) -> Tensor:
    """Return a local map that is 1 where `lq` has no more fine detail than 8-bit rounding adds.

    Interpolation is nearly exact there, so it is blended in.
    """
    fine_detail = lq
    for _ in range(2):
        fine_detail = fine_detail - _apply_gaussian_blur(fine_detail, _NOISE_SIGMA)
    # A very dark view probably has a lower white level, such as 10 bits in a uint16.
    threshold = _SMOOTH_RMS * (2 * lq.amax()).clamp(_EPSILON, 1)
    return (2 - _compute_local_mean(fine_detail.square()).sqrt() / threshold).clamp(0, 1)


def restore_scene_blur(sr: Tensor, lq: Tensor) -> Tensor:
    """Undo the changes in `sr` that neither a uniform lens blur nor noise in `lq` explains.

    Args:
        sr: One upscaled view, as a float32 (C, H * scale, W * scale) tensor.
        lq: The input view, as a float32 (C, H, W) tensor.

    Returns:
        The corrected view, with the shape of `sr`.
    """
    scale = sr.shape[1] // lq.shape[1]
    sr = _soften_edges(sr, scale)
    downsampled = F.avg_pool2d(sr, scale)
    residual = downsampled - lq
    detail = _extract_detail(downsampled)

    sharpening, lens_sharpening = _estimate_sharpening(residual, detail, lq)
    excess = (sharpening - lens_sharpening).clamp(0, 1)
    excess_detail = _expand_local_map(excess, lq) * detail
    residual -= excess_detail + lens_sharpening * detail
    # Luma and chroma differ in noise level, so each has its own filter.
    luma = residual.mean(0, keepdim=True)
    correction = excess_detail + _extract_signal(luma) + _extract_signal(residual - luma)

    # Where the sharpening is excessive, so is the detail above the input's Nyquist frequency, which
    # the residual cannot show. Blend those regions with an interpolation of the corrected input.
    blend = _expand_local_map((_BLEND_PER_EXCESS * excess).clamp(max=_MAX_BLEND), lq)
    corrected = downsampled - correction
    corrected += _INTERPOLATION_BOOST * _extract_detail(corrected)
    smooth_blend = _expand_local_map(_MAX_SMOOTH_BLEND * _estimate_smoothness(lq), lq)
    offset = (-correction).lerp(corrected, blend).lerp(lq, smooth_blend)
    # One kernel upsamples both terms, so that their weights sum to 1 at every output pixel.
    sr_weight = upsample((1 - blend) * (1 - smooth_blend), scale)
    return upsample(offset, scale).addcmul_(sr, sr_weight)
