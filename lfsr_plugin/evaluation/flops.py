"""Parameter and multiply-add counts on the standard input: 5x5 views of 32x32 pixels."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal

import torch
from torch import Size, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.lightfield.augment import ORIENTATION_COUNT
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.utils import torch_private

REFERENCE_GRID = (5, 5)
REFERENCE_VIEW_SIZE = 32
NTIRE_MAX_PARAMETERS = 1e6
NTIRE_MAX_OPERATIONS = 20e9
EXTERNAL_KERNEL = "a kernel outside PyTorch"
# The position of `weight` in `torch.<name>`. `torch.nn.functional` passes it by keyword.
_NORM_WEIGHT_INDICES = {"layer_norm": 2, "group_norm": 2, "instance_norm": 1, "batch_norm": 1}

# Operators that papers do not count: allocation, data movement, reduction, normalization,
# resampling and activation.
_ZERO_COST_OPERATORS = re.compile(
    r"""
    (new_)?(empty|zeros|ones|full)\w* | rand\w* | arange | linspace | eye | scalar_tensor | fill
    | zero | lift_fresh\w* | (_to_)?copy | clone | _local_scalar_dense | _unsafe_view | set | resize
    | cat | stack | flip | roll | rot90 | repeat\w* | tri[lu] | unsafe_split\w* | \w+_copy
    | \w*pad\w* | pixel_(un)?shuffle | (native_)?channel_shuffle | im2col | col2im | embedding
    | (_unsafe_)?index\w* | gather | \w*scatter\w* | masked_\w+ | take | where | nonzero
    | sum | mean | var\w* | std\w* | a?m(in|ax)\w* | argm(in|ax) | (nan)?median | any | all | prod
    | cum(sum|prod) | logsumexp | sort | topk | kthvalue | linalg_vector_norm | floor_divide
    | \w*(batch|layer|group|rms|weight)_norm\w* | \w*softmax | \w*pool\w* | \w*dropout
    | _?upsample_\w+ | grid_sampler_\w+ | affine_grid_generator | complex | polar | _assert\w+
    | \w*elu\w* | glu | silu | mish | hard\w+ | soft(plus|shrink) | threshold | log_sigmoid_forward
    """,
    re.VERBOSE,
)


def _count_conv_flops(x: Size, weight: Size, *args: Any, out_shape: Size, **kwargs: Any) -> int:
    return 2 * prod(out_shape) * prod(weight[1:])


def _count_conv_add_flops(addend: Size, *args: Any, **kwargs: Any) -> int:
    return _count_conv_flops(*args, **kwargs)


def _count_fused_flops(x: Size, second: Size, third: Any, *args: Any, **kwargs: Any) -> int:
    """The arguments are (x, addend, weight, ...) or (x, weight, bias, ...), by overload."""
    has_addend = isinstance(third, Size) and len(third) > 1
    return _count_conv_flops(x, third if has_addend else second, **kwargs)


def _count_matmul_flops(left: Size, right: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * prod(left) * (right[-1] if len(right) > 1 else 1)


def _count_addmm_flops(addend: Size, *args: Any, **kwargs: Any) -> int:
    return _count_matmul_flops(*args, **kwargs)


def _count_attention_flops(query: Size, key: Size, value: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * prod(query[:-1]) * key[-2] * (key[-1] + value[-1])


# Operators for which FlopCounterMode has no formula. A formula receives the shapes of the
# operator's arguments and returns two FLOPs per multiply-add.
_FLOP_FORMULAS: dict[str, Callable[..., int]] = {
    "aten.mkldnn_convolution": _count_conv_flops,
    "torchvision.deform_conv2d": _count_conv_flops,
    torch_private.ONEDNN_CONVOLUTION: _count_fused_flops,
    torch_private.ONEDNN_CONVOLUTION_INPLACE: _count_conv_add_flops,
    torch_private.ONEDNN_LINEAR: _count_fused_flops,
    torch_private.CPU_FLASH_ATTENTION: _count_attention_flops,
    **{f"aten.{name}": _count_matmul_flops for name in ("dot", "mv")},
    **{f"aten.{name}": _count_addmm_flops for name in ("addmm_", "addmv", "addbmm", "baddbmm_")},
}


def _get_storage_addresses(values: Any) -> set[int]:
    return {
        leaf.untyped_storage().data_ptr()
        for leaf in torch_private.flatten_pytree(values)
        if isinstance(leaf, Tensor) and leaf.layout == torch.strided and leaf.numel()
    }


@dataclass
class _OperatorCounter:
    """Sums the FLOPs of operators, and collects those without a formula that may have a cost.

    An extension's kernel, such as Mamba's scan, bypasses the dispatcher. It is detected when an
    operator reads a tensor that `empty` allocated and no operator has written.
    """

    formulas: dict[Any, Callable[..., int]]
    flop_count: int = 0
    uncounted_names: set[str] = field(default_factory=set)
    uninitialized_addresses: set[int] = field(default_factory=set)

    def record(self, op: Any, args: Any, result: Any) -> None:
        """Inspect one call of the operator overload `op`."""
        if op.is_view or torch.Tag.inplace_view in op.tags or op.namespace == "profiler":
            return
        name = op.overloadpacket.__name__.removesuffix("_")
        is_zero_cost = op.namespace == "aten" and (
            torch.Tag.pointwise in op.tags or _ZERO_COST_OPERATORS.fullmatch(name)
        )
        if formula := self.formulas.get(op.overloadpacket):
            self.flop_count += formula(*args, out_val=result)
        elif not is_zero_cost:
            self.uncounted_names.add(name.strip("_"))
        if self.uninitialized_addresses:
            self.uninitialized_addresses -= _get_storage_addresses(result)
            reads_only_shape = name.startswith("new_") or name.endswith("_like")
            if not reads_only_shape and self.uninitialized_addresses & _get_storage_addresses(args):
                self.uncounted_names.add(EXTERNAL_KERNEL)
        if "empty" in name:
            self.uninitialized_addresses |= _get_storage_addresses(result)


def _count_fvcore_call(name: str, args: Any, kwargs: dict[str, Any], output: Tensor) -> int:
    """Count one call of `torch.<name>` or `torch.nn.functional.<name>` by fvcore's formula."""

    def get_argument(index: int, key: str) -> Any:
        return kwargs.get(key, args[index] if index < len(args) else None)

    if name in _NORM_WEIGHT_INDICES:
        is_affine = get_argument(_NORM_WEIGHT_INDICES[name], "weight") is not None
        uses_running_statistics = name == "batch_norm" and not get_argument(5, "training")
        return output.numel() * ((1 if uses_running_statistics else 4) + is_affine)
    mode = get_argument(3, "mode") if name == "interpolate" else None
    if name == "adaptive_avg_pool2d" or (mode == "area" and output.ndim == 4):
        return get_argument(0, "input").numel()
    if name == "grid_sample" or mode == "bilinear":
        return 4 * output.numel()
    return output.numel() if mode == "nearest" and output.ndim == 4 else 0


class _FvcoreCounter(TorchFunctionMode):
    """Counts what fvcore adds to the products: normalization, resampling and adaptive pooling.

    It intercepts functions, since these operators are decomposed before they are dispatched.
    """

    count = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if isinstance(output, Tensor):
            name = getattr(func, "__name__", "")
            self.count += _count_fvcore_call(name, args, kwargs or {}, output)
        return output


@contextmanager
def _disable_attention_fastpath() -> Iterator[None]:
    """The fast path runs a transformer layer as one operator, which has no FLOP formula."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def count_multiply_adds(function: Callable[[], object]) -> tuple[int, tuple[str, ...]]:
    """Call `function` and count the multiply-adds of its convolutions and matrix products.

    Returns:
        The count, which includes kernel taps on padding, and the sorted names of the operators
        that could not be counted.
    """
    formulas = {
        operator: formula
        for name, formula in _FLOP_FORMULAS.items()
        if (operator := torch_private.find_operator(name)) is not None
    }
    # Only its formulas are used, because running under `FlopCounterMode` imports Dynamo.
    counter = _OperatorCounter(FlopCounterMode(custom_mapping=formulas).flop_registry)
    observer = torch_private.observe_operations(counter.record)
    with torch.no_grad(), _disable_attention_fastpath(), observer:
        function()
    return counter.flop_count // 2, tuple(sorted(counter.uncounted_names))


def _count_forward_pass(
    network: LFNetwork, grid: Grid, size: tuple[int, int]
) -> tuple[int, tuple[str, ...]]:
    generator = torch.Generator().manual_seed(0)
    lf = torch.rand(1, network.channels, *grid, *size, generator=generator).to(network.device)
    return count_multiply_adds(lambda: network.eval()(lf))


def count_executed_multiply_adds(network: LFNetwork, grid: Grid, size: tuple[int, int]) -> int:
    """Count the multiply-adds of one forward pass on `grid` (U, V) views of `size` (H, W)."""
    return _count_forward_pass(network, grid, size)[0]


@dataclass(frozen=True)
class Cost:
    """The size and computational cost of a network. The field names are keys of `scores.json`.

    Attributes:
        parameters: The number of parameters.
        multiply_adds: The count layer by layer, as papers report it.
        executed_multiply_adds: The count after linear layers are fused.
        fvcore_operations: `multiply_adds` plus fvcore's counts for normalization, resampling and
            adaptive pooling. NTIRE's limit applies to this count.
        uncounted: Operators that could not be counted. If any, the counts are lower bounds.
        grid: The (U, V) grid of the input that was counted.
    """

    parameters: int
    multiply_adds: int
    executed_multiply_adds: int
    fvcore_operations: int
    uncounted: tuple[str, ...] = ()
    grid: Grid = REFERENCE_GRID

    @property
    def ntire_limits(self) -> Literal["within", "over", "unknown"]:
        """The status with respect to the limits of NTIRE's efficiency track."""
        if self.parameters > NTIRE_MAX_PARAMETERS:
            return "over"
        if self.grid != REFERENCE_GRID:
            return "unknown"
        if self.fvcore_operations > NTIRE_MAX_OPERATIONS:
            return "over"
        return "unknown" if self.uncounted else "within"

    @property
    def within_ntire_limits(self) -> bool:
        """Whether the network is known to be within both limits."""
        return self.ntire_limits == "within"


def measure_cost(network: LFNetwork, self_ensemble: bool = False) -> Cost:
    """Count the parameters of `network` and its multiply-adds on the standard input.

    Args:
        network: It is set to eval mode. If it has a fixed grid, it is counted on that grid.
        self_ensemble: Whether to count one forward pass for each of the 8 orientations.
    """
    grid = network.grid if network.fixed_grid and network.grid else REFERENCE_GRID
    with _FvcoreCounter() as fvcore_counter:
        executed, uncounted = _count_forward_pass(network, grid, (REFERENCE_VIEW_SIZE,) * 2)
    layerwise = network.count_multiply_adds(grid, REFERENCE_VIEW_SIZE**2) or executed
    pass_count = ORIENTATION_COUNT if self_ensemble else 1
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    return Cost(
        parameters=parameter_count,
        multiply_adds=pass_count * layerwise,
        executed_multiply_adds=pass_count * executed,
        fvcore_operations=pass_count * (layerwise + fvcore_counter.count),
        uncounted=uncounted,
        grid=grid,
    )
