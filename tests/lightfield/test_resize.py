import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin.lightfield.resize import (
    downsample,
    evaluate_cubic_kernel,
    resize_bicubic,
    upsample,
)


def make_imresize_matrix(size, factor):
    """Return the weights of MATLAB's `imresize` along one axis, computed from their definition."""
    kernel_scale = min(factor, 1)
    matrix = np.zeros((int(np.ceil(size * factor - 1e-9)), size))
    for output_index, row in enumerate(matrix):
        center = (output_index + 0.5) / factor - 0.5
        for tap in range(int(center) - 12, int(center) + 13):
            wrapped = tap % (2 * size)
            weight = evaluate_cubic_kernel(np.array((center - tap) * kernel_scale))
            row[min(wrapped, 2 * size - 1 - wrapped)] += weight
    return torch.tensor(matrix / matrix.sum(1, keepdims=True)).float()


@given(st.integers(1, 21), st.integers(1, 21), st.integers(1, 4))
def test_resize_matches_matlab_imresize(height, width, scale):
    x = torch.rand(2, height, width)
    for actual, factor in ((upsample(x, scale), scale), (downsample(x, scale), 1 / scale)):
        expected = make_imresize_matrix(height, factor) @ x @ make_imresize_matrix(width, factor).T
        torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)


def test_resize_bicubic_matches_integer_factors_except_at_borders():
    x = torch.rand(2, 3, 48, 64)
    for expected, border in ((downsample(x, 4), 2), (upsample(x, 2), 4)):
        interior = np.s_[..., border:-border, border:-border]
        actual = resize_bicubic(x, expected.shape[-2:])
        torch.testing.assert_close(actual[interior], expected[interior])
