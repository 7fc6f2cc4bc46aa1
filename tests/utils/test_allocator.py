"""Reserving and trimming the glibc heap."""

import platform
import resource
import subprocess
import sys

import numpy as np
import pytest

from lfsr_plugin.utils import allocator
from tests.helpers.environment import REPOSITORY_ROOT

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc")


def skip_unless_heap_is_reservable():
    if not allocator._can_reserve_heap():
        pytest.skip("requires the main thread and an unlimited address space")


def test_reserved_heap_reuses_large_blocks():
    def count_page_faults():
        initial_count = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        bytearray(64 << 20)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - initial_count

    skip_unless_heap_is_reservable()
    with allocator.reserve_heap():
        assert np.median([count_page_faults() for _ in range(5)]) < 16


@pytest.mark.parametrize(("max_growth", "is_released"), [(1 << 20, True), (1 << 30, False)])
def test_trim_heap_releases_memory_only_above_limit(max_growth, is_released, monkeypatch):
    skip_unless_heap_is_reservable()
    monkeypatch.setattr(allocator, "_MAX_RSS_GROWTH_BYTES", max_growth)
    allocator._GLIBC.malloc_trim(0)
    with allocator.reserve_heap():
        np.ones(200 << 20, np.uint8)
        initial_rss = allocator._get_rss()
        allocator.trim_heap()
        assert (initial_rss - allocator._get_rss() > 100 << 20) == is_released


def test_reserve_heap_preserves_mallopt_settings():
    code = """
import ctypes, psutil
from lfsr_plugin.utils.allocator import reserve_heap
ctypes.CDLL(None).mallopt(-3, 1 << 16)  # M_MMAP_THRESHOLD: `free` unmaps blocks above 64 KiB.
with reserve_heap():
    pass
blocks = [bytearray(4 << 20) for _ in range(9)]
initial_rss = psutil.Process().memory_info().rss
del blocks[:8]
print((initial_rss - psutil.Process().memory_info().rss) >> 20)
"""
    released_mib = int(subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY_ROOT))
    assert released_mib >= 28
