"""The degradation pipeline, shared by training, validation, testing and comparison."""

import math
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.degradations import jpeg, optics, sensor
from lfsr_plugin.degradations.batch_rng import BatchRNG
from lfsr_plugin.degradations.registry import apply_registered_degradation
from lfsr_plugin.lightfield.color import RGB_TO_YCBCR
from lfsr_plugin.lightfield.color_tensor import to_grayscale
from lfsr_plugin.lightfield.resize import downsample, pad_symmetric

# Standard deviation of the luma for independent unit noise in R, G and B.
_LUMA_NOISE_GAIN = math.hypot(*RGB_TO_YCBCR[0, :3])
# Score files store these texts as part of their protocol.
_DESCRIPTIONS = {
    "bicubic": "MATLAB's antialiased bicubic reduction",
    "camera": "a random camera for each scene (misplaced and vignetted views, blur, aliasing, "
    "hexagonal lenslets, noise, demosaicing, sharpening, JPEG, rounding)",
}


def apply_gaussian_blur(lf: Tensor, sigma: float) -> Tensor:
    """Blur the last two axes of `lf` with an isotropic Gaussian of `sigma` pixels."""
    radius = math.ceil(3 * sigma)
    if not radius:
        return lf
    taps = torch.exp(-0.5 * (torch.arange(-radius, radius + 1, device=lf.device) / sigma) ** 2)
    views = pad_symmetric(pad_symmetric(lf, -2, radius, radius), -1, radius, radius).flatten(0, -3)
    kernel = (taps / taps.sum()).expand(len(views), 1, 1, -1)
    views = F.conv2d(F.conv2d(views[None], kernel, groups=len(views)), kernel.mT, groups=len(views))
    return views.view(lf.shape)


def _apply_rig_artifacts(gt: Tensor, scale: int, batch_rng: BatchRNG) -> Tensor:
    """Apply the artifacts that a network must preserve, and that the target therefore has too."""
    gt = batch_rng.apply_with_probability(0.08, partial(optics.displace_views, scale=scale), gt)
    # Defocused ground truth trains the network to preserve blur that belongs to the scene.
    defocus = partial(sensor.apply_random_blur, min_sigma=0.25 * scale, max_sigma=1.25 * scale)
    gt = batch_rng.apply_with_probability(0.12, defocus, gt)
    gt = batch_rng.apply_with_probability(0.05, optics.apply_view_color_gains, gt)
    return batch_rng.apply_with_probability(0.05, optics.apply_vignetting, gt)


def _simulate_camera(gt: Tensor, scale: int, batch_rng: BatchRNG) -> Tensor:
    """Downsample with a random camera. The probabilities are low, so that many inputs are clean."""
    lq = optics.sample_sensor(gt, scale, batch_rng, lenslet_probability=0.17)
    lq = batch_rng.apply_with_probability(0.42, sensor.add_noise, lq.expand(-1, 3, -1, -1, -1, -1))
    lq = batch_rng.apply_with_probability(0.12, sensor.simulate_demosaicing, lq)
    lq = batch_rng.apply_with_probability(0.08, sensor.blur_chroma, lq)
    lq = batch_rng.apply_with_probability(0.1, sensor.apply_unsharp_mask, lq).clamp(0, 1)
    lq = batch_rng.apply_with_probability(0.24, jpeg.apply_random_jpeg, lq).clamp(0, 1)
    lq = to_grayscale(lq) if gt.shape[1] == 1 else lq
    return batch_rng.apply_with_probability(0.85, sensor.round_to_8_bits, lq)


def _format_range(limits: tuple[float, float]) -> str:
    low, high = sorted(limits)
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


@dataclass(frozen=True)
class Degradation:
    """Blurs, downsamples and adds noise to batches of RGB or luma, on any device.

    Attributes:
        scale: The downsampling factor.
        type: "bicubic", "camera" for a random camera model per sample, or a registered name.
        blur: Range of the sigma of a Gaussian blur, in ground-truth pixels.
        noise: Range of the standard deviation of the noise in each of R, G and B, in 8-bit levels.
    """

    scale: int
    type: str = "bicubic"
    blur: tuple[float, float] = (0, 0)
    noise: tuple[float, float] = (0, 0)

    @property
    def requires_color(self) -> bool:
        """Whether degrading the luma may differ from taking the luma of the degraded RGB."""
        return self.type != "bicubic"

    def __call__(self, gt: Tensor, batch_rng: BatchRNG) -> tuple[Tensor, Tensor]:
        """Degrade `gt`, of shape (B, C, U, V, H, W).

        Returns:
            The input, of shape (B, C, U, V, H / scale, W / scale), and its ground truth. With a
            camera, both have the same view displacements, defocus and gains.
        """
        if self.type == "camera":
            gt = _apply_rig_artifacts(gt, self.scale, batch_rng)
        lq = gt
        if max(self.blur):
            sigmas = [rng.uniform(min(self.blur), max(self.blur)) for rng in batch_rng.generators]
            lq = torch.stack(list(map(apply_gaussian_blur, gt, sigmas)))
        if self.type == "camera":
            lq = _simulate_camera(lq, self.scale, batch_rng)
        elif self.type != "bicubic":
            lq = apply_registered_degradation(self.type, lq, self.scale, batch_rng)
        elif self.scale > 1:
            lq = downsample(lq, self.scale)
        return self.add_noise(lq, batch_rng), gt

    def add_noise(self, lq: Tensor, batch_rng: BatchRNG) -> Tensor:
        """Add Gaussian noise to `lq`, (B, C, U, V, H, W). A dataset's own inputs get only this."""
        if not max(self.noise):
            return lq
        gain = _LUMA_NOISE_GAIN if lq.shape[1] == 1 else 1
        std = batch_rng.draw_uniform(*sorted(self.noise)) / 255 * gain
        return lq + std * batch_rng.draw_normal_like(lq)

    def describe(self) -> str:
        """Return a description of the steps, in order."""
        steps = [_DESCRIPTIONS.get(self.type, f"the custom degradation {self.type}")]
        if self.type == "bicubic" and self.scale == 1:
            steps = ["no spatial reduction"]
        if max(self.blur):
            steps.insert(0, f"a Gaussian blur of sigma {_format_range(self.blur)}")
        if max(self.noise):
            levels = _format_range(self.noise)
            steps.append(f"Gaussian noise of {levels} levels in each of R, G and B")
        return ", then ".join(steps)
