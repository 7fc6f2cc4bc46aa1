"""The inference options that `upscale`, the command line and the `val:` section share."""

from typing import Literal

import psutil
import torch
from pydantic import PositiveFloat, PositiveInt

from lfsr_plugin.utils.config import BaseOptions

# Larger tiles are no faster on a CPU, and a constant gives the same tiles on every machine.
_MAX_CPU_BUDGET_BYTES = 1.5e9


class InferenceOptions(BaseOptions):
    """Options for tiling, the self-ensemble, view alignment and the memory budget."""

    tiling: Literal["auto", "whole", "basiclfsr"] | PositiveInt = "auto"
    """An integer is the tile size in input pixels, excluding the margin."""
    self_ensemble: bool = False
    mend_parallax: bool = True
    memory_gb: PositiveFloat | None = None

    @property
    def aligns_views(self) -> bool:
        """Whether views are aligned before inference, which BasicLFSR's protocol never does."""
        return self.mend_parallax and self.tiling != "basiclfsr"

    def get_memory_budget(self, device: torch.device) -> float:
        """Return the number of bytes that a network may use on `device`.

        It derives from total rather than free memory, because tile sizes can change scores.
        """
        if self.memory_gb:
            return self.memory_gb * 1e9
        if device.type == "cuda":
            return torch.cuda.get_device_properties(device).total_memory / 2
        return min(_MAX_CPU_BUDGET_BYTES, psutil.virtual_memory().total / 4)
