import numpy as np
import pytest

from lfsr_plugin.geometry.tracking import flip_view_columns, has_opposite_parallax, measure_parallax
from tests.helpers.light_fields import make_planar_scene, make_random_array


@pytest.mark.parametrize("disparity", [-3, 1, 6])
def test_measure_parallax_detects_disparity_signs_and_swapped_axes(disparity):
    lf = make_planar_scene((5, 4), (96, 120), disparity)
    parallax = measure_parallax(lf)
    assert np.median([parallax.vertical, parallax.horizontal]) == pytest.approx(disparity, abs=0.05)
    assert parallax.signs == "same"
    assert has_opposite_parallax(lf[::-1])
    assert not has_opposite_parallax(flip_view_columns(lf[::-1], True))
    assert measure_parallax(lf.swapaxes(0, 1)).has_swapped_axes


@pytest.mark.parametrize(
    "lf",
    [
        make_planar_scene(disparity=0),
        make_random_array(5, 5, 40, 40, 3),
        np.zeros((3, 3, 9, 9, 1), "u1"),
        make_random_array(2, 2, 1, 1, 3),
    ],
)
def test_signs_are_unclear_without_parallax(lf):
    assert measure_parallax(lf).signs == "unclear"
