"""Random number generation for batches, with an independent stream for each sample."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

Transform = Callable[[Tensor, "BatchRNG"], Tensor]
"""A random transform of a (B, C, U, V, H, W) batch."""


class BatchRNG:
    """One generator per sample, so that a sample's random values depend only on its seed.

    Values are drawn on the host and copied to the device, which avoids synchronization.

    Args:
        seeds: A seed or a generator for each of the B samples.
        device: The device of the returned tensors.
    """

    def __init__(self, seeds: Iterable[int | Generator], device: torch.device) -> None:
        self.generators = [np.random.default_rng(seed) for seed in seeds]
        self.device = device

    def to_device(self, values: np.ndarray | Sequence[object]) -> Tensor:
        """Copy `values` to the device as float32, without blocking."""
        host_tensor = torch.from_numpy(np.asarray(values, np.float32))
        if self.device.type == "cuda":
            host_tensor = host_tensor.pin_memory()  # A copy from pageable memory synchronizes.
        return host_tensor.to(self.device, non_blocking=True)

    def draw_per_sample(self, draw: Callable[[Generator], object]) -> Tensor:
        """Stack the results of `draw` for each generator into a 6-D tensor, (B, 1, ..., *shape)."""
        values = self.to_device([draw(rng) for rng in self.generators])
        return values.view(len(values), *[1] * (6 - values.ndim), *values.shape[1:])

    def draw_uniform(self, low: float, high: float) -> Tensor:
        """Draw one uniform value per sample, of shape (B, 1, 1, 1, 1, 1)."""
        return self.draw_per_sample(lambda rng: rng.uniform(low, high))

    def draw_log_uniform(self, low: float, high: float) -> Tensor:
        """Draw one log-uniform value per sample, of shape (B, 1, 1, 1, 1, 1)."""
        return self.draw_uniform(math.log(low), math.log(high)).exp()

    def draw_normal_like(self, batch: Tensor) -> Tensor:
        """Draw standard normal noise with the shape of `batch`, directly on the device."""
        noise = torch.empty(batch.shape, device=self.device)
        for sample, rng in zip(noise, self.generators, strict=True):
            seed = int(rng.integers(2**62))
            sample.normal_(generator=torch.Generator(self.device).manual_seed(seed))
        return noise

    def apply_with_probability(
        self, probability: float, transform: Transform, batch: Tensor
    ) -> Tensor:
        """Apply `transform` to each sample of `batch` independently with `probability`."""
        indices = [i for i, rng in enumerate(self.generators) if rng.random() < probability]
        if not indices:
            return batch
        subset_rng = BatchRNG([self.generators[i] for i in indices], self.device)
        subset = transform(torch.stack([batch[i] for i in indices]), subset_rng)
        transformed = dict(zip(indices, subset, strict=True))
        return torch.stack([transformed.get(i, sample) for i, sample in enumerate(batch)])
