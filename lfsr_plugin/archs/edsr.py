"""EDSR (Lim et al., CVPR Workshops 2017) in the form that light-field papers use as a baseline.

Unlike BasicSR's EDSR-L, it takes luma, subtracts no mean, and upsamples with 1x1 convolutions.
"""

from typing import Any, ClassVar

import torch
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork, count_submodules, validate_positive
from lfsr_plugin.archs.registry import register
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.layout import to_image_batch

_RESIDUAL_SCALE = 0.1


def _make_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


class ResidualBlock(nn.Sequential):
    """Two convolutions around a ReLU, scaled and added to the input."""

    def __init__(self, channels: int) -> None:
        first, second = _make_conv3x3(channels, channels), _make_conv3x3(channels, channels)
        super().__init__(first, nn.ReLU(inplace=True), second)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(super().forward(x), alpha=_RESIDUAL_SCALE)


@register
class LumaEDSR(LFNetwork):
    """Upscales the luma of each view independently. BasicLFSR's EDSR checkpoints load into it.

    Args:
        upscale: Spatial scale factor: 2, 4 or 8.
        num_feat: Number of feature channels.
        num_block: Number of residual blocks.
    """

    per_view = capturable = True
    key_replacements: ClassVar = {
        r"^init_feature": "stem",
        r"^body\.body\.(\d+)(\.body)?": r"body.\1",
        r"^upscale": "head",
    }

    def __init__(self, upscale: int = 4, num_feat: int = 256, num_block: int = 32) -> None:
        super().__init__(upscale)
        validate_positive(num_feat=num_feat, num_block=num_block)
        if upscale not in (2, 4, 8):
            raise LFError(f"upscale must be 2, 4 or 8, got {upscale}")
        self.margin = 2 * num_block + 3
        self.floats_per_pixel = num_feat * (8 + 2 * upscale**2)
        self.stem = _make_conv3x3(1, num_feat)
        blocks = (ResidualBlock(num_feat) for _ in range(num_block))
        self.body = nn.Sequential(*blocks, _make_conv3x3(num_feat, num_feat))
        self.head = nn.Sequential()
        for _ in range(upscale.bit_length() - 1):
            self.head.extend([nn.Conv2d(num_feat, 4 * num_feat, 1), nn.PixelShuffle(2)])
        self.head.append(_make_conv3x3(num_feat, 1))

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        x = skip = self.stem(to_image_batch(lf)).contiguous(memory_format=torch.channels_last)
        for block in self.body:
            x = self.run_block(block, x)
        pattern = "(b u v) c h w -> b c u v h w"
        return rearrange(self.head(x + skip), pattern, u=lf.shape[2], v=lf.shape[3])

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        return cls.verify_arguments(
            state_dict,
            upscale=2 ** (count_submodules(state_dict, "upscale") - 1),
            num_feat=len(state_dict["init_feature.weight"]),
            num_block=count_submodules(state_dict, "body.body") - 1,
        )
