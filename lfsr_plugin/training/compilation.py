"""Regional `torch.compile` for training: a repeated block is compiled once for all instances."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lfsr_plugin.archs import LFNetwork

# The modes in which the compiler captures CUDA graphs, and their equivalents without graphs.
_CUDA_GRAPH_MODES = {"reduce-overhead": None, "max-autotune": "max-autotune-no-cudagraphs"}


def find_repeated_blocks(module: nn.Module) -> list[nn.Module]:
    """Return the innermost trainable composite modules that have a sibling of the same class."""
    children = list(module.children())
    type_counts = Counter(map(type, children))
    is_container = isinstance(module, nn.ModuleList | nn.Sequential)
    blocks = []
    for child in children:
        is_trainable = any(p.requires_grad for sub in child.children() for p in sub.parameters())
        is_repeated = type_counts[type(child)] > 1 and not isinstance(child, nn.ModuleList)
        is_block = is_container and is_repeated and is_trainable
        blocks += find_repeated_blocks(child) or ([child] if is_block else [])
    return blocks


class CompiledNetwork:
    """`network.forward_trainable`, compiled for training only, since validation shapes vary.

    Args:
        network: The network to compile.
        option: The value of `train:compile`: a boolean or a `torch.compile` mode.
        is_captured: Whether the trainer captures the step as a CUDA graph itself.
    """

    def __init__(self, network: LFNetwork, option: bool | str, is_captured: bool) -> None:
        self.forward: Callable[..., Tensor] = network.forward_trainable
        self._block_forwards: dict[nn.Module, Callable[..., object]] = {}
        if not option:
            return
        mode = option if isinstance(option, str) else None
        if mode and is_captured:
            mode = _CUDA_GRAPH_MODES[mode]
        # The compiler's CUDA graphs require compiling the network as one unit.
        blocks = [] if mode in _CUDA_GRAPH_MODES else find_repeated_blocks(network)
        self._block_forwards = {block: torch.compile(block.forward, mode=mode) for block in blocks}
        if not blocks:
            self.forward = torch.compile(network.forward_trainable, mode=mode)

    @contextmanager
    def use_compiled_blocks(self) -> Iterator[None]:
        """Replace each block's `forward` with its compiled version within the context.

        Run the backward pass in the context too, since checkpointing recomputes blocks.
        """
        for block, forward in self._block_forwards.items():
            vars(block)["forward"] = forward
        try:
            yield
        finally:
            for block in self._block_forwards:
                del vars(block)["forward"]
