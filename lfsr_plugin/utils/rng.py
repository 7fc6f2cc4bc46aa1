"""Seeding and preserving the global RNGs of Python, NumPy and PyTorch, which user code uses."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_global_rngs(seed: int, device: torch.device) -> None:
    """Seed Python's and NumPy's RNG, and PyTorch's for the CPU and for `device`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


@contextmanager
def fork_global_rngs(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Restore the RNGs of `seed_global_rngs` after the context. With `seed`, seed them first."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    is_cpu = device.type == "cpu"
    try:
        with torch.random.fork_rng(
            [] if is_cpu else [device], device_type="cuda" if is_cpu else device.type
        ):
            if seed is not None:
                seed_global_rngs(seed, device)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
