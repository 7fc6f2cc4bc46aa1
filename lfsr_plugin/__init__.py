"""Light-field super-resolution as a plugin for BasicSR."""

import importlib
from typing import TYPE_CHECKING, Any

import _lfsr_startup
from lfsr_plugin.errors import LFError
from lfsr_plugin.version import __version__ as __version__

if TYPE_CHECKING:
    from lfsr_plugin.checkpoints.checkpoint import load_network
    from lfsr_plugin.formats.reader import read
    from lfsr_plugin.formats.writer import write
    from lfsr_plugin.geometry.api import disparity, refocus
    from lfsr_plugin.inference.api import upscale
    from lfsr_plugin.inference.synthesis import synthesize_views

__all__ = [
    "LFError",
    "disparity",
    "load_network",
    "read",
    "refocus",
    "synthesize_views",
    "upscale",
    "write",
]

# Imported on first use, so that `lfsr --help` and `lfsr inspect` do not import PyTorch.
_LAZY_IMPORTS = {
    "read": "formats.reader",
    "write": "formats.writer",
    "load_network": "checkpoints.checkpoint",
    "upscale": "inference.api",
    "synthesize_views": "inference.synthesis",
    "disparity": "geometry.api",
    "refocus": "geometry.api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'lfsr_plugin' has no attribute '{name}'")
    return getattr(importlib.import_module(f"lfsr_plugin.{_LAZY_IMPORTS[name]}"), name)


_lfsr_startup.install()
