"""The registry of user-defined degradations."""

from collections.abc import Callable
from typing import Annotated

import torch
from numpy.random import Generator
from pydantic import AfterValidator
from torch import Tensor

from lfsr_plugin.degradations.batch_rng import BatchRNG
from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.utils.rng import fork_global_rngs

DegradationFunction = Callable[[Tensor, int, Generator], Tensor]

DEGRADATIONS: dict[str, DegradationFunction] = {}
_BUILT_IN_TYPES = ("bicubic", "camera")


def register[Function: DegradationFunction](function: Function) -> Function:
    """Register a function under its name, as a value of the dataset key `degradation`.

    Args:
        function: `function(gt, scale, rng)` maps one (C, U, V, H, W) float tensor with white at 1
            to a (C, U, V, H / scale, W / scale) tensor on the same device. `rng` is a NumPy
            generator. It and the global RNGs are seeded by the sample.
    """
    if function.__name__ in _BUILT_IN_TYPES:
        raise LFError(f"degradation '{function.__name__}' is built in; rename the function")
    DEGRADATIONS[function.__name__] = function
    return function


def _validate_type(name: str) -> str:
    if name not in (names := [*_BUILT_IN_TYPES, *DEGRADATIONS]):
        raise ValueError(f"{suggest_name(name, names)} (import a custom one with --model_file)")
    return name


DegradationType = Annotated[str, AfterValidator(_validate_type)]


def apply_registered_degradation(name: str, gt: Tensor, scale: int, batch_rng: BatchRNG) -> Tensor:
    """Apply the registered function `name` to each sample of `gt`, (B, C, U, V, H, W)."""
    expected_shape, samples = (*gt.shape[1:4], *(size // scale for size in gt.shape[4:])), []
    for sample, rng in zip(gt, batch_rng.generators, strict=True):
        with fork_global_rngs(gt.device, int(rng.integers(2**62))):
            lq = DEGRADATIONS[name](sample.clone(), scale, rng)  # It may modify its argument.
        if (actual := tuple(lq.shape) if isinstance(lq, Tensor) else type(lq)) != expected_shape:
            raise LFError(
                f"degradation {name} must return a tensor of shape {expected_shape}, got {actual}"
            )
        samples.append(lq.to(gt))
    return torch.stack(samples)
