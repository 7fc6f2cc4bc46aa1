"""The modules and optimizers that a subclass of `LFSRModel` adds, such as a discriminator."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lfsr_plugin.errors import LFError
from lfsr_plugin.training import distributed
from lfsr_plugin.training.lr_scheduler import SCHEDULED_KEYS, LRSchedule
from lfsr_plugin.training.options import TrainOptions


def _get_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


@torch.no_grad()
def _synchronize_gradients(optimizer: Optimizer, *hook_arguments: Any) -> None:
    """Average the gradients over all ranks. Remove non-finite ones, so that the step is skipped."""
    params = _get_parameters(optimizer)
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in params]
    usage_flags = params[0].new_tensor([param.grad is not None for param in params])
    flat = distributed.all_reduce_mean_(torch.cat([usage_flags, *(g.flatten() for g in gradients)]))
    usage_flags, *means = flat.split([len(params), *(param.numel() for param in params)])
    is_finite = bool(flat.isfinite().all())
    for param, gradient, mean, flag in zip(
        params, gradients, means, usage_flags.tolist(), strict=True
    ):
        param.grad = gradient.copy_(mean.view(param.shape)) if flag and is_finite else None


def _name_attributes(attributes: Mapping[str, Any], types: Any) -> dict[str, Any]:
    """Return the instances of `types` among `attributes` and in their lists and dicts, by name."""
    named: dict[int, tuple[str, Any]] = {}
    candidates = list(attributes.items())
    for name, value in candidates:  # The list grows, so that direct attributes come first.
        if isinstance(value, types):
            named.setdefault(id(value), (name, value))
        elif name in attributes and isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            candidates += [(f"{name}_{key}", item) for key, item in items]
    return dict(named.values())


class ExtraComponents:
    """Keeps a model's additional modules and optimizers equal on all ranks, scheduled and saved.

    Args:
        attributes: The attributes of the model, other than `net_g`, by name. Modules, parameters
            and optimizers are selected from them.
        network: The model's `net_g`, which its trainer manages.
        options: The `train:` section.

    Attributes:
        modules: A container of the modules and parameters, under their attribute names.
        optimizers: The optimizers, by attribute name.
    """

    def __init__(
        self, attributes: Mapping[str, Any], network: nn.Module, options: TrainOptions
    ) -> None:
        self.modules = nn.Module()
        network_ids = set(map(id, [*network.modules(), *network.parameters()]))
        for name, value in _name_attributes(attributes, nn.Module | nn.Parameter).items():
            if id(value) not in network_ids:
                setattr(self.modules, name, value)
        self.optimizers: dict[str, Optimizer] = _name_attributes(attributes, Optimizer)
        for name in _name_attributes(attributes, LRScheduler):
            raise LFError(
                f"the scheduler {name} would never step; train:scheduler applies to every "
                "optimizer, unless the model overrides update_learning_rate"
            )
        managed_ids = set(map(id, self.modules.parameters())) - network_ids
        for name, optimizer in self.optimizers.items():
            if not managed_ids.issuperset(map(id, _get_parameters(optimizer))):
                raise LFError(
                    f"the optimizer {name} may train only modules that are attributes of the "
                    "model, other than net_g, which train:optim_g trains"
                )
            optimizer.register_step_pre_hook(_synchronize_gradients)
        self._initial_hyperparameters = [
            {key: group[key] for key in SCHEDULED_KEYS & group.keys()}
            for group in self._get_parameter_groups()
        ]
        self.build_schedules(options)

    def _get_parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers.values() for group in optimizer.param_groups]

    def build_schedules(self, options: TrainOptions) -> None:
        """Give each parameter group the schedule of `options`, from its initial learning rate."""
        self._schedules = [
            LRSchedule([Optimizer([torch.zeros(())], hyperparameters)], options)
            for hyperparameters in self._initial_hyperparameters
        ]

    def update_learning_rate(self, step: int) -> None:
        """Apply the schedules at `step`, which counts from 1."""
        for group, schedule in zip(self._get_parameter_groups(), self._schedules, strict=True):
            group.update(*schedule.advance_to(step))

    def zero_grad(self) -> None:
        """Remove the gradients of all extra optimizers."""
        for optimizer in self.optimizers.values():
            optimizer.zero_grad()

    def unscale_gradients(self, loss_scale: Tensor) -> None:
        """Undo the loss scaling in the gradients that the generator's loss produced."""
        for optimizer in self.optimizers.values():
            for param in _get_parameters(optimizer):
                if param.grad is not None:
                    param.grad /= loss_scale

    def get_trained_networks(self) -> dict[str, nn.Module]:
        """Return the modules named `net_*` that an optimizer trains."""
        trained_ids = {id(p) for o in self.optimizers.values() for p in _get_parameters(o)}
        return {
            name: module
            for name, module in self.modules.named_children()
            if name.startswith("net_") and trained_ids & set(map(id, module.parameters()))
        }

    def state_dict(self) -> dict[str, Any]:
        """Return the state of all modules, frozen ones included, and of all optimizers."""
        return {
            "modules": self.modules.state_dict(),
            "optimizers": {name: o.state_dict()["state"] for name, o in self.optimizers.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the result of `state_dict`. Hyperparameters keep the values of the options."""
        try:
            if state["optimizers"].keys() != self.optimizers.keys():
                saved, current = list(state["optimizers"]), list(self.optimizers)
                raise ValueError(f"it has the extra optimizers {saved}, expected {current}")
            self.modules.load_state_dict(state["modules"])
        except (RuntimeError, ValueError) as error:
            details = str(error).splitlines()[:2][-1].strip().rstrip(".")
            raise LFError(
                f"the training state does not match the model: {details}; keep the model and its "
                "options, or start from the state's weights with path:pretrain_network_g"
            ) from error
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state["optimizers"][name]})
