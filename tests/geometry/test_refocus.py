import numpy as np
import pytest

from lfsr_plugin import refocus
from lfsr_plugin.lightfield.color import convert_dtype, to_float
from tests.helpers.disparity import make_two_layer_scene
from tests.helpers.light_fields import make_planar_scene


@pytest.mark.parametrize(("grid", "disparity"), [((3, 5), 2), ((4, 2), -3), ((1, 6), 1)])
def test_refocus_at_plane_disparity_matches_central_view(grid, disparity):
    lf = make_planar_scene(grid, (48, 64), disparity)
    central_view = to_float(lf[grid[0] // 2, grid[1] // 2])
    np.testing.assert_allclose(refocus(lf, disparity), central_view, atol=1e-5)
    assert refocus(lf, -disparity).std() < 0.9 * central_view.std()
    np.testing.assert_allclose(refocus(lf, -disparity, aperture=0), central_view, atol=1e-5)


@pytest.mark.parametrize("disparity", [0.4, -7.3, 1e9])
def test_refocus_preserves_brightness_at_borders(disparity):
    np.testing.assert_allclose(refocus(np.full((3, 4, 9, 11, 3), 0.6), disparity), 0.6, atol=1e-5)


def test_views_are_averaged_in_linear_light():
    lf = np.zeros((1, 2, 4, 32, 1), "u1")
    lf[0, 0, :2] = lf[0, 1, 2:] = 255
    assert (convert_dtype(refocus(lf, 0)[:, 8:-8], "u1") == 188).all()  # The sRGB code of 0.5.


def average_sheared_views(lf, disparity):
    """Return the plain mean in linear light; `disparity` must give integer shifts."""
    linear = np.where(lf > 10, ((lf / 255 + 0.055) / 1.055) ** 2.4, lf / 255 / 12.92)
    shifts = {
        uv: -disparity * (np.array(uv) - np.array(lf.shape[:2]) // 2)
        for uv in np.ndindex(lf.shape[:2])
    }
    mean = np.mean([np.roll(linear[uv], shift, (0, 1)) for uv, shift in shifts.items()], axis=0)
    return 1.055 * mean ** (1 / 2.4) - 0.055


@pytest.mark.parametrize("grid", [(9, 9), (1, 9)])
@pytest.mark.parametrize("focus", [-1, 1])
def test_sparse_views_give_the_blur_of_dense_views(grid, focus):
    dense, _ = make_two_layer_scene(grid, near=-1, far=1)
    sparse, interior = dense[::4, ::4], np.s_[10:-10, 10:-10]
    expected = average_sheared_views(dense, focus)
    plain_error = np.abs(average_sheared_views(sparse, 4 * focus) - expected)[interior].mean()
    assert np.abs(refocus(sparse, 4 * focus) - expected)[interior].mean() < 0.75 * plain_error


@pytest.mark.parametrize("grid", [(3, 3), (1, 2)])
def test_defocused_plane_is_a_box_blur_over_the_aperture(grid):
    # Each pair of adjacent views is 6 pixels apart, and the dense grid fills that in.
    dense = make_planar_scene((6 * grid[0] - 5, 6 * grid[1] - 5), (48, 64), 1)
    sparse, interior = dense[::6, ::6], np.s_[10:-10, 10:-10]
    expected = average_sheared_views(dense, 0)
    plain_error = np.abs(average_sheared_views(sparse, 0) - expected)[interior].mean()
    assert np.abs(refocus(sparse, 0) - expected)[interior].mean() < plain_error / 2


def test_highlights_of_float_input_are_kept():
    lf = to_float(make_planar_scene((2, 3), (40, 56), 0))
    lf[:, :, 10:14, 10:14] = 6
    np.testing.assert_allclose(refocus(lf, 0)[11:13, 11:13], 6, rtol=1e-3)
