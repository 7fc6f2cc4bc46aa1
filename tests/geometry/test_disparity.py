import cv2
import numpy as np
import pytest
import torch

from lfsr_plugin import disparity, read, refocus
from lfsr_plugin.formats.disparity_maps import read_gt_disparity
from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.cost_volume import StereoMatcher
from lfsr_plugin.geometry.disparity import _penalize_large_disparities, estimate_disparity
from lfsr_plugin.geometry.matcher_refinement import refine_matcher
from lfsr_plugin.lightfield.color import to_float
from lfsr_plugin.lightfield.shear import shear_views
from lfsr_plugin.rendering import make_scene_rng, render_with_disparity
from tests.helpers.disparity import VIEW_SIZE, make_two_layer_scene
from tests.helpers.environment import SHARED_DIRECTORY, requires_shared_data
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.view_orders import to_snake_order

CPU = torch.device("cpu")


def compute_bad_pixel_ratio(actual, expected):
    return (np.abs(actual - expected) > 0.07).mean()


def make_regular_cameras(grid, reference=None):
    """Return the cameras of an evenly spaced `grid`, that of `reference` first."""
    row, column = reference or (grid[0] // 2, grid[1] // 2)
    steps = {(u, v): (u - row, v - column) for u, v in np.ndindex(grid)}
    cameras = [Camera(view, step, steps=step) for view, step in steps.items()]
    return sorted(cameras, key=lambda camera: np.hypot(*camera.offset))


def render_wave_plane(cameras, grid, plane_disparity):
    """Return the exact views of a plane whose texture is a sum of sinusoids."""
    rng = np.random.default_rng(0)
    frequencies, phases = rng.uniform(-0.7, 0.7, (2, 12, 3)), rng.uniform(0, 7, (12, 3))
    y, x = np.indices(VIEW_SIZE)[..., None, None]
    lf = np.empty((*grid, *VIEW_SIZE, 3), np.float32)
    for camera in cameras:
        dy, dx = camera.get_shift(plane_disparity)
        waves = np.sin(frequencies[0] * (y - dy) + frequencies[1] * (x - dx) + phases)
        lf[camera.view] = camera.gain * (0.5 + 0.04 * waves.sum(2))
    return lf


def darken_views(lf):
    lf[0, 0], lf[4, 4], lf[2, 0] = 0, lf[4, 4] // 3, lf[2, 0] * 0.9
    return lf


@pytest.mark.parametrize("grid", [(5, 5), (3, 4), (1, 5), (4, 1)])
def test_disparity_is_accurate_with_occlusions(grid):
    lf, expected = make_two_layer_scene(grid)
    assert compute_bad_pixel_ratio(disparity(lf), expected) < 0.05


@pytest.mark.parametrize("expected", [-0.33, 0.1, 1.62])
def test_disparity_has_subpixel_accuracy(expected):
    plane = to_float(make_planar_scene((3, 5), VIEW_SIZE, disparity=0, channels=1))
    lf = shear_views(torch.from_numpy(plane[..., 0]), -expected).numpy()[..., None]
    assert compute_bad_pixel_ratio(disparity(lf), expected) < 0.03


@pytest.mark.parametrize(("grid", "expected"), [((1, 2), 3), ((3, 3), -11)])
def test_search_range_includes_large_disparities(grid, expected):
    actual = disparity(make_planar_scene(grid, (64, 96), expected))
    assert compute_bad_pixel_ratio(actual[12:-12, 12:-12], expected) < 0.01


def test_wide_range_is_swept_at_half_resolution(monkeypatch):
    sizes, compute_cost_volume = set(), StereoMatcher.compute_cost_volume

    def record_size(matcher, disparities):
        sizes.add(matcher.size)
        return compute_cost_volume(matcher, disparities)

    monkeypatch.setattr(StereoMatcher, "compute_cost_volume", record_size)
    monkeypatch.setattr("lfsr_plugin.geometry.disparity._MAX_PLANE_COUNT", 20)
    lf, expected = make_two_layer_scene()
    assert compute_bad_pixel_ratio(disparity(lf[:, :, :47, :63]), expected[:47, :63]) < 0.08
    assert sizes == {(24, 32)}


@pytest.mark.parametrize(
    "corrupt", [lambda lf: lf[:, ::-1], lambda lf: lf.swapaxes(0, 1), to_snake_order, darken_views]
)
def test_view_order_and_gains_are_corrected(corrupt):
    lf, gt_disparity = make_two_layer_scene()
    foreground = to_float(lf[2, 2, 16:32, 22:42])
    corrupted = corrupt(lf.copy())
    assert compute_bad_pixel_ratio(disparity(corrupted), gt_disparity) < 0.05
    np.testing.assert_allclose(refocus(corrupted, -2)[16:32, 22:42], foreground, atol=0.01)


@pytest.mark.parametrize("lf", [np.zeros((3, 3, 9, 8, 3), "u1"), np.ones((1, 2, 1, 1, 1), "f4")])
def test_disparity_of_constant_scene_is_finite(lf):
    assert np.isfinite(disparity(lf)).all()


@pytest.mark.parametrize("expected", [0.12, -0.8])
def test_small_shifts_have_no_interpolation_bias(expected):
    cameras = make_regular_cameras((1, 2))
    actual = estimate_disparity(render_wave_plane(cameras, (1, 2), expected), cameras, CPU)
    assert actual.median() == pytest.approx(expected, abs=0.015)


def test_fractional_offsets_displacements_and_color_gains_are_used():
    cameras = [
        Camera((0, 0), (0, 0)),
        Camera((0, 1), (0, 0.5), (0.6, -0.3), np.float32([1.3, 1, 0.6]), (0, 1)),
        Camera((0, 2), (1, 0.1), (-0.4, 0.7), np.float32([0.7, 0.9, 1.2]), (1, 0)),
    ]
    actual = estimate_disparity(render_wave_plane(cameras, (1, 3), 2.3), cameras, CPU)
    assert compute_bad_pixel_ratio(actual.numpy()[4:-4, 4:-4], 2.3) < 0.01


def test_refinement_finds_shorter_baseline_of_outer_views():
    cameras = make_regular_cameras((1, 5))
    true_cameras = [Camera(c.view, (0, np.clip(c.offset[1], -1.8, 1.8))) for c in cameras]
    matcher = StereoMatcher.from_light_field(
        render_wave_plane(true_cameras, (1, 5), 1.5), cameras, CPU
    )
    refined = refine_matcher(matcher, torch.full(VIEW_SIZE, 1.5))
    actual, expected = ([c.offset for c in group] for group in (refined.cameras, true_cameras))
    np.testing.assert_allclose(actual, expected, atol=0.04)


@pytest.mark.parametrize("scale", [1 / 64, 300])
def test_disparity_does_not_depend_on_sample_scale(scale):
    lf, cameras = to_float(make_two_layer_scene((2, 3))[0]), make_regular_cameras((2, 3))
    expected, actual = (estimate_disparity(x, cameras, CPU) for x in (lf, scale * lf))
    assert (actual - expected).abs().gt(0.01).float().mean() < 0.002


@pytest.mark.parametrize("expected", [1, -1.4])
def test_repeated_pattern_gets_smallest_disparity(expected):
    lf = np.empty((2, 3, *VIEW_SIZE, 1), np.float32)
    for camera in make_regular_cameras((2, 3)):
        y, x = np.indices(VIEW_SIZE) - np.reshape(camera.get_shift(expected), (2, 1, 1))
        lf[camera.view][..., 0] = 0.5 + 0.3 * np.sin(np.pi * x / 4) * np.sin(np.pi * y / 4)
    actual = disparity(lf)
    np.testing.assert_allclose(actual[8:-8, 8:-8], expected, atol=0.2)


def test_equal_matches_prefer_smallest_disparity_and_textureless_pixels_do_not():
    costs = torch.tensor([[0, 1, 1, 0, 1, 1, 0], [0.3] * 7]).T[:, None].clone()
    _penalize_large_disparities(costs, [-5, -3, -1, 1, 3, 5, 7])
    assert costs[:, 0, 0].argmin() == 3
    torch.testing.assert_close(costs[:, 0, 1], torch.full((7,), 0.3))


@pytest.mark.parametrize("grid", [(1, 2), (2, 2)])
def test_any_view_can_be_the_reference(grid):
    lf, _ = make_two_layer_scene(grid)
    expected = np.full(VIEW_SIZE, 1.0)
    top = 14 + 2 * (grid[0] // 2)
    expected[top : top + 20, 22:46] = -2
    actual = estimate_disparity(lf, make_regular_cameras(grid, reference=(0, 0)), CPU)
    assert compute_bad_pixel_ratio(actual.numpy(), expected) < 0.06


@pytest.mark.parametrize("near", [-1, 1])
def test_blurred_occluder_does_not_extend_into_textureless_background(near):
    cameras = make_regular_cameras((3, 5))
    background = render_wave_plane(cameras, (3, 5), 0)
    background[:, :, 6:-6, 6:-6] = 0.5
    foreground = render_wave_plane(cameras, (3, 5), near) * np.float32([1.4, 0.6, 0.3])
    mask = np.zeros(VIEW_SIZE, np.float32)
    mask[16:32, 20:44] = 1
    lf, alpha = background.copy(), cv2.GaussianBlur(mask, (0, 0), 0.6)[..., None]
    for camera in cameras:
        view_alpha = np.roll(alpha, camera.get_shift(near), (0, 1))
        lf[camera.view] += view_alpha * (foreground - background)[camera.view]
    actual = estimate_disparity(lf, cameras, CPU)
    assert (np.abs(actual.numpy() - near * mask) > 0.3).mean() < 0.02
    assert StereoMatcher.from_light_field(lf, cameras, CPU).estimate_near_sign(actual) == near


def test_near_sign_of_a_plane_is_undetermined():
    cameras = make_regular_cameras((2, 2))
    lf = render_wave_plane(cameras, (2, 2), 1.3)
    matcher = StereoMatcher.from_light_field(lf, cameras, CPU)
    assert matcher.estimate_near_sign(estimate_disparity(lf, cameras, CPU)) == 0


def test_disparity_error_on_rendered_scene_is_below_threshold():
    lf, expected = render_with_disparity(
        make_scene_rng(0, "test", 7),
        (3, 5),
        (72, 96),
        max_disparity=3,
        camera_artifact_probability=0,
    )
    assert compute_bad_pixel_ratio(disparity(lf), expected) < 0.06


@requires_shared_data
def test_disparity_error_on_cotton_is_below_threshold():
    directory = SHARED_DIRECTORY / "lightfields/training/cotton"
    lf = read(directory)
    assert compute_bad_pixel_ratio(disparity(lf), read_gt_disparity(directory, lf)) < 0.05
