"""Convolutions and matrix products that dispatch to fast oneDNN kernels on the CPU.

Each function is equivalent to a standard PyTorch operation, and falls back to it on other devices
and dtypes. A `slope` appends a leaky ReLU, which oneDNN applies while the result is in the cache.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lfsr_plugin.utils import torch_private

Dilation = Sequence[int]

_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def _get_autocast_device_type(x: Tensor) -> str:
    return "cpu" if x.is_meta else x.device.type  # The meta device has no autocast.


def get_compute_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype to which autocast would cast `x`, or `x.dtype` if autocast is disabled."""
    device_type = _get_autocast_device_type(x)
    is_cast = torch.is_autocast_enabled(device_type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(device_type) if is_cast else x.dtype


def disable_autocast(x: Tensor) -> torch.autocast:
    """Return a context that disables autocast on the device of `x`.

    Use it for layers that carry pixel values, which half precision would quantize visibly.
    """
    return torch.autocast(_get_autocast_device_type(x), enabled=False)


def _can_use_onednn(x: Tensor) -> bool:
    if not (x.is_cpu and _HAS_ONEDNN):
        return False
    dtype = get_compute_dtype(x)
    is_bf16 = dtype == torch.bfloat16 and torch_private.has_onednn_bf16()
    if torch.compiler.is_compiling():
        # The compiler would select kernels that compute some bf16 weight gradients incorrectly.
        return is_bf16 and torch.is_grad_enabled()
    return is_bf16 or dtype == torch.float32


def can_run_inplace(x: Tensor) -> bool:
    """Return whether gradients are disabled and `x` is supported by the in-place oneDNN kernels."""
    return not torch.is_grad_enabled() and _can_use_onednn(x)


def _get_same_padding(weight: Tensor, dilation: Dilation) -> list[int]:
    return [step * (size // 2) for step, size in zip(dilation, weight.shape[2:], strict=True)]


def _transpose_kernel(weight: Tensor) -> Tensor:
    """Return the kernel of the transposed convolution."""
    return weight.transpose(0, 1).flip(list(range(2, weight.ndim)))


def _to_channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def _convolve_onednn(
    x: Tensor, weight: Tensor, bias: Tensor | None, dilation: Dilation, slope: float | None
) -> Tensor:
    # For one volume with short leading axes, F.conv3d selects a kernel that is ten times slower.
    padding = _get_same_padding(weight, dilation)
    return torch_private.convolve_onednn(x, weight, bias, padding, dilation, slope)


def _compute_weight_grad_2d(grad: Tensor, x: Tensor, weight: Tensor, dilation: Dilation) -> Tensor:
    in_channels = x.shape[1]
    if x.dtype == torch.bfloat16 and dilation[0] > 1 and in_channels % 16:
        # With dilated rows, oneDNN is only correct if the channels fill its 16-element vectors.
        x, weight = (F.pad(t, (0, 0, 0, 0, 0, -in_channels % 16)) for t in (x, weight))
    grad, x = _to_channels_last(grad), _to_channels_last(x)
    padding = _get_same_padding(weight, dilation)
    weight_grad = torch_private.compute_conv2d_weight_grad(grad, x, weight, padding, dilation)
    return weight_grad[:, :in_channels]


def _compute_weight_grad(grad: Tensor, x: Tensor, weight: Tensor, dilation: Dilation) -> Tensor:
    if weight.ndim == 4:
        return _compute_weight_grad_2d(grad, x, weight, dilation)
    # The 3-D kernels are slower, and some read out of bounds in bf16. Reduce to 2-D: merge the axis
    # with kernel size 1 into the batch, and use the longer of the other two as the image width.
    unconvolved = 2 + weight.shape[2:].index(1)
    short, long = (axis for axis in (2, 3, 4) if axis != unconvolved)
    if x.size(short) > x.size(long):
        short, long = long, short
    order = 0, unconvolved, short, long, 1
    grad, x = (t.permute(order).flatten(0, 1).movedim(-1, 1) for t in (grad, x))
    kernel = weight.permute(0, 1, short, long, unconvolved)[..., 0]
    grad_2d = _compute_weight_grad_2d(grad, x, kernel, (dilation[short - 2], dilation[long - 2]))
    return grad_2d[..., None].movedim((2, 3, 4), (short, long, unconvolved))


class _OneDNNConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        dilation: Dilation,
        slope: float | None,
    ) -> Tensor:
        out = _convolve_onednn(x, weight, bias, dilation, slope)
        ctx.save_for_backward(x, weight, None if slope is None else out)
        ctx.dilation, ctx.slope = dilation, slope
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, weight, out = ctx.saved_tensors
        needs_x_grad, needs_weight_grad, needs_bias_grad, *_ = ctx.needs_input_grad
        grad = _to_channels_last(grad)
        if out is not None:
            grad = _to_channels_last(torch_private.compute_leaky_relu_grad(grad, out, ctx.slope))
        x_grad = weight_grad = None
        if needs_x_grad:
            x_grad = _convolve_onednn(grad, _transpose_kernel(weight), None, ctx.dilation, None)
        # With fewer output than input channels, the transposed problem is twice as fast.
        if needs_weight_grad and weight.shape[0] < weight.shape[1]:
            transposed_grad = _compute_weight_grad(x, grad, _transpose_kernel(weight), ctx.dilation)
            weight_grad = _transpose_kernel(transposed_grad)
        elif needs_weight_grad:
            weight_grad = _compute_weight_grad(grad, x, weight, ctx.dilation)
        bias_grad = grad.movedim(1, -1).flatten(0, -2).sum(0) if needs_bias_grad else None
        return x_grad, weight_grad, bias_grad, None, None


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, dilation: Dilation, slope: float | None = None
) -> Tensor:
    """Apply a convolution with "same" padding to channels-last images or volumes.

    Args:
        x: Images (N, H, W, C) or volumes (N, D, H, W, C).
        weight: Kernel as for `F.conv2d` or `F.conv3d`. A 3-D kernel must have an axis of size 1.
        bias: Optional bias, (out_channels,).
        dilation: Dilation for each spatial axis.
        slope: Negative slope of a leaky ReLU on the result, or None for no activation.

    Returns:
        A tensor of the shape of `x`, with out_channels in the last axis.
    """
    x = x.movedim(-1, 1)
    if _can_use_onednn(x):
        dtype = get_compute_dtype(x)
        x, weight = _to_channels_last(x.to(dtype)), weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        # With one input channel the memory format is ambiguous, so the output may be
        # channels-first.
        return (
            _OneDNNConvolution.apply(x, weight, bias, dilation, slope).movedim(1, -1).contiguous()
        )
    conv = F.conv2d if x.ndim == 4 else F.conv3d
    out = conv(x, weight, bias, padding=_get_same_padding(weight, dilation), dilation=dilation)
    return (out if slope is None else F.leaky_relu_(out, slope)).movedim(1, -1)


def convolve_views(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, slope: float | None = None
) -> Tensor:
    """Apply `convolve`, without dilation, to the H and W axes of (..., H, W, C) features."""
    return convolve(x.flatten(0, -4), weight, bias, (1, 1), slope).reshape(*x.shape[:-1], -1)


def apply_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, slope: float | None = None
) -> Tensor:
    """Apply `F.linear` to (..., C) features. On AMD CPUs, oneDNN is twice as fast as BLAS."""
    if _can_use_onednn(x):
        row = x.reshape(1, 1, -1, x.shape[-1])  # oneDNN is up to twice as fast on one long row.
        return convolve_views(row, weight[..., None, None], bias, slope).view(*x.shape[:-1], -1)
    out = F.linear(x, weight, bias)
    return out if slope is None else F.leaky_relu(out, slope)


def add_convolution(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Return `total + convolve_views(x, weight)`. Without gradients, may overwrite `total`."""
    if not (can_run_inplace(x) and total.is_contiguous()):
        return total + convolve_views(x, weight)
    output = total.flatten(0, -4).movedim(-1, 1)
    images = _to_channels_last(x.flatten(0, -4).to(total.dtype).movedim(-1, 1))
    padding = _get_same_padding(weight, (1, 1))
    torch_private.add_onednn_convolution_(output, images, weight.to(total.dtype), padding)
    return total


def reduce_mean(x: Tensor, dim: int) -> Tensor:
    """Return `x.mean(dim, keepdim=True)`, without its fp32 copy of bf16 or full-size gradient."""
    if _can_use_onednn(x):
        return x.sum(dim, keepdim=True) / x.shape[dim]
    return x.mean(dim, keepdim=True)


def add_skip(update: Tensor, skip: Tensor) -> Tensor:
    """Return `update + skip`. With gradients disabled, may overwrite `update`.

    Allocating the result takes longer than the addition.
    """
    is_reusable = can_run_inplace(update) and update.dtype == skip.dtype
    return update.add_(skip) if is_reusable else update + skip
