"""The bicubic baseline."""

import torch
from torch import Tensor

from lfsr_plugin.archs.base import LFNetwork
from lfsr_plugin.archs.registry import register
from lfsr_plugin.lightfield.resize import UPSAMPLE_MARGIN, upsample


@register
class LFBicubic(LFNetwork):
    """Upsamples each view with MATLAB's bicubic interpolation. It has no parameters."""

    per_view = True
    margin = UPSAMPLE_MARGIN

    def __init__(self, upscale: int = 4) -> None:
        super().__init__(upscale)
        # Without a tensor, `device` would not reflect `to()`.
        self.register_buffer("device_marker", torch.empty(0), persistent=False)
        self.floats_per_pixel = 32 + 4 * upscale**2

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        return upsample(lf, self.upscale)
