"""An adapter that applies a single-image BasicSR network to each view."""

import math
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork, count_submodules
from lfsr_plugin.archs.registry import register
from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.lightfield.layout import to_image_batch
from lfsr_plugin.lightfield.resize import pad_symmetric
from lfsr_plugin.utils.config import call_with_options, get_signature, validate_arguments

_OPTION_PREFIX = "network_g:network:"
_CHANNEL_KEYS = ("num_in_ch", "num_out_ch", "in_chans")
_CAPTURABLE_TYPES = ("EDSR", "MSRResNet", "RCAN", "SRVGGNetCompact")
_LOCAL_LAYERS = (nn.Conv2d, nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.PixelShuffle)
# Checkpoints do not store `res_scale`. The published EDSR-L has 0.1, and EDSR-M has 1.
_EDSR_L_CHANNELS, _EDSR_L_RESIDUAL_SCALE = 256, 0.1


def _build_image_network(options: dict[str, Any]) -> tuple[nn.Module, dict[str, Any]]:
    """Return a network from BasicSR's registry and its arguments, including the defaults."""
    from basicsr.utils.registry import ARCH_REGISTRY

    name = str(options.get("type"))
    if name not in ARCH_REGISTRY:
        suggestion = suggest_name(name, ARCH_REGISTRY.keys())
        raise LFError(f"{_OPTION_PREFIX}type '{name}' is not registered in BasicSR; {suggestion}")
    arch = ARCH_REGISTRY.get(name)
    defaults = {key: p.default for key, p in get_signature(arch).parameters.items()}
    if "rgb_mean" in defaults:  # EDSR and RCAN subtract an RGB mean, so they need three channels.
        options = options | {key: 3 for key in _CHANNEL_KEYS if key in defaults}
    arguments = validate_arguments(arch, options, _OPTION_PREFIX)
    return call_with_options(arch, arguments, _OPTION_PREFIX), defaults | arguments


def _infer_upscale(state_dict: dict[str, Tensor]) -> int:
    """Multiply the factors of the convolutions that precede the pixel shuffles."""
    keys = [key for key in state_dict if key.startswith("upsample.") and key.endswith("weight")]
    return math.prod(math.isqrt(len(state_dict[k]) // state_dict[k].shape[1]) for k in keys)


def _infer_edsr_or_rcan_options(state_dict: dict[str, Tensor]) -> dict[str, Any]:
    channels, in_channels = state_dict["conv_first.weight"].shape[:2]
    options = {
        "num_in_ch": in_channels,
        "num_out_ch": len(state_dict["conv_last.weight"]),
        "num_feat": channels,
        "upscale": _infer_upscale(state_dict),
    }
    if "body.0.conv1.weight" in state_dict:
        return options | {
            "type": "EDSR",
            "num_block": count_submodules(state_dict, "body"),
            "res_scale": _EDSR_L_RESIDUAL_SCALE if channels >= _EDSR_L_CHANNELS else 1,
        }
    squeezed_channels = len(state_dict["body.0.residual_group.0.rcab.3.attention.1.weight"])
    return options | {
        "type": "RCAN",
        "num_group": count_submodules(state_dict, "body"),
        "num_block": count_submodules(state_dict, "body.0.residual_group"),
        "squeeze_factor": channels // squeezed_channels,
    }


def _infer_swinir_options(state_dict: dict[str, Tensor]) -> dict[str, Any]:
    channels, in_channels = state_dict["conv_first.weight"].shape[:2]
    layer_count = count_submodules(state_dict, "layers")
    groups = [f"layers.{index}.residual_group.blocks" for index in range(layer_count)]
    tables = [state_dict[f"{group}.0.attn.relative_position_bias_table"] for group in groups]
    window_size = (math.isqrt(len(tables[0])) + 1) // 2
    window_count = len(state_dict[f"{groups[0]}.1.attn_mask"])
    if "conv_up2.weight" in state_dict:
        upsampler, upscale = "nearest+conv", 4
    elif "conv_before_upsample.0.weight" in state_dict:
        upsampler, upscale = "pixelshuffle", _infer_upscale(state_dict)
    else:
        subpixel_count = len(state_dict["upsample.0.weight"]) // in_channels
        upsampler, upscale = "pixelshuffledirect", math.isqrt(subpixel_count)
    return {
        "type": "SwinIR",
        "upscale": upscale,
        "in_chans": in_channels,
        "img_size": window_size * math.isqrt(window_count),
        "window_size": window_size,
        "depths": [count_submodules(state_dict, group) for group in groups],
        "embed_dim": channels,
        "num_heads": [table.shape[1] for table in tables],
        "mlp_ratio": len(state_dict[f"{groups[0]}.0.mlp.fc1.weight"]) / channels,
        "upsampler": upsampler,
        "resi_connection": "1conv" if "conv_after_body.weight" in state_dict else "3conv",
    }


@register
class PerView(LFNetwork):
    """Applies a single-image network to each view independently.

    Args:
        network: The type and arguments of a network in BasicSR's `ARCH_REGISTRY`.
        luma: Whether a three-channel network receives the luma in each channel instead of RGB.
    """

    per_view = True

    def __init__(self, network: dict[str, Any], *, luma: bool = False) -> None:
        image_network, arguments = _build_image_network(network)
        super().__init__(arguments.get("upscale", arguments.get("scale", 1)))
        self.network = image_network
        self.image_channels = next((arguments[k] for k in _CHANNEL_KEYS if k in arguments), 3)
        is_single_channel = any(network.get(key) == 1 for key in _CHANNEL_KEYS)
        self.channels = 1 if luma or is_single_channel else self.image_channels
        # SwinIR needs whole windows. RRDBNet, whose argument is `scale`, unshuffles below x4.
        self.size_divisor = arguments.get("window_size") or max(4 // arguments.get("scale", 4), 1)
        convolutions = [m for m in image_network.modules() if isinstance(m, nn.Conv2d)]
        max_channels = max((m.out_channels for m in convolutions), default=64)
        attention_factor = 4 if "window_size" in arguments else 1
        self.floats_per_pixel = max_channels * (8 + self.upscale**2) * attention_factor
        self.capturable = network["type"] in _CAPTURABLE_TYPES
        leaves = [m for m in image_network.modules() if not list(m.children())]
        if self.size_divisor == 1 and all(isinstance(m, _LOCAL_LAYERS) for m in leaves):
            self.margin = 2 + sum(m.dilation[0] * (m.kernel_size[0] // 2) for m in convolutions)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        *_, rows, columns, height, width = lf.shape
        images = to_image_batch(lf).expand(-1, self.image_channels, -1, -1)
        if self.size_divisor > 1:
            images = pad_symmetric(images, 2, 0, -height % self.size_divisor)
            images = pad_symmetric(images, 3, 0, -width % self.size_divisor)
        images = self.network(images.contiguous(memory_format=torch.channels_last))
        images = images[..., : height * self.upscale, : width * self.upscale]
        if self.channels == 1:
            images = images.mean(1, keepdim=True)
        return rearrange(images, "(b u v) c h w -> b c u v h w", u=rows, v=columns)

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        """Detect the super-resolution checkpoints of BasicSR's EDSR, RCAN and SwinIR."""
        if "layers.0.residual_group.blocks.0.attn.qkv.weight" in state_dict:
            return {"network": _infer_swinir_options(state_dict)}
        if {"conv_after_body.weight", "upsample.0.weight"} <= state_dict.keys():
            return {"network": _infer_edsr_or_rcan_options(state_dict)}
        return None

    def convert_state_dict(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.channels < self.image_channels:
            raise LFError(
                f"weights trained on RGB require 3 channels, got {self.channels}; "
                "remove `luma` and set the network's channel options to 3"
            )
        return {f"network.{key}": tensor for key, tensor in state_dict.items()}
