import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.captures import degrade_light_field
from lfsr_plugin.geometry.alignment import estimate_alignment
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample
from lfsr_plugin.rendering import render_scene
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.view_orders import VIEW_ORDERS


@given(
    st.tuples(st.integers(1, 6), st.integers(2, 6)),
    st.sampled_from([-2, 1]),
    st.sampled_from(list(VIEW_ORDERS)),
)
def test_view_order_is_restored_for_any_grid(grid, disparity, order_name):
    lf = make_planar_scene(grid, (48, 56), disparity)
    stored = VIEW_ORDERS[order_name](lf)
    alignment = estimate_alignment(stored)
    reordered = alignment.reorder_views(stored)
    # Reversing both view axes only negates the disparities, so it is equally valid.
    assert np.array_equal(reordered, lf) or np.array_equal(reordered[::-1, ::-1], lf)
    assert abs(alignment.disparity) == abs(disparity)
    assert not alignment.displacements.any()


@pytest.mark.parametrize("order_name", VIEW_ORDERS)
def test_view_order_is_identified_at_subpixel_disparity(order_name):
    rng = np.random.default_rng(1)
    gt = render_scene(rng, (4, 5), (96, 112), min_disparity=0.3, max_disparity=1)
    alignment = estimate_alignment(VIEW_ORDERS[order_name](to_array(downsample(to_tensor(gt), 2))))
    assert (alignment.order_name, alignment.disparity) == (order_name, 0)


@pytest.mark.parametrize("disparity", [3, -20])
@pytest.mark.parametrize("view", [(0, 3), (1, 2)])
def test_shear_and_displacement_are_estimated(disparity, view):
    lf = make_planar_scene((3, 5), (110, 170), disparity)
    lf[view] = np.roll(lf[view], (2, -5), (0, 1))
    expected = np.zeros((3, 5, 2))
    expected[view] = 2, -5
    alignment = estimate_alignment(lf)
    assert alignment.disparity == disparity
    np.testing.assert_array_equal(alignment.displacements, expected)


def test_gains_of_dark_and_blank_views_are_estimated():
    lf = make_planar_scene(disparity=0).astype("f4") / 255
    lf[0, 0] *= 0.1
    lf[2, 4] = 0
    alignment = estimate_alignment(lf)
    np.testing.assert_allclose(
        alignment.gains[[0, 1, 2], [0, 1, 4]].T, [[0.1, 1, 0]] * 3, atol=1e-4
    )
    assert alignment.dark_views == [(0, 0), (2, 4)]
    assert "1 dark" in alignment.describe()
    assert "1 blank" in alignment.describe()


@pytest.mark.parametrize(
    "lf",
    [
        make_planar_scene(disparity=0),
        np.zeros((3, 3, 9, 9, 1), "u1"),
        make_random_array(2, 2, 1, 1, 3),
        *(make_random_array(*grid, 48, 48, 3) for grid in [(1, 2), (2, 2), (5, 5)]),
        *(
            make_planar_scene(grid, disparity=0) // 2 + make_random_array(*grid, 40, 56, 3) // 8
            for grid in [(1, 2), (2, 2), (3, 4)]
        ),
    ],
)
def test_views_are_not_reordered_or_shifted_without_parallax(lf):
    alignment = estimate_alignment(lf)
    assert alignment.order_name == "in order"
    assert not alignment.shifts.any()


@pytest.mark.parametrize("seed", range(6))
def test_aliasing_does_not_change_estimated_view_order(seed):
    gt = render_scene(np.random.default_rng(seed), size=(96, 96), max_disparity=3)
    lq = degrade_light_field(convert_dtype(gt, "u1"), "Aliased", 4)
    assert estimate_alignment(lq).order_name == "in order"


@given(
    st.tuples(*[st.integers(1, 3)] * 2, *[st.integers(1, 30)] * 2, st.sampled_from([1, 3])),
    st.sampled_from(["u1", "u2", "f4"]),
    st.integers(0, 2**9 - 1),
)
def test_calibration_of_any_input_is_finite_and_keeps_one_view(shape, dtype, blank_bits):
    lf = convert_dtype(make_planar_scene(shape[:2], shape[2:4], channels=shape[4]), dtype)
    for index, view in enumerate(np.ndindex(shape[:2])):
        if blank_bits >> index & 1:
            lf[view] = 0
    alignment = estimate_alignment(lf)
    for values in (alignment.gains, alignment.rig.positions, alignment.rig.displacements):
        assert np.isfinite(values).all()
    assert (alignment.gains[~alignment.is_blank] > 0).all() and not alignment.is_blank.all()
