"""Control of glibc's allocator, to reduce page faults and RSS. Without glibc these are no-ops."""

import ctypes
import mmap
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _GLIBC:
    _GLIBC.malloc.argtypes, _GLIBC.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    _GLIBC.free.argtypes, _GLIBC.free.restype = [ctypes.c_void_p], None

_BLOCK_BYTES = 30 << 20  # glibc's dynamic mmap threshold grows to at most 32 MiB.
_MAX_RESERVED_BYTES = 16 << 30
_MAX_RSS_GROWTH_BYTES = 1_500_000_000
_RSS_HEADROOM_BYTES = 400_000_000
_OVERCOMMIT_NEVER = "2"

# Inside `reserve_heap`, the RSS in bytes above which `trim_heap` releases free blocks.
_rss_limit: int | None = None


def _get_rss() -> int:
    return psutil.Process().memory_info().rss


def _can_reserve_heap() -> bool:
    """Return whether this is the main thread under glibc, with overcommit and no memory rlimit.

    Other threads use size-limited arenas, and RLIMIT_AS and RLIMIT_DATA count untouched pages.
    """
    if not _GLIBC or threading.current_thread() is not threading.main_thread():
        return False
    policy_path = Path("/proc/sys/vm/overcommit_memory")
    if not policy_path.exists() or policy_path.read_text().strip() == _OVERCOMMIT_NEVER:
        return False
    limits = map(psutil.Process().rlimit, (psutil.RLIMIT_AS, psutil.RLIMIT_DATA))
    return all(soft_limit == psutil.RLIM_INFINITY for soft_limit, _ in limits)


def _grow_heap(byte_count: int) -> int:
    """Allocate `byte_count` bytes in blocks and free all but the one at the highest address.

    Returns the address of that sentinel block. The heap cannot shrink until it is freed.
    """
    assert _GLIBC
    block_count = 1 + byte_count // _BLOCK_BYTES
    *blocks, sentinel_block = sorted(_GLIBC.malloc(_BLOCK_BYTES) or 0 for _ in range(block_count))
    for block in blocks:
        _GLIBC.free(block)
    return sentinel_block


@contextmanager
def reserve_heap() -> Iterator[None]:
    """Reuse freed blocks inside this context, and return them to the operating system on exit.

    glibc calls `mmap` for every large tensor, and the page faults can take as long as the network.
    It searches its heap first, so this reserves free address space there, which needs no physical
    memory until it is touched. `mallopt` is simpler, but its settings cannot be read or restored.
    """
    global _rss_limit
    if _rss_limit or not _can_reserve_heap():
        yield
        return
    assert _GLIBC
    reserved_bytes = min(_MAX_RESERVED_BYTES, psutil.virtual_memory().available // 2)
    # The first blocks may come from `mmap`. Freeing them raises the threshold above their size.
    _GLIBC.free(_grow_heap(reserved_bytes))
    sentinel_block = _grow_heap(reserved_bytes)
    _rss_limit = _get_rss() + _MAX_RSS_GROWTH_BYTES
    try:
        yield
    finally:
        _rss_limit = None
        _GLIBC.free(sentinel_block)
        _GLIBC.malloc_trim(0)


def trim_heap() -> None:
    """Inside `reserve_heap`, release free blocks if fragmentation has pushed RSS over its limit."""
    global _rss_limit
    if _GLIBC and _rss_limit and _get_rss() > _rss_limit:
        _GLIBC.malloc_trim(0)
        # Live allocations may have grown too.
        _rss_limit = max(_rss_limit, _get_rss() + _RSS_HEADROOM_BYTES)


def release_pages(first: memoryview, last: memoryview) -> None:
    """Drop the resident pages between `first` and `last`, two views of one read-only file mapping.

    The pages stay in the page cache, but the process's RSS no longer grows with the file.
    """
    if _GLIBC:
        start, end = sorted(np.frombuffer(view, np.uint8).ctypes.data for view in (first, last))
        start -= start % mmap.PAGESIZE
        _GLIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
