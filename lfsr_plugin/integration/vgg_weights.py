"""Loading the VGG file of BasicSR's `PerceptualLoss`, which predates PyTorch 1.6."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from basicsr.archs import vgg_arch

from lfsr_plugin.checkpoints.checkpoint import Checkpoint, StateDict


class _TorchProxy:
    """The `torch` module, with a `load` that reads every checkpoint format without running code."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def load(self, path: str, *args: Any, **kwargs: Any) -> StateDict:
        return Checkpoint.read(path).get_state_dict()


@contextmanager
def patch_vgg_loader() -> Iterator[None]:
    """Make BasicSR read the file at its `VGG_PRETRAIN_PATH` with this package's reader."""
    original, vgg_arch.torch = vgg_arch.torch, _TorchProxy()
    try:
        yield
    finally:
        vgg_arch.torch = original
