"""Model ensembles: the mean of several networks' outputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import View


class ModelEnsemble(LFNetwork):
    """Networks of one scale. `Predictor` runs each with its own windows and tiles."""

    def __init__(self, members: Sequence[LFNetwork]) -> None:
        scales = [member.upscale for member in members]
        if len(set(scales)) != 1:
            raise LFError(f"weights must be one or more networks of one scale, got scales {scales}")
        super().__init__(scales[0])
        self.members = list(members)
        self.submodules = nn.ModuleList(members)  # For `to` and `eval`.
        self.per_view = all(member.per_view for member in members)
        self.grid = max((member.grid for member in members if member.grid), default=None)


def average_views(
    streams: Sequence[Iterator[tuple[View, Tensor]]],
) -> Iterator[tuple[View, Tensor]]:
    """Yield the mean of each view as soon as all `streams` have yielded it, in any order."""
    pending: dict[View, list[Tensor]] = defaultdict(list)
    for items in zip(*streams, strict=True):
        for view, pixels in items:
            pending[view].append(pixels)
            if len(pending[view]) == len(streams):
                yield view, torch.stack(pending.pop(view)).mean(0)
