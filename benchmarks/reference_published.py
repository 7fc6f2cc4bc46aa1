"""Unoptimized forward passes of DistgSSR, DistgASR, EPIT and LFT, as in `reference_networks`.

Attention is computed between all tokens, with a mask.
"""

from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from benchmarks.reference_networks import apply_conv, apply_on_plane, apply_pointwise
from lfsr_plugin.archs import EPIT, LFT, DistgASR, DistgSSR, LFNetwork

_MOSAIC, _MACRO_PIXELS, _VIEWS = "b c (u h) (v w)", "b c (h u) (w v)", "b c u v h w"


def _extract_features(block: nn.Module, x: Tensor, ang_res: int, slope: float) -> list[Tensor]:
    """Return the angular, horizontal and vertical features of the macro-pixel image `x`."""

    def apply_branch(branch: nn.Module, image: Tensor, **geometry: object) -> Tensor:
        features = F.leaky_relu(F.conv2d(image, branch.extract.weight, **geometry), 0.1)
        return F.leaky_relu(apply_pointwise(branch.expand, features), slope)

    def extract_epipolar(image: Tensor) -> Tensor:
        padding = 0, ang_res * (ang_res - 1) // 2
        features = apply_branch(block.epipolar, image, stride=(1, ang_res), padding=padding)
        return rearrange(features, "b (v c) h w -> b c h (w v)", v=ang_res)

    angular = F.pixel_shuffle(apply_branch(block.angular, x, stride=ang_res), ang_res)
    return [angular, extract_epipolar(x), extract_epipolar(x.mT).mT]


def forward_distgssr(network: DistgSSR, lf: Tensor) -> Tensor:
    """Run DistgSSR on macro-pixel images, as its paper does."""
    ang_res, activate = network.ang_res, partial(F.leaky_relu, negative_slope=0.1)
    convolve = partial(apply_conv, dilation=(ang_res, ang_res))
    x = stem_features = convolve(network.stem, rearrange(lf, f"{_VIEWS} -> {_MACRO_PIXELS}"))
    for group in network.groups:
        skip = x
        for block in group.blocks:
            spatial = activate(convolve(block.spatial[1], activate(convolve(block.spatial[0], x))))
            features = torch.cat([spatial, *_extract_features(block, x, ang_res, 0.1)], 1)
            x = x + convolve(block.tail, activate(apply_pointwise(block.fuse, features)))
        x = skip + convolve(group.tail, x)
    x = stem_features + convolve(network.tail, x)
    x = rearrange(x, f"{_MACRO_PIXELS} -> {_MOSAIC}", u=ang_res, v=ang_res)
    sr = network.project(F.pixel_shuffle(network.expand(x), network.upscale))
    mosaic = rearrange(lf, f"{_VIEWS} -> {_MOSAIC}")
    sr = sr + F.interpolate(mosaic, scale_factor=network.upscale, mode="bilinear")
    return rearrange(sr, f"{_MOSAIC} -> {_VIEWS}", u=ang_res, v=ang_res)


def forward_distgasr(network: DistgASR, lf: Tensor) -> Tensor:
    """Run DistgASR on macro-pixel images, as its paper does."""
    input_size, output_size = lf.shape[2], network.ang_res
    convolve = partial(apply_conv, dilation=(input_size, input_size))
    x = convolve(network.stem, rearrange(lf, f"{_VIEWS} -> {_MACRO_PIXELS}"))
    group_outputs = []
    for group in network.groups:
        block_outputs = [x]
        for block in group.blocks:
            features = torch.cat([x, *_extract_features(block, x, input_size, 1)], 1)
            x = F.leaky_relu(apply_pointwise(block.squeeze, features), 0.1)
            x = x + convolve(block.spatial[1], F.leaky_relu(convolve(block.spatial[0], x), 0.1))
            block_outputs.append(x)
        x = apply_pointwise(group.fuse, torch.cat(block_outputs, 1))
        group_outputs.append(x)
    x = apply_pointwise(network.fuse, torch.cat(group_outputs, 1))
    x = F.leaky_relu(F.conv2d(x, network.collapse.weight, stride=input_size), 0.1)
    x = F.pixel_shuffle(network.expand(x), output_size)
    x = apply_conv(network.project, x, (output_size, output_size))
    return rearrange(x, f"{_MACRO_PIXELS} -> {_VIEWS}", u=output_size, v=output_size)


def _apply_transformer(
    layer: nn.Module, images: Tensor, radii: tuple[int, int], position: Tensor | float = 0
) -> Tensor:
    """Transform the pixels of (N, C, H, W) `images`, each attending within `radii` per axis."""
    indices = torch.cartesian_prod(*map(torch.arange, images.shape[2:]))
    mask = ((indices[:, None] - indices).abs() <= torch.tensor(radii)).all(-1).to(images.device)
    tokens, normalized = (
        images.flatten(2).mT,
        layer.attention_norm((images + position).flatten(2).mT),
    )
    query, key, value = (
        rearrange(F.linear(x, weight), "n t (head d) -> n head t d", head=8)
        for x, weight in zip(
            (normalized, normalized, tokens), layer.qkv.weight.chunk(3), strict=True
        )
    )
    attended = F.scaled_dot_product_attention(query, key, value, mask)
    tokens = tokens + layer.merge_heads(rearrange(attended, "n head t d -> n t (head d)"))
    tokens = tokens + layer.reduce(layer.expand(layer.feed_forward_norm(tokens)).relu())
    tokens = layer.project(tokens) if layer.project else tokens
    return tokens.mT.unflatten(2, images.shape[2:])


def _apply_conv_stack(layers: nn.Sequential, x: Tensor, last_slope: float) -> Tensor:
    for layer, slope in zip(layers, (0.2, 0.2, last_slope), strict=True):
        x = F.leaky_relu(apply_on_plane("yx", partial(apply_conv, layer), x), slope)
    return x


def _forward_stem(network: LFNetwork, lf: Tensor) -> Tensor:
    x = apply_on_plane("yx", partial(apply_conv, network.stem), lf)
    return x + _apply_conv_stack(network.stem_convs, x, 0.2)


def _forward_head(network: LFNetwork, lf: Tensor, x: Tensor) -> Tensor:
    x = apply_pointwise(network.expand, rearrange(x, f"{_VIEWS} -> {_MOSAIC}"))
    x = apply_conv(network.project, F.leaky_relu(F.pixel_shuffle(x, network.upscale), 0.2))
    bicubic = partial(F.interpolate, scale_factor=network.upscale, mode="bicubic")
    residual = rearrange(x, f"{_MOSAIC} -> {_VIEWS}", u=lf.shape[2], v=lf.shape[3])
    return residual + apply_on_plane("yx", bicubic, lf)


def forward_epit(network: EPIT, lf: Tensor) -> Tensor:
    """Run EPIT, with masked attention over each entire epipolar image."""
    x = stem_features = _forward_stem(network, lf)
    for block in network.blocks:
        skip = x
        transform = partial(_apply_transformer, block.layer, radii=(max(lf.shape[2:4]), 5))
        for plane in ("uy", "vx"):
            x = apply_on_plane(plane, transform, apply_pointwise(block.embed, x))
            x = skip + _apply_conv_stack(block.conv, x, 1)
    return _forward_head(network, lf, x + stem_features)


def forward_lft(network: LFT, lf: Tensor) -> Tensor:
    """Run LFT, with masked attention over each entire view."""
    x = stem_features = _forward_stem(network, lf)
    _, channels, rows, columns, height, width = x.shape

    def encode(length: int) -> Tensor:
        exponents = 2 * torch.arange(channels // 2)[:, None] / channels
        angles = torch.arange(length) / 10000**exponents
        return torch.cat([angles.sin(), angles.cos()]).to(x.device)

    view_position = encode(rows * columns).view(1, channels, rows, columns)
    pixel_position = (encode(height)[None, :, :, None] + encode(width)[None, :, None]) / 2
    for block in network.blocks:
        angular, embed = block.angular.layer, partial(apply_conv, block.spatial.embed)
        transform = partial(_apply_transformer, angular, radii=(rows, columns))
        x = apply_on_plane("uv", partial(transform, position=view_position), x)
        transform = partial(_apply_transformer, block.spatial.layer, radii=(2, 2))
        x = apply_on_plane("yx", embed, x)
        x = apply_on_plane("yx", partial(transform, position=embed(pixel_position)), x)
    return _forward_head(network, lf, x + stem_features)
