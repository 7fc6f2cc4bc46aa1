"""The package's only access to private PyTorch APIs.

These APIs can change in any release. None is imported or called at import time, so a change
breaks only the feature that needs it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

# Operator names for `find_operator`.
ONEDNN_CONVOLUTION = "mkldnn._convolution_pointwise"
ONEDNN_CONVOLUTION_INPLACE = "mkldnn._convolution_pointwise_"
ONEDNN_LINEAR = "mkldnn._linear_pointwise"
CPU_FLASH_ATTENTION = "aten._scaled_dot_product_flash_attention_for_cpu"


def foreach_add_(tensors: list[Tensor], others: Sequence[Tensor]) -> None:
    """Compute `tensors[i] += others[i]` for all `i`."""
    torch._foreach_add_(tensors, list(others))


def foreach_sub(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    """Return `tensors[i] - others[i]` for all `i`."""
    return list(torch._foreach_sub(list(tensors), list(others)))


def foreach_sub_(tensors: list[Tensor], others: Sequence[Tensor]) -> None:
    """Compute `tensors[i] -= others[i]` for all `i`."""
    torch._foreach_sub_(tensors, list(others))


def foreach_mul_(tensors: list[Tensor], factor: float | Tensor) -> None:
    """Multiply each tensor in place by the scalar `factor`."""
    torch._foreach_mul_(tensors, factor)


def is_batch_norm(module: nn.Module) -> bool:
    """Return whether `module` is any variant of batch normalization."""
    return isinstance(module, nn.modules.batchnorm._BatchNorm)


def unwrap_compiled(module: nn.Module) -> nn.Module:
    """Return the module that `torch.compile` wrapped, or `module` if it is not compiled."""
    return getattr(module, "_orig_mod", module)


def shutdown_workers(loader_iterator: Iterator[Any]) -> None:
    """Stop the worker processes of a `DataLoader` iterator, if it has any."""
    getattr(loader_iterator, "_shutdown_workers", lambda: None)()


def has_native_cpu_bf16() -> bool:
    """Return whether the CPU has bfloat16 instructions (AVX-512 BF16 or AMX)."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


@cache
def _query_onednn_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_onednn_bf16() -> bool:
    """Return whether oneDNN has bfloat16 kernels for this CPU, native or emulated."""
    return _query_onednn_bf16()


# Prevents a graph break. `torch.compiler.assume_constant_result` sets the same attribute, but
# imports Dynamo, which takes seconds.
vars(has_onednn_bf16)["_dynamo_marked_constant"] = True


def convolve_onednn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: Sequence[int],
    dilation: Sequence[int],
    slope: float | None,
) -> Tensor:
    """Run a stride-1 oneDNN convolution, fused with a leaky ReLU unless `slope` is None."""
    geometry = padding, [1] * len(dilation), dilation, 1
    activation = ("none", []) if slope is None else ("leaky_relu", [slope])
    return torch.ops.mkldnn._convolution_pointwise(x, weight, bias, *geometry, *activation, "")


def add_onednn_convolution_(
    total: Tensor, x: Tensor, weight: Tensor, padding: Sequence[int]
) -> None:
    """Add the stride-1 2-D convolution of `x` to `total` in place. Both are (N, C, H, W)."""
    torch.ops.mkldnn._convolution_pointwise_.binary(
        total, x, weight, None, padding, [1, 1], [1, 1], 1, "add", 1.0, None, [], None
    )


def compute_conv2d_weight_grad(
    grad: Tensor, x: Tensor, weight: Tensor, padding: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """Return the weight gradient of a stride-1 2-D convolution with output gradient `grad`."""
    geometry, output_mask = ([1, 1], padding, dilation, False, [0, 0], 1), [False, True, False]
    return torch.ops.aten.convolution_backward(grad, x, weight, None, *geometry, output_mask)[1]


def compute_leaky_relu_grad(grad: Tensor, output: Tensor, slope: float) -> Tensor:
    """Return the input gradient of a leaky ReLU from its `output` and the output's gradient."""
    return torch.ops.aten.leaky_relu_backward(grad, output, slope, True)


def find_operator(qualified_name: str) -> Any:
    """Return the overload packet of an operator such as "aten.dot", or None if it is not loaded."""
    namespace, name = qualified_name.split(".")
    return getattr(getattr(torch.ops, namespace), name, None)


def flatten_pytree(value: Any) -> list[Any]:
    """Return the leaves of nested tuples, lists and dictionaries."""
    from torch.utils._pytree import tree_leaves

    return tree_leaves(value)


def observe_operations(callback: Callable[[Any, Any, Any], object]) -> AbstractContextManager[Any]:
    """Return a context that calls `callback(operation, args, result)` after each operation."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class ObserverMode(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return "torch._dynamo" in sys.modules  # Disabling Dynamo would import it, for seconds.

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = func(*args, **(kwargs or {}))
            callback(func, args, result)
            return result

    has_onednn_bf16()  # The query is an operation too; cache it so that it is not observed.
    return ObserverMode()


def find_tensor_constructor(module: str, name: str) -> Callable[..., Tensor] | None:
    """Return a safe equivalent of the tensor constructor that a pickle names, or None."""
    match module, name:
        case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
            return lambda data, offset, shape, strides, *_: data.as_strided(shape, strides, offset)
        case "torch._utils", "_rebuild_parameter":
            return lambda tensor, *_: tensor
    return None
