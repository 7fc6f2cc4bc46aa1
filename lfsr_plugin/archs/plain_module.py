"""An adapter for a plain `nn.Module` from BasicSR's `ARCH_REGISTRY`."""

from copy import deepcopy
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from lfsr_plugin.archs.base import LFNetwork
from lfsr_plugin.archs.model_files import convert_model_error, describe_exception
from lfsr_plugin.errors import LFError
from lfsr_plugin.utils.torch_private import flatten_pytree

_PROBE_VIEW_SIZE = 32  # The size of the field's training patches, which every network accepts.
_PROBE_GRID_SIZES = (5, 3, 7, 9, 2)
_GRID_KEYS = ("input_ang_res", "angRes_in", "ang_res", "angRes")


def _probe_shapes(module: nn.Module, grid_sizes: tuple[int, ...]) -> tuple[torch.Size, torch.Size]:
    """Return the first input shape that `module` accepts, and the shape of its largest output."""
    errors = []
    module = deepcopy(module).eval()
    for grid_size, channels in product(grid_sizes, (1, 3)):
        lf = torch.zeros(1, channels, grid_size, grid_size, _PROBE_VIEW_SIZE, _PROBE_VIEW_SIZE)
        lf = lf.to(next(module.parameters(), lf).device)
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                outputs = [x for x in flatten_pytree(module(lf)) if isinstance(x, Tensor)]
            return lf.shape, max(outputs, key=Tensor.numel).shape
        except Exception as error:  # User code can raise any exception.
            errors.append((tuple(lf.shape), convert_model_error(error)))
    shape, cause = errors[0]
    raise LFError(
        f"{type(module).__name__} must accept (B, C, U, V, H, W) input, but fails on {shape}: "
        f"{cause if isinstance(cause, LFError) else describe_exception(cause)} "
        "(wrap a single-image network in PerView)"
    ) from cause


def _rename_keys(state_dict: dict[str, Any], old_prefix: str, new_prefix: str) -> None:
    keys = [key for key in state_dict if key.startswith(old_prefix)]
    state_dict.update({new_prefix + key[len(old_prefix) :]: state_dict.pop(key) for key in keys})


def _remove_key_prefix(_: nn.Module, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
    _rename_keys(state_dict, f"{prefix}network.", prefix)


def _add_key_prefix(_: nn.Module, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
    _rename_keys(state_dict, prefix, f"{prefix}network.")


class PlainModule(LFNetwork):
    """Wraps a module that maps (B, C, U, V, H, W) to the same layout.

    One forward pass determines the channel count, the scale and the output grid. The state dict
    has the keys of `network`, so checkpoints load with and without the adapter.

    Args:
        network: The module.
        options: The `network_g` options that built it. A key such as `ang_res` fixes the grid.
    """

    def __init__(self, network: nn.Module, options: dict[str, Any]) -> None:
        grid_sizes = tuple(options[k] for k in _GRID_KEYS if isinstance(options.get(k), int))[:1]
        lq_shape, sr_shape = _probe_shapes(network, grid_sizes or _PROBE_GRID_SIZES)
        upscale = max(sr_shape[-1] // _PROBE_VIEW_SIZE, 1) if sr_shape else 1
        view_size = (upscale * _PROBE_VIEW_SIZE,) * 2
        if (sr_shape[:2], sr_shape[4:]) != (lq_shape[:2], view_size):
            raise LFError(
                f"{options['type']} must return (B, C, U, V, H * upscale, W * upscale), "
                f"got {tuple(sr_shape)} for input of shape {tuple(lq_shape)}"
            )
        super().__init__(upscale)
        self.network, self.arguments, self.channels = network, options, lq_shape[1]
        if sr_shape[2:4] != lq_shape[2:4]:
            self.output_grid = sr_shape[2], sr_shape[3]
        if grid_sizes or self.output_grid or lq_shape[2] != _PROBE_GRID_SIZES[0]:
            self.grid, self.fixed_grid = (lq_shape[2], lq_shape[3]), True
        self.register_state_dict_post_hook(_remove_key_prefix)
        self.register_load_state_dict_pre_hook(_add_key_prefix)

    def forward(self, lf: Tensor) -> Tensor:
        self.check_input(lf)
        try:
            return self.network(lf)
        except Exception as error:
            raise convert_model_error(error)  # noqa: B904
