import cv2
import numpy as np
import pytest

from lfsr_plugin import LFError, disparity, refocus
from lfsr_plugin.geometry.alignment import estimate_alignment
from lfsr_plugin.geometry.api import DisparityEstimator
from lfsr_plugin.geometry.cameras import estimate_cameras
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.rigs import (
    FAR,
    NEAR,
    make_gt_disparity,
    make_regular_positions,
    render_rig,
    rotate_view,
)


def compute_error_rate(actual):
    return (np.abs(actual - make_gt_disparity()) > 0.2).mean()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("grid", [(1, 2), (2, 2), (3, 4)])
def test_regular_rig_is_exactly_regular(grid, seed):
    for camera in estimate_cameras(render_rig(make_regular_positions(grid), seed=seed)):
        assert (camera.offset, camera.displacement) == (camera.steps, (0, 0))
        assert (camera.gain == 1).all()


@pytest.mark.parametrize("baselines", [(1, 0.35), (0.7, 1)])
def test_unequal_baselines_give_disparity_of_larger_baseline(baselines):
    estimator = DisparityEstimator(render_rig(make_regular_positions((3, 4)) * baselines))
    np.testing.assert_allclose(estimator.alignment.rig.baselines, baselines, atol=0.02)
    assert not estimator.alignment.misaligned_views
    assert compute_error_rate(estimator.estimate_disparity()) < 0.06


def test_different_convergence_of_rows_and_columns_is_not_a_baseline_ratio():
    positions = make_regular_positions((3, 4))
    rig = estimate_alignment(render_rig(positions, positions * (0.8, 0))).rig
    assert (rig.baselines == 1).all()
    shifts = rig.compute_shifts(np.percentile(rig.disparities, [15]))[:, :, 0]
    np.testing.assert_allclose(shifts - shifts[1, 2], positions * (NEAR + 0.8, NEAR), atol=0.15)


def test_each_axis_is_sheared_by_its_own_baseline():
    lf = make_planar_scene((5, 4), (64, 80), 2)[::2]
    shifts = estimate_alignment(lf).shifts
    np.testing.assert_array_equal(shifts, make_regular_positions((3, 4)) * (4, 2))


def test_unevenly_spaced_camera_is_located():
    positions = make_regular_positions((3, 5))
    positions[0, 4] += 0.4, -0.5
    positions[1, 0, 1] -= 0.6
    rig = estimate_alignment(render_rig(positions)).rig
    np.testing.assert_allclose(rig.positions, positions, atol=0.04)
    assert not rig.displacements.any()


@pytest.mark.parametrize("seed", range(3))
def test_shifts_of_randomly_displaced_views_have_subpixel_accuracy(seed):
    positions = make_regular_positions((3, 4))
    displacements = np.random.default_rng(seed).normal(0, 0.8, positions.shape)
    displacements[1, 2] = 0
    alignment = estimate_alignment(render_rig(positions, displacements, seed))
    assert alignment.order_name == "in order"
    # A displacement that is linear in the position is a disparity offset, so compare shifts.
    shifts = alignment.rig.compute_shifts(np.percentile(alignment.rig.disparities, [15, 85]))
    expected = positions[:, :, None] * [[NEAR], [FAR]] + displacements[:, :, None]
    np.testing.assert_allclose(shifts - shifts[1, 2], expected, atol=0.15)


@pytest.mark.parametrize("offset", [0.4, -1.3, 9])
def test_vertical_offset_of_stereo_pair_is_corrected(offset):
    lf = render_rig(make_regular_positions((1, 2)), [[[offset, 0], [0, 0]]])
    estimator = DisparityEstimator(lf)
    assert estimator.alignment.order_name == "in order"
    assert estimator.cameras[1].displacement == pytest.approx((offset, 0), abs=0.03)
    assert estimator.alignment.shifts[0, :, 0].tolist() == [round(offset), 0]
    assert compute_error_rate(estimator.estimate_disparity()) < 0.15


def test_opposite_signs_are_detected_with_two_long_rows():
    alignment = estimate_alignment(render_rig(make_regular_positions((2, 7)) * (0.5, -0.5)))
    assert alignment.order_name == "opposite parallax signs"


@pytest.mark.parametrize("expected", [1.6, -2.2])
def test_repeated_pattern_gives_smallest_disparity(expected):
    y, x = np.indices((56, 72))
    shifts = expected * make_regular_positions((5, 6))[..., None, None]
    waves = np.sin((y - shifts[:, :, 0]) * np.pi / 5) * np.sin((x - shifts[:, :, 1]) * np.pi / 5)
    estimator = DisparityEstimator(np.float32(0.5 + 0.4 * waves[..., None]))
    rig = estimator.alignment.rig
    assert np.percentile(rig.disparities, [10, 90]) == pytest.approx(expected, abs=0.1)
    assert not rig.displacements.any() and not rig.position_errors.any()
    assert np.median(estimator.estimate_disparity()) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    "convert",
    [lambda lf: np.rint(lf * 1023).astype("u2"), lambda lf: lf * 1e-4, lambda lf: lf * 900],
)
def test_calibration_does_not_depend_on_sample_scale(convert):
    lf = render_rig(make_regular_positions((3, 4)) * (1, 0.5))
    lf[0, 1] = np.roll(lf[0, 1], 2, 0) * [0.5, 0.6, 0.55]
    expected, actual = estimate_alignment(lf), estimate_alignment(convert(lf))
    assert actual.misaligned_views == actual.dark_views == [(0, 1)]
    np.testing.assert_allclose(actual.gains, expected.gains, atol=0.003)
    np.testing.assert_allclose(actual.rig.positions, expected.rig.positions, atol=0.02)


def make_correlated_noise(view):
    return cv2.GaussianBlur(np.random.default_rng(0).random(view.shape), (0, 0), 1) * 0.05


@pytest.mark.parametrize(
    "corrupt",
    [np.zeros_like, np.ones_like, make_correlated_noise, lambda view: rotate_view(view, 4)],
)
def test_results_are_for_central_position_if_central_view_is_defective(corrupt):
    lf = render_rig(make_regular_positions((3, 5)))
    foreground = lf[1, 2, 18:54, 28:68].copy()
    lf[1, 2] = corrupt(lf[1, 2])
    estimator = DisparityEstimator(lf.swapaxes(0, 1))
    assert estimator.alignment.order_name == "swapped axes"
    assert len(estimator.cameras) == 14
    actual = estimator.estimate_disparity()
    assert compute_error_rate(actual) < 0.06
    # The neighboring view has the rectangle 1.5 pixels to one side.
    assert np.median(np.nonzero(actual < (NEAR + FAR) / 2)[1]) == pytest.approx(47.5, abs=0.5)
    np.testing.assert_allclose(estimator.refocus(NEAR)[18:54, 28:68], foreground, atol=0.03)


@pytest.mark.parametrize(
    ("grid", "degrees", "zoom"),
    [((1, 2), 2, 0), ((1, 2), 0, 0.05), ((2, 3), 3, 0), ((1, 4), 40, 0)],
)
def test_hand_held_views_are_rejected(grid, degrees, zoom):
    lf = render_rig(make_regular_positions(grid))
    for index, view in enumerate(np.ndindex(grid)):
        lf[view] = rotate_view(lf[view], index * degrees, 1 + index * zoom)
    for estimate in (disparity, lambda lf: refocus(lf, 0)):
        with pytest.raises(LFError, match="do not fit a rig of parallel cameras"):
            estimate(lf)
    assert len(estimate_cameras(lf, require_fit=False)) == grid[0] * grid[1]


@pytest.mark.parametrize("grid", [(1, 2), (2, 3)])
def test_noisy_views_without_texture_give_regular_rig(grid):
    gradient = np.linspace(0.1, 0.9, 96)[:, None]
    lf = gradient + np.random.default_rng(0).normal(0, 0.08, (*grid, 72, 96, 3))
    alignment = estimate_alignment(lf.astype("f4"))
    assert alignment.describe() == "in order, no shear"
    assert alignment.rig.disparity_range is None and not alignment.is_unfit.any()
