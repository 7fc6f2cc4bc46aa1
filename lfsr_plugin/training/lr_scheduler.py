"""Learning-rate schedules: `train:scheduler`, scaled by a linear warm-up."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from basicsr.models import lr_scheduler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from lfsr_plugin.errors import LFError
from lfsr_plugin.training.options import TrainOptions
from lfsr_plugin.utils.config import (
    call_with_options,
    get_signature,
    resolve_type,
    validate_arguments,
)

SCHEDULED_KEYS = frozenset({"lr", "momentum", "betas"})
"""The hyperparameters that a scheduler may change."""

_PREFIX = "train:scheduler:"
# PyTorch's schedulers that take no callable, metric or nested scheduler.
_TORCH_SCHEDULERS = (
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LinearLR",
    "OneCycleLR",
    "PolynomialLR",
    "StepLR",
)
# The argument of each scheduler that defaults to `total_iter`.
_LENGTH_ARGUMENTS = {
    "CosineAnnealingLR": "T_max",
    "OneCycleLR": "total_steps",
    "PolynomialLR": "total_iters",
}


def _get_scheduler_factories(total_iter: float) -> dict[str, Callable[..., LRScheduler]]:
    # `hold` is an option key: the fraction of the run before the decay starts.
    def build_linear_decay(optimizer: Optimizer, hold: float = 0) -> LRScheduler:
        if not 0 <= hold < 1:
            raise ValueError(f"hold must be a fraction of the run in [0, 1), got {hold}")
        return LambdaLR(optimizer, lambda step: min(1, (1 - step / total_iter) / (1 - hold)))

    return {name: getattr(torch.optim.lr_scheduler, name) for name in _TORCH_SCHEDULERS} | {
        "MultiStepLR": lr_scheduler.MultiStepRestartLR,
        "MultiStepRestartLR": lr_scheduler.MultiStepRestartLR,
        "CosineAnnealingRestartLR": lr_scheduler.CosineAnnealingRestartLR,
        "LinearDecayLR": build_linear_decay,
    }


def _validate_numeric_arguments(factory: Callable[..., Any], entry: Mapping[str, Any]) -> None:
    """Reject non-numeric values now; a scheduler fails only at the step that first uses them."""
    parameters = get_signature(factory).parameters
    for key, value in validate_arguments(factory, entry, _PREFIX).items():
        items = value if isinstance(value, list) else [value]
        is_string_parameter = isinstance(parameters[key].default, str)
        if not (is_string_parameter or all(isinstance(item, int | float) for item in items)):
            raise LFError(f"option {_PREFIX}{key} must be numeric, got {value!r}")


def _make_proxy_optimizer(optimizer: Optimizer) -> Optimizer:
    keys = SCHEDULED_KEYS & optimizer.defaults.keys()
    return Optimizer([torch.zeros(())], {key: optimizer.defaults[key] for key in keys})


def _advance_scheduler(scheduler: LRScheduler, step: int) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that the proxy never steps.
            while scheduler.last_epoch < step - 1:
                scheduler.step()
    except (TypeError, ValueError, ArithmeticError) as error:
        raise LFError(f"option train:scheduler: {error}") from error


class LRSchedule:
    """Computes the learning rate of each optimizer at each step.

    The schedulers drive proxy optimizers, since the real optimizers' `lr` may be a GPU tensor.

    Attributes:
        cycles_momentum: Whether the scheduler also changes `momentum` or `betas`.
    """

    def __init__(self, optimizers: Sequence[Optimizer], options: TrainOptions) -> None:
        self.warmup_iter = max(options.warmup_iter, 1)
        entry = dict(options.scheduler or {"type": "MultiStepLR", "milestones": []})
        total_iter = options.total_iter or math.inf  # LinearDecayLR is constant until it is known.
        factory = resolve_type(_get_scheduler_factories(total_iter), entry, _PREFIX)
        if options.time_limit and entry["type"] != "LinearDecayLR":
            raise LFError(
                f"option train:time_limit requires {_PREFIX}type LinearDecayLR, got {entry['type']}"
            )
        if entry["type"] in _LENGTH_ARGUMENTS and "epochs" not in entry:
            entry.setdefault(_LENGTH_ARGUMENTS[entry["type"]], total_iter)
        if "max_lr" in entry and len(optimizers) > 1:
            raise LFError(f"option {_PREFIX}max_lr is one value, but Muon has `lr` and `adam_lr`")
        _validate_numeric_arguments(factory, entry)
        proxies = map(_make_proxy_optimizer, optimizers)
        self.schedulers = [call_with_options(factory, entry, _PREFIX, proxy) for proxy in proxies]
        scheduler = self.schedulers[0]
        length = sum(getattr(scheduler, "periods", [getattr(scheduler, "total_steps", total_iter)]))
        if length < total_iter:
            raise LFError(
                f"option train:scheduler covers {length} steps, but total_iter is {total_iter}"
            )
        self.cycles_momentum: bool = getattr(scheduler, "cycle_momentum", False)

    def advance_to(self, step: int) -> list[dict[str, Any]]:
        """Advance to `step`, which counts from 1 and must not decrease between calls.

        Returns:
            For each optimizer, its `lr`, and its `momentum` or `betas` if those are cycled.
        """
        hyperparameters = []
        for scheduler in self.schedulers:
            _advance_scheduler(scheduler, step)
            (group,) = scheduler.optimizer.param_groups
            cycled_keys = {"momentum", "betas"} & group.keys() if self.cycles_momentum else ()
            # The warm-up scales the schedule. BasicSR's overwrites `lr`, which then stays too low.
            lr = group["lr"] * min(1, step / self.warmup_iter)
            hyperparameters.append({"lr": lr} | {key: group[key] for key in cycled_keys})
        return hyperparameters
