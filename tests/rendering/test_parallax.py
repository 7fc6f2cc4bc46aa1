"""The geometry of rendered scenes."""

import numpy as np

from lfsr_plugin.geometry.tracking import measure_parallax
from lfsr_plugin.rendering.scenes import project_layer, render_scene


def test_slanted_plane_is_projected_exactly():
    x_ramp = np.tile(np.arange(200, dtype="f4")[:, None], (200, 1, 1))
    cameras = np.array([[0.0, 0], [1, -2], [-2, 2]])
    transform = np.array([[1.0, 0, 50], [0, 1, 50]])
    views = project_layer(x_ramp, transform, lambda y, x: 1.5 + 0.02 * x, cameras, (21, 37))
    source_x = views[..., 0] - 50
    projected_x = source_x + (1.5 + 0.02 * source_x) * cameras[:, 1, None, None]
    expected = np.broadcast_to(np.arange(37), source_x.shape)
    np.testing.assert_allclose(projected_x, expected, atol=0.04)


def test_parallax_is_equal_on_both_axes_and_within_disparity_range():
    options = {"min_disparity": 2, "max_disparity": 4, "camera_artifact_probability": 0}
    differences = []
    for seed in range(6):
        lf = render_scene(np.random.default_rng(seed), (3, 5), (90, 120), **options)
        parallax = measure_parallax(lf)
        assert lf.shape == (3, 5, 90, 120, 3)
        assert parallax.signs == "same"
        assert 1.9 < np.median(np.abs(parallax.horizontal)) < 4.1
        differences.append(np.median(np.abs(parallax.horizontal - parallax.vertical)))
    assert np.median(differences) < 0.05
    assert max(differences) < 0.5  # Some textures are tracked inaccurately.
