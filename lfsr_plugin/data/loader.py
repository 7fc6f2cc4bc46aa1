"""The training sampler and loader.

The sample order is a pure function of the seed and the sample's position. It depends on neither
workers nor RNG state, so a resumed run sees exactly the batches of an uninterrupted one.
"""

import signal
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from torch.utils.data import DataLoader

from lfsr_plugin.data.base import LFDataset, SampleKey
from lfsr_plugin.errors import LFError
from lfsr_plugin.utils.torch_private import shutdown_workers

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
"""The signals on which training saves its state and exits."""

# The second element of a seed tuple, which keeps the random streams independent.
_SAMPLE_STREAM, _BATCH_STREAM, _REPEAT_STREAM = range(3)


@lru_cache(maxsize=256)
def _get_epoch_permutation(seed: int, epoch: int, dataset_size: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(dataset_size)


@dataclass
class ResumableBatchSampler:
    """Yields one rank's batches of `SampleKey`s for the rest of a run, across epochs.

    Args:
        dataset_size: The number of items in the dataset.
        seed: The seed of the run.
        batch_size: The number of samples per step on this rank.
        step_count: The number of batches to yield.
        start_sample: The number of samples that all ranks together have already consumed.
        rank: The rank of this process.
        world_size: The number of ranks.
        repeat_count: The mean number of times that each sample is yielded.
        cache_size: The size of the sliding window of samples from which repeats are drawn.
    """

    dataset_size: int
    seed: int
    batch_size: int
    step_count: int
    start_sample: int = 0
    rank: int = 0
    world_size: int = 1
    repeat_count: int = 1
    cache_size: int = 1

    def _make_key(self, position: int, batch_seed: tuple[int, ...]) -> SampleKey:
        if self.repeat_count > 1:
            rng = np.random.default_rng([self.seed, _REPEAT_STREAM, position])
            position = position // self.repeat_count + int(rng.integers(self.cache_size))
        sample_index = position * self.world_size + self.rank
        epoch, index = divmod(sample_index, self.dataset_size)
        item = int(_get_epoch_permutation(self.seed, epoch, self.dataset_size)[index])
        return SampleKey(item, (self.seed, _SAMPLE_STREAM, sample_index), batch_seed, sample_index)

    def __iter__(self) -> Iterator[list[SampleKey]]:
        start = -(-self.start_sample // self.world_size)  # Rounded up.
        for position in range(start, start + self.step_count * self.batch_size, self.batch_size):
            batch_seed = (self.seed, _BATCH_STREAM, position)
            yield [self._make_key(position + i, batch_seed) for i in range(self.batch_size)]

    def __len__(self) -> int:
        return self.step_count

    def set_epoch(self, epoch: int) -> None:
        """Do nothing. BasicSR calls this, but sees the whole run as a single epoch."""


def _init_worker(worker_id: int) -> None:
    cv2.setNumThreads(0)
    # A signal to the process group must not kill the workers before the main process has saved.
    for signum in STOP_SIGNALS:
        signal.signal(signum, signal.SIG_IGN)


class TrainingLoader:
    """A `DataLoader` wrapper whose workers start at the first batch and stop on `close`.

    The start is deferred because BasicSR creates two iterators before it reads a batch.
    """

    def __init__(
        self, dataset: LFDataset, sampler: ResumableBatchSampler, pin_memory: bool
    ) -> None:
        worker_count = dataset.options.num_worker_per_gpu
        self.loader = DataLoader(
            dataset,
            batch_sampler=sampler,
            num_workers=worker_count,
            # Forked workers start at once, share PyTorch's pages and inherit model files' classes.
            multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
            pin_memory=pin_memory,
            worker_init_fn=_init_worker,
        )
        self._iterators: list[Generator[dict[str, Any]]] = []

    def _iter_batches(self) -> Generator[dict[str, Any]]:
        batches = iter(self.loader)
        try:
            yield from batches
        except LFError as error:  # `DataLoader` puts the worker's traceback in the message.
            raise LFError(str(error).rsplit("LFError: ", 1)[-1].strip()) from None
        finally:
            # Workers ignore SIGTERM, so the interpreter would otherwise hang joining them at exit.
            shutdown_workers(batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._iterators.append(self._iter_batches())
        return self._iterators[-1]

    def close(self) -> None:
        """Stop the workers of all iterators."""
        for iterator in self._iterators:
            iterator.close()
