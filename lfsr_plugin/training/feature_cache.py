"""Caching a frozen backbone's outputs, so that a step costs little more than the refiner."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.lightfield.augment import FLIP_COUNT, ORIENTATION_COUNT, apply_orientation


class FeatureCache:
    """An LRU cache of `network.forward_frozen` for up to `max_size` samples.

    The key is the seed that determines a sample, and the backbone is frozen for the lifetime of
    the cache, so entries never become stale.
    """

    def __init__(self, network: LFNetwork, max_size: int) -> None:
        self.network, self.max_size = network, max_size
        self.entries: OrderedDict[int, tuple[Tensor, ...]] = OrderedDict()

    def _get_features(self, lq: Tensor, seed: int | None) -> tuple[Tensor, ...]:
        """Run one sample at a time, so that its features do not depend on its first batch."""
        if seed is None:
            return self.network.forward_frozen(lq[None])
        if seed not in self.entries:
            self.entries[seed] = self.network.forward_frozen(lq[None])
            if len(self.entries) > self.max_size:
                self.entries.popitem(last=False)
        self.entries.move_to_end(seed)
        return self.entries[seed]

    def make_batch(
        self, lq: Tensor, gt: Tensor, seeds: Sequence[int] | None, augment: bool
    ) -> list[Tensor]:
        """Collect the backbone's outputs for a batch, computing those that are not cached.

        Args:
            lq: The inputs, (B, C, U, V, H, W).
            gt: The ground truth, (B, C, U, V, H * scale, W * scale).
            seeds: The cache key of each sample, or None to bypass the cache.
            augment: Whether to apply one random flip or transpose to the batch. It preserves
                disparities, so the cached features remain valid.

        Returns:
            The arguments of `network.forward_trainable`, followed by `lq` and `gt`.
        """
        keys: Sequence[int | None] = seeds or [None] * len(lq)
        features = [self._get_features(sample, key) for sample, key in zip(lq, keys, strict=True)]
        inputs = [torch.cat(tensors) for tensors in zip(*features, strict=True)]
        orientation_count = ORIENTATION_COUNT if gt.shape[2] == gt.shape[3] else FLIP_COUNT
        orientation = int(torch.randint(orientation_count, ())) if augment else 0
        return [apply_orientation(tensor, orientation).contiguous() for tensor in (*inputs, lq, gt)]
