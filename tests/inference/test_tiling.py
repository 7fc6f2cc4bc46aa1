import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin import load_network
from lfsr_plugin.inference import tiling
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.lightfield.grid import plan_disjoint_windows


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 9000), st.integers(0, 12))
def test_tile_cores_partition_the_view_within_the_budget(height, width, max_pixels, margin):
    fewest_tiles = tiling.make_fewest_tiles((height, width), max_pixels, margin)
    for tiles in (fewest_tiles, tiling.make_basiclfsr_tiles((height, width))):
        coverage = np.zeros((height, width))
        for y, x in tiles:
            coverage[y.get_target_slice(1), x.get_target_slice(1)] += 1
            assert y.indices[y.get_source_slice(1)] == list(y.core)
        assert (coverage == 1).all()
    assert len(fewest_tiles) == 1 or height * width > max_pixels
    min_tile_pixels = (tiling.MIN_CORE_SIZE + 2 * margin) ** 2
    tile_pixels = max(len(y.indices) * len(x.indices) for y, x in fewest_tiles)
    assert tile_pixels <= max(max_pixels, min_tile_pixels)


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 9000), st.integers(0, 8))
def test_tiles_are_crops_of_the_mirror_padded_view(height, width, max_pixels, padding):
    tiles = tiling.make_fewest_tiles((height, width), max_pixels, 8, padding)
    assert sum(len(y.core) * len(x.core) for y, x in tiles) == height * width
    for y, x in tiles:
        assert len(y.indices) * len(x.indices) <= max(max_pixels, (tiling.MIN_CORE_SIZE + 16) ** 2)
        for span, length in ((y, height), (x, width)):
            padded = np.pad(np.arange(length), padding, mode="symmetric").tolist()
            start = max(padding + span.core.start - 8, 0)
            assert span.indices == padded[start : padding + span.core.stop + 8]
            assert span.indices[span.get_source_slice(1)] == list(span.core)


@given(st.integers(1, 20), st.integers(1, 9))
def test_disjoint_windows_partition_views_and_lack_at_most_one(view_count, window_size):
    plan = plan_disjoint_windows(view_count, window_size)
    windows = [range(view_count)[views] for views, _ in plan]
    assert [view for window in windows for view in window] == list(range(view_count))
    assert min(map(len, windows)) >= min(view_count, window_size - 1)


@pytest.mark.parametrize(
    ("grid_size", "view_size", "expected_count"),
    [(7, 128, 1), (7, 500, 1), (9, 128, 1), (9, 500, 4), (14, 500, 9)],
)
def test_windows_of_large_grid_do_not_overlap(grid_size, view_size, expected_count):
    grid, size = (grid_size, grid_size), (view_size, view_size)
    windows = tiling.plan_windows(load_network("light_x4"), grid, size, InferenceOptions())
    assert len(windows) == expected_count
    assert all(window.views == window.core for window in windows)
