import torch
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin.geometry.cameras import Camera, get_overlap, pad_view, shift_view
from lfsr_plugin.lightfield.shear import get_valid_mask, shear_views


@given(st.floats(-9, 9).map(lambda value: round(value, 2)), st.integers(0, 2), st.integers(0, 3))
def test_shift_view_matches_shear_views(disparity, u, v):
    lf = torch.rand(1, 3, 4, 7, 9)
    shift = Camera(view=(u, v), offset=(u - 1, v - 2)).get_shift(disparity)
    overlap_mask = torch.zeros(7, 9, dtype=torch.bool)
    if box := get_overlap((7, 9), shift):
        overlap_mask[box] = True
        actual = shift_view(pad_view(lf[:, u, v]), shift, box)
        torch.testing.assert_close(actual, shear_views(lf, disparity)[:, u, v, *box])
    assert (overlap_mask >= get_valid_mask(lf, disparity)[u, v]).all()
