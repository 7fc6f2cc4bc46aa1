"""Importing this module adds the plugin's classes and metrics to BasicSR's registries."""

from collections.abc import Iterable
from typing import Any

from basicsr.utils.registry import ARCH_REGISTRY, DATASET_REGISTRY, METRIC_REGISTRY

import lfsr_plugin.integration.model  # noqa: F401
from lfsr_plugin.archs import ARCHS
from lfsr_plugin.data.paired import LFPairedImageDataset
from lfsr_plugin.data.synthetic import LFSyntheticDataset
from lfsr_plugin.metrics import calculate_lf_epi_ssim, calculate_lf_psnr, calculate_lf_ssim


def _register_missing(registry: Any, entries: Iterable[Any]) -> None:
    """Register each class or function of `entries` whose name is not in `registry` yet."""
    registered = dict(iter(registry))
    for entry in entries:
        if entry.__name__ not in registered:
            registry.register(entry)


_register_missing(ARCH_REGISTRY, ARCHS.values())
_register_missing(DATASET_REGISTRY, [LFPairedImageDataset, LFSyntheticDataset])
_register_missing(METRIC_REGISTRY, [calculate_lf_psnr, calculate_lf_ssim, calculate_lf_epi_ssim])
