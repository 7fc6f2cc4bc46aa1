"""The base class of light-field networks."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.utils.config import get_signature

MAX_SCALE = 8


def is_serializable(value: object) -> bool:
    """Return whether `value` is built-in data that `torch.load(weights_only=True)` restores."""
    if type(value) in (list, tuple):
        return all(map(is_serializable, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return all(map(is_serializable, value.items()))
    return value is None or type(value) in (bool, int, float, str)


def _bind_arguments(
    constructor: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments of a constructor call by name, without non-serializable defaults."""
    call = get_signature(constructor).bind_partial(None, *args, **kwargs)
    call.apply_defaults()
    arguments = {}
    for name, value in list(call.arguments.items())[1:]:
        parameter = call.signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments.update(value)
        elif parameter.kind is parameter.VAR_POSITIONAL or name == "type":
            continue  # An option file cannot pass these.
        elif is_serializable(value) or value is not parameter.default:
            arguments[name] = value
    # Copy the values, since the constructor may mutate them.
    return {name: deepcopy(v) if is_serializable(v) else v for name, v in arguments.items()}


class LFNetwork(nn.Module):
    """Base class of networks that map (B, C, U, V, H, W) to (B, C, U, V, H * upscale, W * upscale).

    A subclass implements `forward` and overrides the attributes that differ from these defaults.

    Args:
        upscale: Spatial scale factor, from 1 to `MAX_SCALE`.
    """

    arguments: dict[str, Any]
    """The constructor's arguments, recorded for checkpoints."""
    channels = 1
    """Number of input and output channels: 1 for luma, 3 for RGB."""
    grid: Grid | None = None
    """The training grid. Inference splits larger grids into windows."""
    fixed_grid = False
    """Whether `grid` is the only grid that the network accepts."""
    output_grid: Grid | None = None
    """The grid of the output if it differs from that of the input, as in angular SR."""
    largest_side = 0
    """Maximum views per axis that one pass handles about as accurately as the training grid.

    If it is nonzero, windows never overlap, so each view is processed once.
    """
    half_precision = False
    """Whether half precision is known to lose under 0.02 dB, so that inference may select it."""
    per_view = False
    """Whether each output view depends only on the corresponding input view."""
    margin: int | None = None
    """Radius of the receptive field in input pixels, or None if it covers the whole view."""
    tile_margin: int | None = None
    """The margin of tiles in input pixels, if less than `margin` is known to keep the score."""
    mirror_padding = 0
    """Input pixels by which inference mirrors each view at its borders.

    Published networks are scored on mirror-padded tiles, and some fail at an unpadded border.
    """
    deblurs = False
    """Whether the network removes lens blur and noise, so that `upscale` checks its output."""
    floats_per_pixel = 1024
    """Peak inference memory in floats, per input pixel of each view."""
    published_tiles = False
    """Whether the network is only known to work on BasicLFSR's 32x32 tiles."""
    capturable = False
    """Whether a training step can be captured as a CUDA graph and replayed.

    This requires that `forward` runs the same operations for all inputs of one shape, copies no
    value between host and device, and uses no Python RNG.
    """
    first_stage_name: str | None = None
    """Name of the argument and submodule that hold a frozen backbone, if the network has one."""
    checkpointing = False
    """Whether `run_block` recomputes activations in the backward pass."""
    key_replacements: ClassVar[dict[str, str]] = {}
    """Patterns of published state-dict keys and their replacements, applied in this order."""

    def __new__(cls, *args: Any, **kwargs: Any) -> "LFNetwork":
        network = super().__new__(cls)
        network.__dict__["arguments"] = _bind_arguments(cls.__init__, args, kwargs)
        return network

    def __init__(self, upscale: int) -> None:
        super().__init__()
        if not 1 <= upscale <= MAX_SCALE:
            raise LFError(f"upscale must be between 1 and {MAX_SCALE}, got {upscale}")
        self.upscale = upscale

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`. Of several outputs for deep supervision, evaluation keeps the last."""
        output = super().__call__(*args, **kwargs)
        return output[-1] if isinstance(output, list | tuple) and not self.training else output

    @property
    def options(self) -> dict[str, Any]:
        """The `network_g` options that rebuild this network."""
        return {"type": type(self).__name__, **self.arguments}

    @property
    def device(self) -> torch.device:
        """The device of the first parameter or buffer, or the CPU if there is none."""
        tensors = chain(self.parameters(), self.buffers())
        return next((tensor.device for tensor in tensors), torch.device("cpu"))

    def copy_input_requirements(self, network: "LFNetwork") -> None:
        """Copy the attributes that determine the windows and tiles of a wrapped `network`."""
        self.grid, self.fixed_grid = network.grid, network.fixed_grid
        self.published_tiles, self.mirror_padding = network.published_tiles, network.mirror_padding
        self.tile_margin, self.half_precision = network.tile_margin, network.half_precision

    def set_training_grid(self, grid: Grid) -> None:
        """Record `grid` as the training grid, unless the network has a fixed grid."""
        if not self.fixed_grid:
            self.grid = grid

    def init_weights(self) -> None:
        """Initialize and freeze layers for faster convergence; `train:quick_start` calls this.

        An override must not change the architecture or the shapes of the parameters.
        """

    def iter_columns(self, lf: Tensor) -> Iterator[Tensor]:
        """Yield the output for `lf` by view column, as (B, C, U, 1, H', W') tensors.

        Override this to compute the columns lazily, which reduces peak memory.
        """
        yield from self(lf).split(1, dim=3)

    def get_margin(self, grid: Grid) -> int | None:
        """Return `margin` for inputs with `grid` views."""
        return self.margin

    def count_multiply_adds(self, grid: Grid, pixel_count: int) -> int | None:
        """Count the multiply-adds of one pass without layer fusion, as papers report them.

        Args:
            grid: Number of view rows and columns.
            pixel_count: Number of input pixels per view.

        Returns:
            The count, or None if it equals that of the executed operations.
        """
        return None

    def forward_frozen(self, lf: Tensor) -> tuple[Tensor, ...]:
        """Run the frozen backbone, if there is one, and return the inputs of `forward_trainable`.

        They are (B, N, U, V, H, W) tensors, which training may cache and flip.
        """
        return (lf,)

    def forward_trainable(self, *inputs: Tensor) -> Tensor:
        """Compute the network's output from the tensors that `forward_frozen` returned."""
        return self(*inputs)

    def run_block(self, block: nn.Module, *inputs: Any) -> Any:
        """Return `block(*inputs)`, with activation checkpointing if it is enabled."""
        if self.checkpointing and self.training:
            return checkpoint(block, *inputs, use_reentrant=False)
        return block(*inputs)

    def check_input(self, lf: Tensor) -> None:
        """Raise `LFError` unless `lf` is (B, `channels`, U, V, H, W) with a supported grid."""
        if lf.ndim != 6 or lf.shape[1] != self.channels:
            raise LFError(
                f"{type(self).__name__} requires input of shape (B, {self.channels}, U, V, H, W), "
                f"got {tuple(lf.shape)}"
            )
        self.check_grid((lf.shape[2], lf.shape[3]))

    def check_grid(self, grid: Grid) -> None:
        """Raise `LFError` if the network has a fixed grid other than `grid`."""
        if self.fixed_grid and self.grid and grid != self.grid:
            raise LFError(
                f"{type(self).__name__} requires {self.grid[0]}x{self.grid[1]} views, "
                f"got {grid[0]}x{grid[1]}"
            )

    def convert_state_dict(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a third-party `state_dict` with its keys renamed to this network's."""
        return rename_keys(state_dict, self.key_replacements)

    @classmethod
    def infer_arguments(cls, state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
        """Return the constructor's arguments for a third-party `state_dict`, from its shapes.

        For another network's weights, an override returns None or raises `KeyError`.
        """
        return None

    @classmethod
    def verify_arguments(
        cls, state_dict: dict[str, Tensor], **arguments: Any
    ) -> dict[str, Any] | None:
        """Return `arguments` if they give exactly the keys and shapes of `state_dict`, or None.

        Many published networks extend another one and keep its key names.
        """
        with torch.random.fork_rng(devices=[]):
            network = cls(**arguments)
        expected, actual = (
            {key: tensor.shape for key, tensor in tensors.items()}
            for tensors in (network.state_dict(), network.convert_state_dict(state_dict))
        )
        return arguments if actual == expected else None


def rename_keys(
    state_dict: dict[str, Tensor], replacements: Mapping[str, str]
) -> dict[str, Tensor]:
    """Apply each regular expression of `replacements`, in order, to the keys of `state_dict`."""
    for pattern, replacement in replacements.items():
        state_dict = {re.sub(pattern, replacement, k): v for k, v in state_dict.items()}
    return state_dict


def count_submodules(state_dict: dict[str, Tensor], prefix: str) -> int:
    """Return the number of distinct names that follow `prefix` and a dot in the keys."""
    keys = (key.removeprefix(f"{prefix}.") for key in state_dict if key.startswith(f"{prefix}."))
    return len({key.partition(".")[0] for key in keys})


def validate_positive(**values: int) -> None:
    """Raise `LFError` if any keyword argument is less than 1."""
    for name, value in values.items():
        if value < 1:
            raise LFError(f"{name} must be at least 1, got {value}")


def count_weights(*modules: nn.Module) -> int:
    """Return the number of parameters in `modules`, excluding biases."""
    return sum(p.numel() for module in modules for p in module.parameters() if p.ndim > 1)
