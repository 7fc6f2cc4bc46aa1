"""Fusion of consecutive linear layers into one operation. Parameters keep the papers' shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lfsr_plugin.archs import onednn


@dataclass(frozen=True)
class LazyProduct:
    """The unevaluated product `features * gate`, or `features` alone if `gate` is None."""

    features: Tensor
    gate: Tensor | None = None

    def evaluate(self) -> Tensor:
        """Return the product."""
        return self.features if self.gate is None else self.features * self.gate

    def evaluate_with_skip(self, skip: Tensor) -> Tensor:
        """Return `skip` plus the product. With gradients disabled, may overwrite `features`."""
        if self.gate is None:
            return skip + self.features
        out = self.features if onednn.can_run_inplace(skip) else None
        return torch.addcmul(skip, self.features, self.gate, out=out)


def convolve_concatenation(
    inputs: Sequence[LazyProduct], weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Convolve the channel-wise concatenation of (..., H, W, C) `inputs` without allocating it.

    The result is the sum of each input's convolution with its slice of `weight`.
    """
    weights = weight.split([x.features.shape[-1] for x in inputs], dim=1)
    total = onednn.convolve_views(inputs[0].evaluate(), weights[0], bias)
    for x, weight_slice in zip(inputs[1:], weights[1:], strict=True):
        total = onednn.add_convolution(total, x.evaluate(), weight_slice)
    return total


class ConcatConv(nn.Conv2d):
    """A bias-free convolution of the channel-wise concatenation of (..., H, W, C) inputs."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=False)

    def forward(self, *inputs: Tensor) -> Tensor:  # type: ignore[override]
        return convolve_concatenation([LazyProduct(x) for x in inputs], self.weight)


@dataclass(frozen=True)
class LazyAffine:
    """The unevaluated expression `F.linear(cat(inputs), weight, bias) + skip`."""

    inputs: tuple[LazyProduct, ...]
    weight: Tensor
    bias: Tensor
    skip: Tensor | None = None

    def add_skip(self, skip: Tensor) -> "LazyAffine":
        """Return a copy of the expression with the skip connection `skip`."""
        return replace(self, skip=skip)

    def evaluate_with_leaky_relu(self, slope: float) -> Tensor:
        """Return the leaky ReLU of the expression, which must have no skip connection."""
        if onednn.can_run_inplace(self.inputs[0].features):
            # Accumulating in place needs a quarter of the memory of a concatenation.
            total = convolve_concatenation(self.inputs, self.weight[..., None, None], self.bias)
            return F.leaky_relu_(total, slope)
        concatenation = torch.cat([x.evaluate() for x in self.inputs], dim=-1)
        return onednn.apply_linear(concatenation, self.weight, self.bias, slope)


class FusedLinear(nn.Linear):
    """A 1x1 layer on concatenated inputs that folds `LazyAffine` inputs into its own weights.

    The skip connections of all such inputs must be the same tensor, which is then read once.
    """

    def forward(self, inputs: Sequence[Tensor | LazyProduct | LazyAffine]) -> LazyAffine:  # type: ignore[override]
        inputs = [LazyProduct(x) if isinstance(x, Tensor) else x for x in inputs]
        channel_counts = [
            len(x.weight) if isinstance(x, LazyAffine) else x.features.shape[-1] for x in inputs
        ]
        operands, weights, bias, skips = [], [], self.bias, []
        for x, columns in zip(inputs, self.weight.split(channel_counts, dim=1), strict=True):
            if isinstance(x, LazyProduct):
                operands.append(x)
                weights.append(columns)
                continue
            operands += x.inputs
            weights.append(columns @ x.weight)
            bias = bias + columns @ x.bias
            if x.skip is not None:
                skips.append((x.skip, columns))
        if skips:
            operands.append(LazyProduct(skips[0][0]))
            weights.append(torch.stack([columns for _, columns in skips]).sum(0))
        return LazyAffine(tuple(operands), torch.cat(weights, dim=1), bias)


def fuse_pixel_shuffle(expand: Tensor, project: Tensor) -> Tensor:
    """Fuse a layer with the pixel shuffle and the 1x1 projection to one channel that follow it.

    Args:
        expand: The weight or bias of the layer, (C * scale², ...).
        project: The weight of the projection, with C elements.

    Returns:
        The weight or bias of the fused layer, (scale², ...): one output for each subpixel.
    """
    return torch.tensordot(project.flatten(), expand.unflatten(0, (project.numel(), -1)), dims=1)
