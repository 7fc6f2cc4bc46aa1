import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.lightfield.shear import get_valid_mask, shear_and_crop, shear_views
from tests.helpers.disparity import has_identical_views
from tests.helpers.light_fields import make_planar_scene, make_random_array

GRIDS = st.tuples(st.integers(1, 6), st.integers(1, 6))


@given(GRIDS, st.integers(-2, 2))
def test_shear_by_plane_disparity_makes_views_identical(grid, disparity):
    lf = to_tensor(make_planar_scene(grid, (21, 26), disparity))
    assert has_identical_views(shear_views(lf, disparity), border=7)
    assert grid == (1, 1) or not has_identical_views(shear_views(lf, disparity + 1), border=7)


@given(GRIDS, st.integers(-2, 2))
def test_integer_shear_matches_indexing(grid, disparity):
    lf = torch.rand(*grid, 7, 9)
    u, v, y, x = np.indices(lf.shape)
    y, x = y + disparity * (u - grid[0] // 2), x + disparity * (v - grid[1] // 2)
    assert torch.equal(shear_views(lf, disparity), lf[u, v, y.clip(0, 6), x.clip(0, 8)])
    expected_mask = (y >= 0) & (y < 7) & (x >= 0) & (x < 9)
    np.testing.assert_array_equal(get_valid_mask(lf, disparity), expected_mask)


@pytest.mark.parametrize("grid", [(5, 5), (4, 4), (3, 6)])
def test_half_pixel_shear_aligns_views_and_preserves_contrast(grid):
    u, v, y, x = torch.from_numpy(np.indices((*grid, 20, 24)))
    phase = (y - 0.5 * (u - grid[0] // 2)) / 16 + (x - 0.5 * (v - grid[1] // 2)) / 4
    actual = shear_views(torch.sin(2 * torch.pi * phase), 0.5)
    expected = torch.sin(2 * torch.pi * (y / 16 + x / 4))
    assert (actual - expected)[..., 4:-4, 4:-4].abs().max() < 0.04


@given(st.integers(1, 4), st.integers(1, 5), st.integers(-3, 3))
def test_shear_and_crop_matches_crop_of_shear_views(rows, columns, disparity):
    lf = make_random_array(rows, columns, 14, 17, 3)
    height, width = 14 - abs(disparity) * (rows - 1), 17 - abs(disparity) * (columns - 1)
    top, left = (
        count // 2 * disparity if disparity > 0 else (1 - count + count // 2) * disparity
        for count in (rows, columns)
    )
    actual = shear_and_crop(lf, disparity)
    expected = shear_views(to_tensor(lf), disparity)[..., top : top + height, left : left + width]
    assert actual.shape[2:4] == (height, width)
    assert torch.equal(to_tensor(actual), expected)
