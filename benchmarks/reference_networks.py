"""Unoptimized forward passes that follow the papers' equations.

They are the tests' oracle, and the speed baseline when no BasicLFSR checkout is given. Each takes
a network for its weights and a (B, C, U, V, H, W) light field.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from lfsr_plugin.archs import SAMSSR, EPIResNet, LFInterNet
from lfsr_plugin.lightfield.resize import upsample


def apply_on_plane(plane: str, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2-D `function` over the two axes `plane` of (B, C, U, V, Y, X) features."""
    sizes = dict(zip("buvyx", (len(x), *x.shape[2:]), strict=True))
    batch_axes = [axis for axis in "buvyx" if axis not in plane]
    pattern = f"({' '.join(batch_axes)}) c {' '.join(plane)}"
    out = function(rearrange(x, f"b c u v y x -> {pattern}"))
    return rearrange(out, f"{pattern} -> b c u v y x", **{axis: sizes[axis] for axis in batch_axes})


def apply_conv(layer: nn.Module, x: Tensor, dilation: tuple[int, int] = (1, 1)) -> Tensor:
    """Convolve (N, C, H, W) features with the 3x3 kernel of `layer`, keeping their size."""
    return F.conv2d(x, layer.weight, layer.bias, padding=dilation, dilation=dilation)


def apply_pointwise(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply the 1x1 kernel of `layer` along axis 1 of `x`."""
    return F.linear(x.movedim(1, -1), layer.weight.flatten(1), layer.bias).movedim(-1, 1)


def forward_internet(network: LFInterNet, lf: Tensor) -> Tensor:
    """Run LF-InterNet on macro-pixel images, as its paper does."""
    ang_res = network.ang_res

    def extract_spatial(layer: nn.Module, x: Tensor) -> Tensor:  # The paper's SFE.
        return F.conv2d(x, layer.weight, padding=ang_res, dilation=ang_res)

    def extract_angular(layer: nn.Module, x: Tensor) -> Tensor:  # The paper's AFE.
        return F.conv2d(x, layer.weight, stride=ang_res)

    def upsample_angular(layer: nn.Module, x: Tensor) -> Tensor:
        return F.pixel_shuffle(F.conv2d(x, layer.weight), ang_res)

    image = rearrange(lf, "b c u v h w -> b c (h u) (w v)")
    angular = extract_angular(network.angular_stem, image)
    spatial = stem_features = extract_spatial(network.spatial_stem, image)
    angular_outputs, spatial_outputs = [], []
    for group in network.groups:
        for block in group:
            to_angular = torch.cat([angular, extract_angular(block.to_angular, spatial).relu()], 1)
            to_spatial = torch.cat([spatial, upsample_angular(block.to_spatial, angular)], 1)
            angular = angular + apply_pointwise(block.angular, to_angular).relu()
            spatial = spatial + extract_spatial(block.spatial, to_spatial).relu()
        angular_outputs.append(angular)
        spatial_outputs.append(spatial)
    angular = apply_pointwise(network.angular_bottleneck, torch.cat(angular_outputs, 1)).relu()
    x = torch.cat([*spatial_outputs, upsample_angular(network.to_spatial, angular)], 1)
    x = extract_spatial(network.spatial_bottleneck, x).relu() + stem_features
    x = extract_spatial(network.expand, x)
    mosaic = rearrange(x, "b c (h u) (w v) -> b c (u h) (v w)", u=ang_res, v=ang_res)
    sr = network.project(F.pixel_shuffle(mosaic, network.upscale))
    return rearrange(sr, "b c (u h) (v w) -> b c u v h w", u=ang_res, v=ang_res)


def forward_samssr(network: SAMSSR, lf: Tensor) -> Tensor:
    """Run SAMSSR layer by layer, as its paper and docs/networks.md list them."""

    def apply_gate(gate: nn.Module, x: Tensor) -> Tensor:
        return x * gate.excite(gate.squeeze(x.mean((2, 3))).relu()).sigmoid()[..., None, None]

    def forward_mspb(block: nn.Module, x: Tensor) -> Tensor:
        branches = [
            F.leaky_relu(apply_conv(layer, x, dilation), 0.1)
            for layer, dilation in zip(block.branches, [(2, 1), (1, 1), (1, 2)], strict=True)
        ]
        return x + apply_pointwise(block.merge, apply_gate(block.gate, torch.cat(branches, 1)))

    def forward_mdib(block: nn.Module, x: Tensor) -> Tensor:
        branches = [
            F.leaky_relu(apply_on_plane("yx", partial(apply_conv, block.spatial), x), 0.1),
            F.leaky_relu(apply_on_plane("uv", partial(apply_conv, block.angular), x), 0.1),
            apply_on_plane("vx", partial(forward_mspb, block.horizontal), x),
            apply_on_plane("uy", partial(forward_mspb, block.vertical), x),
        ]
        fused = F.leaky_relu(apply_pointwise(block.fuse, torch.cat(branches, 1)), 0.1)
        return x + apply_on_plane(
            "yx", lambda views: apply_gate(block.gate, apply_conv(block.tail, views)), fused
        )

    x = stem_features = apply_on_plane("yx", partial(apply_conv, network.stem), lf)
    for group in network.groups:
        skip = x
        for block in group.blocks:
            x = forward_mdib(block, x)
        x = skip + apply_pointwise(group.tail, x)
    x = stem_features + apply_on_plane("yx", partial(apply_conv, network.tail), x)
    x = apply_pointwise(network.expand, x)
    x = apply_on_plane("yx", nn.PixelShuffle(network.upscale), x)
    return apply_pointwise(network.project, x) + upsample(lf, network.upscale)


def forward_epi_resnet(network: EPIResNet, lf: Tensor) -> Tensor:
    """Run EPIResNet layer by layer, as docs/networks.md lists them."""
    local_mean = F.avg_pool2d(lf.mean((2, 3)), 5, 1, 2, count_include_pad=False)
    x = 4 * (lf - local_mean[:, :, None, None])
    x = apply_on_plane("yx", partial(apply_conv, network.stem), x)
    for block, plane in zip(network.blocks, cycle(["vx", "uy"])):
        gathered = apply_on_plane(plane, partial(apply_conv, block.gather), x)
        x = x + apply_pointwise(block.mix, gathered.relu())
    x = apply_on_plane("yx", partial(apply_conv, network.head), x)
    x = apply_on_plane("yx", nn.PixelShuffle(network.upscale), x)
    return upsample(lf, network.upscale) + x / 4
