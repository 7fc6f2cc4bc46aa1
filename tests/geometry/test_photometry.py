import cv2
import numpy as np
import pytest
import torch

from lfsr_plugin import refocus
from lfsr_plugin.geometry.alignment import estimate_alignment
from lfsr_plugin.inference.aligned_window import AlignedWindow
from lfsr_plugin.lightfield.layout import to_array
from tests.helpers.light_fields import make_random_array
from tests.helpers.rigs import make_regular_positions, render_rig


@pytest.fixture(scope="module")
def lf():
    return render_rig(make_regular_positions((3, 4)))


def draw_gains(seed):
    gains = np.random.default_rng(seed).uniform(0.8, 1.2, (3, 4, 3)).astype("f4")
    gains[1, 2] = 1
    return gains


@pytest.mark.parametrize(("seed", "exposure"), [(0, 1), (1, 1), (2, 1.9)])
def test_channel_gains_are_estimated_even_if_highlights_clip(lf, seed, exposure):
    gains = draw_gains(seed)
    samples = np.rint(lf * gains[:, :, None, None] * exposure * 255).clip(0, 255).astype("u1")
    np.testing.assert_allclose(estimate_alignment(samples).gains, gains, rtol=0.01 * exposure)


def test_network_input_has_no_color_gains(lf):
    samples = lf * draw_gains(0)[:, :, None, None]
    window = AlignedWindow.from_light_field(samples, estimate_alignment(samples), np.s_[:, :])
    np.testing.assert_allclose(to_array(window.to_tensor(torch.device("cpu"))), lf, atol=0.004)


def test_black_channel_does_not_make_views_blank(lf):
    samples = lf * np.float32([1, 1, 0])
    samples[0, 0] *= 0.5
    np.testing.assert_allclose(
        estimate_alignment(samples).gains[0, :2].T, [[0.5, 1]] * 3, atol=0.01
    )


@pytest.mark.parametrize("columns", [[0], [2], [1, 2, 3]])
@pytest.mark.parametrize("lamp_level", [1, 50])
def test_lamp_in_some_views_changes_no_gain(lf, columns, lamp_level):
    samples = lf * 0.05
    for u in range(3):
        for v in columns:
            cv2.circle(samples[u, v], (30, 36), 18, (lamp_level,) * 3, -1)
    samples[0, 1] *= 0.5
    alignment, expected = estimate_alignment(samples), np.ones((3, 4, 3))
    expected[0, 1] = 0.5
    np.testing.assert_allclose(alignment.gains, expected, atol=0.01)
    assert not alignment.is_unfit.any()


def test_uniform_background_without_lamp_is_not_blank():
    samples = np.full((3, 4, 40, 56, 3), 0.1, "f4")
    samples[:, 3, 10:25, 20:40] = 1
    assert (estimate_alignment(samples).gains == 1).all()
    np.testing.assert_allclose(refocus(samples, 0, aperture=0), 0.1, atol=1e-5)


@pytest.mark.parametrize("size", [(6, 7), (8, 9), (14, 19), (20, 24), (33, 40)])
@pytest.mark.parametrize("channels", [1, 3])
def test_unrelated_noise_has_no_gains(size, channels):
    assert (estimate_alignment(make_random_array(4, 6, *size, channels)).gains == 1).all()
