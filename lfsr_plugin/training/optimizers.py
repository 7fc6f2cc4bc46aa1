"""Building the optimizers of an option file, and skipping their step on non-finite gradients."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lfsr_plugin.errors import LFError
from lfsr_plugin.training.muon import Muon
from lfsr_plugin.training.options import TrainOptions
from lfsr_plugin.utils.config import call_with_options, resolve_type

_TORCH_OPTIMIZERS = {
    name: getattr(torch.optim, name)
    for name in ("Adam", "AdamW", "Adamax", "SGD", "ASGD", "RMSprop", "Rprop")
}
_MIN_MUON_CHANNELS = 8  # Stems, heads and gates with fewer channels train better with Adam.
_ADAM_LAYER_SUFFIXES = ("stem", "head", "expand", "project", "conv_first", "conv_last")


def _is_muon_parameter(name: str, param: Tensor) -> bool:
    is_wide = param.ndim > 1 and min(param.shape[:2]) >= _MIN_MUON_CHANNELS
    return is_wide and not any(part.endswith(_ADAM_LAYER_SUFFIXES) for part in name.split("."))


def build_torch_optimizer(
    entry: Mapping[str, Any], prefix: str, parameters: Iterable[Tensor]
) -> Optimizer:
    """Build one of PyTorch's optimizers from the option `entry`, whose path is `prefix`."""
    optimizer_class = resolve_type(_TORCH_OPTIMIZERS, entry, prefix)
    if entry["type"] in ("Adam", "AdamW") and not entry.get("foreach"):
        entry = {"fused": True, **entry}
    return call_with_options(optimizer_class, entry, prefix, list(parameters))


def build_optimizers(
    network: nn.Module, options: TrainOptions, loss_parameters: Iterable[Tensor] = ()
) -> list[Optimizer]:
    """Build `train:optim_g`: one optimizer, or Muon for hidden layers and Adam for the rest.

    `loss_parameters` come last, so that adding a loss does not change the indices of the
    network's parameters in a saved state.
    """
    params = {name: param for name, param in network.named_parameters() if param.requires_grad}
    if not params:
        raise LFError(f"{type(network).__name__} has no trainable parameters")

    # The parameter names are option keys.
    def build_muon_and_adam(
        lr: float, adam_lr: float = 2e-3, momentum: float = 0.95, weight_decay: float = 0
    ) -> list[Optimizer]:
        muon_params = [param for name, param in params.items() if _is_muon_parameter(name, param)]
        other_params = [p for name, p in params.items() if not _is_muon_parameter(name, p)]
        if not muon_params:
            raise LFError(f"Muon needs layers of at least {_MIN_MUON_CHANNELS} channels; use Adam")
        optimizers: list[Optimizer] = [Muon(muon_params, lr, momentum, weight_decay)]
        if adam_params := [*other_params, *loss_parameters]:
            optimizers.append(torch.optim.Adam(adam_params, adam_lr, (0.9, 0.99), fused=True))
        return optimizers

    entry, prefix = options.optim_g, "train:optim_g:"
    if resolve_type(_TORCH_OPTIMIZERS | {"Muon": Muon}, entry, prefix) is Muon:
        return call_with_options(build_muon_and_adam, entry, prefix, check_types=True)
    return [build_torch_optimizer(entry, prefix, [*params.values(), *loss_parameters])]


def _can_skip_on_device(optimizer: Optimizer) -> bool:
    """Return whether `optimizer` accepts a tensor `lr` and `GradScaler`'s `found_inf` flag."""
    is_fused_adam = "betas" in optimizer.defaults and optimizer.defaults.get("fused")
    return isinstance(optimizer, Muon) or bool(is_fused_adam)


class OptimizerGroup:
    """Optimizers that step together, each with a single parameter group.

    Attributes:
        capturable: Whether `step` reads nothing from the device, so that a graph can replay it.
    """

    def __init__(self, optimizers: Sequence[Optimizer], device: torch.device) -> None:
        self.optimizers = optimizers
        self.capturable = device.type != "mps" and all(map(_can_skip_on_device, optimizers))
        for optimizer in optimizers if self.capturable else ():
            (group,) = optimizer.param_groups
            group["lr"] = torch.full((), float(group["lr"]), device=device)

    def enable_capture(self) -> None:
        """Set the `capturable` flag, without which PyTorch's optimizers reject a graph capture."""
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["capturable"] = True

    def set_hyperparameters(self, hyperparameters: Iterable[Mapping[str, Any]]) -> None:
        """Set each optimizer's `lr` and other scheduled values, in place where they are tensors."""
        for optimizer, values in zip(self.optimizers, hyperparameters, strict=True):
            (group,) = optimizer.param_groups
            for key, value in values.items():
                if isinstance(group[key], Tensor):
                    group[key].fill_(value)
                else:
                    group[key] = value

    def step(self, is_finite: Tensor) -> None:
        """Step all optimizers if the boolean scalar `is_finite` is true."""
        if not (self.capturable or is_finite):
            return
        for optimizer in self.optimizers:
            if self.capturable:
                optimizer.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
            optimizer.step()
            vars(optimizer).pop("found_inf", None)

    def state_dict(self) -> list[dict[str, Any]]:
        """Return the state dict of each optimizer."""
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def load_state_dict(self, state_dicts: Sequence[Mapping[str, Any]]) -> None:
        """Load the per-parameter state. Hyperparameters keep the values of the current options."""
        for optimizer, saved in zip(self.optimizers, state_dicts, strict=False):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["state"]})
