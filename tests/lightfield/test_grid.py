import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin.lightfield.grid import (
    get_central_window,
    parse_grid,
    plan_covering_windows,
    sample_window,
)


@given(st.integers(1, 20), st.integers(1, 9))
def test_covering_windows_output_each_view_once(view_count, window_size):
    windows = plan_covering_windows(view_count, window_size)
    output_views = [view for _, outputs in windows for view in range(view_count)[outputs]]
    assert output_views == list(range(view_count))
    for inputs, outputs in windows:
        assert inputs.start <= outputs.start < outputs.stop <= inputs.stop <= view_count
    assert len(windows) == math.ceil(view_count / window_size)


@given(st.integers(3, 14), st.integers(4, 14), st.integers(1, 4), st.integers(0, 99))
def test_sampled_window_has_equal_strides(rows, columns, max_stride, seed):
    u, v = sample_window((rows, columns), (3, 4), max_stride, np.random.default_rng(seed))
    assert (len(range(rows)[u]), len(range(columns)[v])) == (3, 4)
    assert u.step == v.step <= max_stride


def test_central_window_rounds_start_down():
    assert get_central_window((14, 9), (5, 5)) == (slice(4, 9), slice(2, 7))


@pytest.mark.parametrize(
    ("value", "expected"), [(5, (5, 5)), ("6X9", (6, 9)), (" 6 x 9", (6, 9)), ([6, 9], (6, 9))]
)
def test_parse_grid(value, expected):
    assert parse_grid(value) == expected
