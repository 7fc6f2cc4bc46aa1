"""PSNR and SSIM on unclipped, unrounded luma, with no border cropped.

If either input is a tensor on an accelerator, the metric is computed there and only the scores are
copied back. The parameter names `img` and `img2` are BasicSR's.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield import color, color_tensor
from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.lightfield.resize import sum_weighted

LightField = np.ndarray | Tensor
"""A (U, V, H, W, C) array, or a (C, U, V, H, W) tensor with an optional batch axis."""

SSIM_WINDOW_SIZE = 11
_GAUSSIAN = np.exp(-0.5 * ((np.arange(SSIM_WINDOW_SIZE) - SSIM_WINDOW_SIZE // 2) / 1.5) ** 2)
_GAUSSIAN_KERNEL: list[float] = (_GAUSSIAN / _GAUSSIAN.sum()).tolist()

# Each variant is (data range, covariance correction). Published tables use a data range of 2 for
# [0, 1] data, which inflates the score, and sample covariances.
_SSIM_VARIANTS = {
    "ssim": (1, 1),
    "ssim_benchmark": (2, SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)),
}


def _to_float_tensor(lf: LightField, device: torch.device, rgb: bool) -> Tensor:
    """Convert `lf` to (C, B * U, V, H, W) floats on `device`, and to luma unless `rgb` is set."""
    if not isinstance(lf, Tensor):
        if lf.ndim != 5 or lf.shape[4] not in (1, 3):
            raise LFError(f"expected a (U, V, H, W, C) array with C = 1 or 3, got {lf.shape}")
        return to_tensor(lf if rgb else color.to_luma(lf)).to(device)
    if lf.ndim not in (5, 6) or lf.shape[-5] not in (1, 3):
        raise LFError(f"expected a (C, U, V, H, W) tensor with C = 1 or 3, got {tuple(lf.shape)}")
    views = rearrange(lf.detach().reshape(-1, *lf.shape[-5:]), "b c u v h w -> c (b u) v h w")
    views = views.to(device)
    views = views.float() if lf.is_floating_point() else views / torch.iinfo(lf.dtype).max
    return views if rgb else color_tensor.to_luma(views)


def _prepare_pair(img: LightField, img2: LightField, rgb: bool = False) -> tuple[Tensor, Tensor]:
    devices = [lf.device for lf in (img, img2) if isinstance(lf, Tensor)]
    device = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
    x, y = _to_float_tensor(img, device, rgb), _to_float_tensor(img2, device, rgb)
    if x.shape != y.shape:
        shapes = " and ".join(str((*lf.shape[1:], len(lf))) for lf in (x, y))
        raise LFError(f"img and img2 must have the same shape, got {shapes}")
    return x, y


def _validate_ssim_size(views: Tensor) -> None:
    height, width = views.shape[-2:]
    if min(height, width) < SSIM_WINDOW_SIZE:
        raise LFError(
            f"SSIM requires views of at least {SSIM_WINDOW_SIZE}x{SSIM_WINDOW_SIZE} pixels, "
            f"got {height}x{width}"
        )


def _get_chunk_pixel_count(device: torch.device) -> int:
    """Return a pixel count that fits in a CPU's cache, or that saturates a GPU."""
    return 1 << (18 if device.type == "cpu" else 23)


def _iter_view_chunks(x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Split two (C, U, V, H, W) tensors into corresponding (C, N, H, W) chunks of views."""
    view_count = max(1, _get_chunk_pixel_count(x.device) // x[:, 0, 0].numel())
    return zip(*(lf.flatten(1, 2).split(view_count, 1) for lf in (x, y)), strict=True)


def compute_psnr(
    prediction: np.ndarray | Tensor, target: np.ndarray | Tensor, dim: tuple[int, ...] | None = None
) -> Tensor:
    """Compute the PSNR in dB between two floating-point inputs of one shape, with white at 1.

    Args:
        prediction: An array or tensor of any shape.
        target: The reference, of the same type and shape.
        dim: The axes over which the squared error is averaged. Default: all axes.

    Returns:
        A tensor with the remaining axes. It is infinite where the inputs are identical.
    """
    return -10 * torch.as_tensor(prediction - target).square_().mean(dim).log10()


def _blur_horizontally(images: Tensor) -> Tensor:
    return sum_weighted(images.unfold(-1, SSIM_WINDOW_SIZE, 1).unbind(-1), _GAUSSIAN_KERNEL)


def _blur_vertically(images: Tensor) -> Tensor:
    if images.device.type != "cpu":  # A GPU convolution may use TF32, with a 10-bit mantissa.
        return _blur_horizontally(images.mT).mT
    # With columns as channels, this is a channels-last depthwise convolution: the fastest CPU
    # kernel, and it needs no copy.
    *batch_shape, height, width = images.shape
    columns = images.reshape(-1, height, 1, width).permute(0, 3, 1, 2)
    kernel = torch.tensor(_GAUSSIAN_KERNEL, dtype=images.dtype).view(1, 1, -1, 1)
    with torch.autocast("cpu", enabled=False):
        blurred = F.conv2d(columns, kernel.expand(width, 1, -1, 1), groups=width)
    return blurred.permute(0, 2, 3, 1).reshape(*batch_shape, -1, width)


def _compute_moments(x: Tensor, y: Tensor) -> Tensor:
    """Stack `x + y - 1`, `x - y` and their squares, whose local means determine SSIM.

    This form has less rounding error than the usual five moments. So has the centered sum.
    """
    moments = x.new_empty(4, *x.shape)
    torch.add(x, y, out=moments[0]).sub_(1)
    torch.sub(x, y, out=moments[1])
    torch.square(moments[:2], out=moments[2:])
    return moments


def _sum_ssim_maps(local_moments: Tensor, variants: Iterable[tuple[float, float]]) -> Tensor:
    """Return each variant's SSIM map, summed over the last two axes.

    `local_moments` is the blurred result of `_compute_moments`, and is overwritten.
    """
    total, difference, total_squared, difference_squared = local_moments
    mean_error = difference.square_()  # (mean_x - mean_y)^2
    error_variance = difference_squared.sub_(mean_error)  # var(x - y)
    variance = total_squared.addcmul_(total, total, value=-1).add_(error_variance)  # 2 (vx + vy)
    mean_energy = total.add_(1).square_().add_(mean_error)  # 2 (mean_x^2 + mean_y^2)
    one, sums = local_moments.new_ones(()), []
    for data_range, correction in variants:
        c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
        luminance = one.addcdiv(mean_error, mean_energy + 2 * c1, value=-2)
        structure = one.addcdiv(error_variance, variance + 2 * c2 / correction, value=-2)
        sums.append(luminance.mul_(structure).sum((-2, -1)))
    return torch.stack(sums)


def _compute_ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the (variants, N) SSIMs of (N, H, W) images, which are processed in bands of rows."""
    height, width = (size - SSIM_WINDOW_SIZE + 1 for size in x.shape[1:])
    band_height = max(_get_chunk_pixel_count(x.device) // width, 4 * SSIM_WINDOW_SIZE)
    sums = []
    for top in range(0, height, band_height):
        band = slice(top, top + band_height + SSIM_WINDOW_SIZE - 1)
        moments = _blur_horizontally(_blur_vertically(_compute_moments(x[:, band], y[:, band])))
        sums.append(_sum_ssim_maps(moments, _SSIM_VARIANTS.values()))
    return torch.stack(sums).sum(0) / (height * width)


def compute_view_scores(img: LightField, img2: LightField) -> Tensor:
    """Return the luma PSNR, SSIM and benchmark SSIM of each view: (3, U, V), on the device."""
    lf, lf2 = _prepare_pair(img, img2)
    _validate_ssim_size(lf)
    scores = [
        torch.vstack([compute_psnr(x, y, (0, 2, 3)), _compute_ssim(x[0], y[0])])
        for x, y in _iter_view_chunks(lf, lf2)
    ]
    return torch.cat(scores, dim=1).unflatten(1, lf.shape[1:3])


def score_views(img: LightField, img2: LightField) -> dict[str, np.ndarray]:
    """Return a (U, V) array of luma scores for each of `psnr`, `ssim` and `ssim_benchmark`."""
    scores = compute_view_scores(img, img2).cpu().double().numpy()
    return dict(zip(["psnr", *_SSIM_VARIANTS], scores, strict=True))


def calculate_lf_psnr(img: LightField, img2: LightField, rgb: bool = False) -> float:
    """Calculate the PSNR in dB of each view, and return the mean.

    Args:
        img: A (U, V, H, W, C) array or a ([B,] C, U, V, H, W) tensor. Floats have white at 1.
        img2: The reference, in either layout.
        rgb: Whether to score all three color channels instead of luma.
    """
    chunks = _iter_view_chunks(*_prepare_pair(img, img2, rgb))
    scores = [compute_psnr(x, y, (0, 2, 3)) for x, y in chunks]
    return float(torch.cat(scores).cpu().double().mean())


def calculate_lf_ssim(img: LightField, img2: LightField, benchmark: bool = False) -> float:
    """Calculate the luma SSIM of each view, and return the mean.

    Args:
        img: A (U, V, H, W, C) array or a ([B,] C, U, V, H, W) tensor. Floats have white at 1.
        img2: The reference, in either layout.
        benchmark: Whether to use the variant in published tables, which has a data range of 2.
    """
    return float(score_views(img, img2)["ssim_benchmark" if benchmark else "ssim"].mean())


def calculate_lf_epi_ssim(img: LightField, img2: LightField) -> float:
    """Calculate the mean luma SSIM of all epipolar images, which measures parallax consistency.

    The window is uniform over all views of an epipolar image, and Gaussian along its pixels.

    Args:
        img: A (U, V, H, W, C) array or a ([B,] C, U, V, H, W) tensor. Floats have white at 1.
        img2: The reference, in either layout.
    """
    (lf,), (lf2,) = _prepare_pair(img, img2)
    _validate_ssim_size(lf)
    direction_scores = []
    for axis, blur in ((0, _blur_horizontally), (1, _blur_vertically)):
        scores = []
        for x, y in zip(lf.unbind(axis), lf2.unbind(axis), strict=True):
            moment_sum = _compute_moments(x[0], y[0])
            for view_index in range(1, len(x)):
                moment_sum += _compute_moments(x[view_index], y[view_index])
            moments = blur(moment_sum / len(x))
            scores.append(_sum_ssim_maps(moments, [_SSIM_VARIANTS["ssim"]]) / moments[0].numel())
        direction_scores.append(torch.cat(scores).mean())
    return float(torch.stack(direction_scores).mean())
