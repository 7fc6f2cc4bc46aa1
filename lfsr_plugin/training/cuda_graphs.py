"""Capturing and replaying steps as CUDA graphs, since kernel launches bound an eager step."""

import logging
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

Closure = Callable[[], None]

WARMUP_CALL_COUNT = 3  # These calls select and compile kernels, and create the optimizer state.
_MAX_GRAPH_COUNT = 96  # `small_grids` on 9x9 views produces 81 input shapes.
_MAX_QUEUED_REPLAYS = 4  # A host that ran further ahead would log its speed, not the GPU's.


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make PyTorch raise before a synchronization reaches CUDA and invalidates the capture."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)


class CudaGraphBackend:
    """The CUDA calls of `GraphCache`, kept apart so that the cache can be tested without a GPU.

    All graphs share one memory pool, which is safe because they run sequentially and keep no
    output in it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)
        self._pool: Any = None
        self._replay_events: deque[Any] = deque()

    def warm_up(self, closure: Closure) -> None:
        """Run `closure` on the capture stream, since CUDA libraries initialize per stream."""
        current_stream = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current_stream)
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* constructed with capturable=True")
            closure()
        current_stream.wait_stream(self.stream)

    def capture(self, closure: Closure) -> Closure:
        """Capture the kernels of `closure` without running them, and return a replay function."""
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[self.device.index]
        rng_state = generator.clone_state()
        # "thread_local" lets the data loader's thread pin memory during the capture.
        capture = torch.cuda.graph(graph, self._pool, self.stream, "thread_local")
        try:
            # A capture that fails to end neither exits its stream nor releases the generator.
            with torch.cuda.stream(self.stream), capture, _forbid_synchronization():
                closure()
        except Exception:
            generator.graphsafe_set_state(rng_state)
            raise
        self._pool = graph.pool()
        return lambda: self._replay_graph(graph)

    def _replay_graph(self, graph: torch.cuda.CUDAGraph) -> None:
        graph.replay()
        self._replay_events.append(torch.cuda.current_stream(self.device).record_event())
        if len(self._replay_events) > _MAX_QUEUED_REPLAYS:
            self._replay_events.popleft().synchronize()

    def reset(self) -> None:
        """Release the memory pool, after all graphs have been deleted."""
        self._pool = None


def create_graph_backend(device: torch.device) -> CudaGraphBackend | None:
    """Return a graph backend for `device`, or None if it does not support graphs."""
    return CudaGraphBackend(device) if device.type == "cuda" else None


@dataclass
class _CacheEntry:
    static_inputs: Sequence[Tensor]  # A graph reads fixed addresses, so inputs are copied here.
    call_count: int = 0
    replay: Closure | None = None


class GraphCache:
    """Runs functions whose only effect is to update tensors in place, with a graph per input shape.

    Warm-up calls are real calls and a capture has no effect, so no state is ever rolled back.
    With `backend=None`, or after a failed capture, functions run eagerly.
    """

    def __init__(self, backend: CudaGraphBackend | None) -> None:
        self.backend = backend
        self._entries: dict[Hashable, _CacheEntry] = {}

    @property
    def graph_count(self) -> int:
        """The number of captured graphs."""
        return sum(entry.replay is not None for entry in self._entries.values())

    def run(self, function: Callable[..., None], *inputs: Tensor) -> None:
        """Call `function(*inputs)`, by replaying its graph once the warm-up is over."""
        key = function.__name__, *((tensor.shape, tensor.dtype) for tensor in inputs)
        if self.backend and key not in self._entries and len(self._entries) < _MAX_GRAPH_COUNT:
            self._entries[key] = _CacheEntry([tensor.new_empty(tensor.shape) for tensor in inputs])
        entry = self._entries.get(key)
        if not (entry and self.backend):
            function(*inputs)
            return
        with torch.no_grad():
            for static_input, tensor in zip(entry.static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
        closure = partial(function, *entry.static_inputs)
        entry.call_count += 1
        if entry.call_count <= WARMUP_CALL_COUNT:
            self.backend.warm_up(closure)
            return
        entry.replay = entry.replay or self._try_capture(self.backend, closure)
        (entry.replay or closure)()

    def _try_capture(self, backend: CudaGraphBackend, closure: Closure) -> Closure | None:
        try:
            return backend.capture(closure)
        except Exception as error:  # The closure passed its warm-up, so the capture is the cause.
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            logging.getLogger("basicsr").warning(
                f"The step cannot be captured as a CUDA graph, and runs eagerly: {reason}"
            )
        self.clear()
        self.backend = None
        return None

    def clear(self) -> None:
        """Delete all graphs and free their memory. Later calls start with a new warm-up."""
        self._entries.clear()
        if self.backend:
            self.backend.reset()
