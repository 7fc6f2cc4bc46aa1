import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from lfsr_plugin import disparity, refocus, write
from tests.helpers.disparity import make_two_layer_scene
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.pipelines import run_cli
from tests.helpers.video_frames import read_video_frames


@pytest.fixture
def lf(tmp_path, monkeypatch):
    """A scene with disparities -2 and 1, saved as `in` in the working directory."""
    monkeypatch.chdir(tmp_path)
    lf, _ = make_two_layer_scene()
    write("in", lf)
    return lf


def test_depth_writes_each_format(lf, capsys):
    for name in ("a.npy", "a.pfm", "a.png"):
        run_cli("depth", "in", name)
    assert re.search(r"-2.0. to \+1.0. pixels per view; lower is nearer", capsys.readouterr().out)
    np.testing.assert_array_equal(np.load("a.npy"), disparity(lf))
    np.testing.assert_array_equal(cv2.imread("a.pfm", cv2.IMREAD_UNCHANGED), np.load("a.npy"))
    red, _, blue = np.asarray(Image.open("a.png"))[24, 32]
    assert red > blue


@pytest.mark.parametrize(
    ("flags", "expected_disparity", "aperture"),
    [("--at 40 20", -2, None), ("--disparity 1 --aperture 1.5", 1, 1.5)],
)
def test_refocus_image_matches_python_api(lf, flags, expected_disparity, aperture):
    run_cli("refocus", "in", "a.png", *flags.split())
    expected = refocus(lf, expected_disparity, aperture=aperture)
    np.testing.assert_allclose(Image.open("a.png"), 255 * expected, atol=1)


def test_refocus_video_sweeps_disparity_range(lf):
    run_cli("refocus", "in", "sweep.mp4")
    frames = read_video_frames("sweep.mp4")
    for focus_disparity, expected_index in ((-2, 0), (1, len(frames) // 2)):
        errors = np.abs(frames - 255 * refocus(lf, focus_disparity)).mean(axis=(1, 2, 3))
        assert abs((errors.argmin() - expected_index + 1) % len(frames) - 1) <= 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("depth in a.png --views 1", "at least 2 non-blank views, got 1"),
        ("depth in a.exr", "must end in one of .pfm"),
        ("depth in in/view_02_02.png --overwrite", "is an input"),
        ("refocus in a.png --at 64 0", "outside the image: X must be from 0 to 63"),
        ("refocus in a.png --at 0 -1", "outside the image"),
        ("refocus in a.png --disparity nan", "must be a finite scalar .* got nan"),
        ("refocus in a.png --disparity 0 --aperture -1", "at least 0 views, got -1"),
        ("refocus in a.mp4 --disparity 0", "require an image output"),
        ("convert in a.png --format quilt --views 5x1", "quilt requires"),
    ],
)
def test_invalid_arguments_exit_without_output(lf, tmp_path, command, message):
    with pytest.raises(SystemExit, match=message):
        run_cli(*command.split())
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("name", "first_command", "second_command"),
    [
        ("a.npy", "depth", "convert"),
        ("a.png", "depth", "refocus"),
        ("a.jpg", "refocus", "depth"),
        ("a.mp4", "convert", "refocus"),
        ("a.gif", "refocus", "convert"),
    ],
)
def test_existing_output_is_replaced_only_with_overwrite(lf, name, first_command, second_command):
    arguments = ["in", name, "--views", "1x2"]
    run_cli(first_command, *arguments)
    original = Path(name).read_bytes()
    for command in (first_command, second_command):
        with pytest.raises(SystemExit, match="already exists"):
            run_cli(command, *arguments)
    assert Path(name).read_bytes() == original
    run_cli(second_command, *arguments, "--overwrite")
    assert Path(name).read_bytes() != original
    run_cli(first_command, *arguments, "--overwrite")


def test_refocus_keeps_hdr_range_in_tiff_and_rejects_it_for_video(tmp_path):
    lf = make_planar_scene((2, 3), disparity=0).astype("f4") / 255 * 4.1
    write(tmp_path / "scene.npy", lf)
    run_cli("refocus", tmp_path / "scene.npy", tmp_path / "out.tif", "--disparity", "0")
    np.testing.assert_allclose(tifffile.imread(tmp_path / "out.tif"), lf[1, 1], atol=1e-3)
    with pytest.raises(SystemExit, match="clip"):
        run_cli("refocus", tmp_path / "scene.npy", tmp_path / "out.gif")
