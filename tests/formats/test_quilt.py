from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lfsr_plugin import write
from lfsr_plugin.formats.quilt import get_quilt_path, write_quilt
from tests.helpers.disparity import make_two_layer_scene
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.pipelines import run_cli


def read_tiles(path, columns, rows):
    """Return the (N, H, W, C) tiles of a quilt, from the bottom left to the top right."""
    bands = np.split(np.asarray(Image.open(path)), rows)[::-1]
    return np.array([tile for band in bands for tile in np.split(band, columns, axis=1)])


@pytest.mark.parametrize(
    "reorder",
    [
        lambda lf: lf,
        lambda lf: lf[::-1, ::-1],
        lambda lf: lf[:, ::-1],
        lambda lf: lf[::-1],
        lambda lf: lf.swapaxes(0, 1),
        lambda lf: lf[1:2, ::-1],
    ],
)
def test_leftmost_view_is_bottom_left_tile(tmp_path, reorder):
    lf, _ = make_two_layer_scene((3, 6))
    write(tmp_path / "in.h5", reorder(lf))
    run_cli("convert", tmp_path / "in.h5", tmp_path / "a_qs2x3.png")
    row = lf[1]  # The foreground is rightmost in its first view.
    np.testing.assert_array_equal(read_tiles(tmp_path / "a_qs2x3a1.333.png", 2, 3), row)


def test_stereo_pair_gives_48_rectified_views(tmp_path):
    gt = make_planar_scene((1, 1), (40, 56), 0)
    left, right = np.roll(gt[0, 0], (2, 0), (0, 1)), np.roll(gt[0, 0], -4, 1)
    write(tmp_path / "in.npy", np.array([[left, right]]))
    run_cli("convert", tmp_path / "in.npy", tmp_path / "a.png", "--format", "quilt")
    tiles = read_tiles(tmp_path / "a_qs6x8a1.4.png", 6, 8).astype(float)
    for index, shift in ((0, 0), (12, -1), (35, -3), (47, -4)):
        error = tiles[index] - np.roll(gt[0, 0], shift, 1)
        assert np.abs(error[6:-6, 6:-6]).mean() < 1.5


def test_views_that_fit_no_rig_are_repeated(tmp_path):
    lf = make_random_array(1, 2, 8, 10, 3)
    lf[0, 0] = 0
    write_quilt(tmp_path / "a_qs2x2.png", lf, None)
    np.testing.assert_array_equal(read_tiles(tmp_path / "a_qs2x2.png", 2, 2), lf[0, [0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("name", "input_count", "view_count", "expected"),
    [
        ("a", 5, None, "a_qs8x6"),
        ("a", 45, None, "a_qs9x5"),
        ("a_qs5x9a2", 5, None, "a_qs5x9"),
        ("a_qs2x2", 5, None, "a_qs8x6"),
        ("a_qs8x6", 66, None, "a_qs11x6"),
        ("a_qs8x6", 5, 12, "a_qs4x3"),
    ],
)
def test_quilt_name_has_tiling_that_loses_no_view(name, input_count, view_count, expected):
    actual = get_quilt_path(Path(f"{name}.png"), (1, input_count, 40, 30, 3), view_count)
    assert actual.name == f"{expected}a0.75.png"


def test_upscaled_quilt_name_has_actual_aspect_ratio(tmp_path):
    write(tmp_path / "in", make_planar_scene((3, 4), (20, 15), 0))
    argv = ["upscale", tmp_path / "in", tmp_path / "a_qs3x2a1.png", "--weights", "bicubic"]
    run_cli(*argv)
    assert Image.open(tmp_path / "a_qs3x2a0.75.png").size == (180, 160)
    with pytest.raises(SystemExit, match="already exists"):
        run_cli(*argv)
