"""Progress within one forward pass, which can take minutes on whole views."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import torch
from torch import Tensor, nn

_BLOCK_FRACTION = 0.9  # The rest is for the head, which may run once per column.


def ignore_progress(fraction: float) -> None:
    """The default progress callback, for which no hooks are installed."""


def scale_progress(progress: Callable[[float], object], weight: float) -> Callable[[float], object]:
    """Return the callback for a part that is the fraction `weight` of the work of `progress`."""
    if progress is ignore_progress:
        return progress
    return lambda fraction: progress(fraction * weight)


def iter_with_progress(
    columns: Iterator[Tensor],
    column_count: int,
    network: nn.Module,
    pass_count: int,
    progress: Callable[[float], object],
) -> Iterator[Tensor]:
    """Yield `columns`, reporting progress after each block of `network` and after each column.

    Args:
        columns: A lazy iterator that runs `network`.
        column_count: The length of `columns`.
        network: Its blocks are the items of its `nn.ModuleList`s. They have forward hooks only
            while a column is being computed.
        pass_count: The number of forward passes that `columns` runs.
        progress: Receives each newly completed fraction. The fractions sum to 1.
    """
    lists = [module for module in network.modules() if isinstance(module, nn.ModuleList)]
    blocks = [block for items in lists for block in items if not isinstance(block, nn.ModuleList)]
    completed, grad_enabled = 0.0, torch.is_grad_enabled()
    device_type = next((weight.device.type for weight in network.parameters()), "cpu")

    def advance(fraction: float) -> None:
        nonlocal completed
        if fraction > 0:
            completed += fraction
            progress(fraction)

    def report_block(*_: object) -> None:
        # The callback is the caller's code, so the modes of the forward pass must not apply.
        with torch.set_grad_enabled(grad_enabled), torch.autocast(device_type, enabled=False):
            advance(min(_BLOCK_FRACTION / len(blocks) / pass_count, _BLOCK_FRACTION - completed))

    for remaining_count in range(column_count, 0, -1):
        with ExitStack() as hooks:
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(report_block))
            column = next(columns)
        yield column
        advance((1 - completed) / remaining_count)
