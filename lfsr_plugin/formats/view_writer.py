"""Writing a light field one view at a time, so that the caller need not hold all views."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self

import numpy as np
import psutil
from numpy.typing import DTypeLike

from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.color import convert_dtype, to_float

_DEFAULT_THREAD_COUNT = min(8, os.cpu_count() or 1)


class ViewWriter:
    """A context manager that saves the views of a light field on worker threads.

    Each view must be written exactly once, in any order.

    Args:
        shape: The light field's shape, (U, V, H, W, C).
        save_view: Called on a worker thread with `u`, `v` and the (H, W, C) view.
        thread_count: The number of worker threads.

    Attributes:
        white_level: The factor by which float views are multiplied.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        save_view: Callable[[int, int, np.ndarray], None],
        thread_count: int = _DEFAULT_THREAD_COUNT,
    ) -> None:
        self._shape, self._save_view = tuple(shape), save_view
        self.white_level = 1
        self._missing_views = set(np.ndindex(self._shape[:2]))
        self._pool = ThreadPoolExecutor(thread_count)
        self._pending: deque[Future[None]] = deque()
        self._max_pending_count = 2 * thread_count

    def write_view(self, u: int, v: int, view: np.ndarray) -> None:
        """Queue a copy of an (H, W, C) view of type uint8, uint16 or float."""
        if view.shape != self._shape[2:] or (u, v) not in self._missing_views:
            raise ValueError(
                f"expected an unwritten view of a {self._shape} light field, "
                f"got view ({u}, {v}) of shape {view.shape}"
            )
        self._missing_views.remove((u, v))
        view = view.copy() if self.white_level == 1 else to_float(view) * self.white_level
        self._pending.append(self._pool.submit(self._save_view, u, v, view))
        if len(self._pending) > self._max_pending_count:
            self._pending.popleft().result()

    def write_views(self, lf: np.ndarray) -> None:
        """Queue all views of `lf`, (U, V, H, W, C)."""
        for u, v in np.ndindex(lf.shape[:2]):
            self.write_view(u, v, lf[u, v])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *error_details: object) -> None:
        self._pool.shutdown(cancel_futures=bool(error_type))
        if error_type:
            return
        for future in self._pending:
            future.result()
        if self._missing_views:
            raise ValueError(f"view {min(self._missing_views)} was never written")


@contextmanager
def open_buffered_writer(
    shape: tuple[int, ...], dtype: DTypeLike, write_light_field: Callable[[np.ndarray], None]
) -> Iterator[ViewWriter]:
    """Collect all views in an array of `shape` and `dtype`, then pass it to `write_light_field`."""
    required_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    available_bytes = psutil.virtual_memory().available
    if required_bytes > available_bytes:
        raise LFError(
            f"this format requires {required_bytes / 1e9:.1f} GB of memory for the result, but "
            f"{available_bytes / 1e9:.1f} GB are available; write a directory, .npy or .h5, or "
            "reduce --views"
        )
    lf = np.empty(shape, dtype)

    def store_view(u: int, v: int, view: np.ndarray) -> None:
        lf[u, v] = convert_dtype(view, dtype)

    with ViewWriter(shape, store_view) as writer:
        yield writer
    write_light_field(lf)
