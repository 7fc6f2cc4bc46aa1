"""`lfsr upscale`, `convert`, `prepare` and `demo`, from input files to output files."""

import zipfile
from itertools import pairwise

import h5py
import numpy as np
import pytest
from einops import rearrange
from PIL import Image, ImageCms
from skimage.color import rgb2ycbcr

from lfsr_plugin import read, upscale, write
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.reader import decode_light_field
from lfsr_plugin.lightfield.color import convert_dtype
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.pipelines import run_cli

LF = make_planar_scene((3, 4), (10, 12))
BICUBIC_FLAGS = ["--weights", "bicubic", "--scale", "2"]
UINT8_TOLERANCE = 0.51 / 255


def read_samples(path):
    return decode_light_field(path, ReadOptions()).samples


@pytest.mark.parametrize(
    ("output", "flags", "expected_path"),
    [
        ("out", [], "out"),
        ("a.mat", [], "a.mat"),
        ("a.png", ["--format", "lenslet"], "a.png"),
        ("out", ["--format", "h5"], "out/in.h5"),
    ],
)
def test_upscale_command_matches_function(tmp_path, output, flags, expected_path):
    write(tmp_path / "in", LF)
    run_cli("upscale", tmp_path / "in", tmp_path / output, "--views", "3", "--scale", "2", *flags)
    expected = upscale(LF[:, :3], scale=2)
    np.testing.assert_allclose(read(tmp_path / expected_path), expected, atol=UINT8_TOLERANCE)


def test_upscale_preserves_16_bit_depth(tmp_path):
    lf = make_random_array(2, 2, 6, 7, 3, dtype="u2")
    write(tmp_path / "in", lf)
    (tmp_path / "out").mkdir()
    run_cli("upscale", tmp_path / "in", tmp_path / "out", *BICUBIC_FLAGS)
    expected = convert_dtype(upscale(lf, "bicubic", 2), "u2")
    np.testing.assert_array_equal(read_samples(tmp_path / "out"), expected, strict=True)


def test_upscale_reports_invalid_scene_and_writes_the_others(tmp_path):
    for name in ("a.mat", "b", "c.npy.mat"):
        write(tmp_path / "in/set" / name, LF)
    (tmp_path / "in/set/b/view_01_01.png").unlink()
    with pytest.raises(SystemExit, match=r"error: .*set/b: .*missing.* 1_1"):
        run_cli("upscale", tmp_path / "in", tmp_path / "out", *BICUBIC_FLAGS)
    assert sorted(path.name for path in (tmp_path / "out/set").iterdir()) == ["a", "c.npy"]


def test_zip_output_has_ntire_submission_layout(tmp_path):
    for name in ("NTIRE_Val_Real/inference/IMG_01.mat", "NTIRE_Val_Synth/inference/IMG_01.mat"):
        write(tmp_path / "in" / name, LF)
    run_cli("upscale", tmp_path / "in", tmp_path / "entry.zip", *BICUBIC_FLAGS)
    with zipfile.ZipFile(tmp_path / "entry.zip") as archive:
        assert archive.namelist() == [
            f"{set_name}/IMG_01/View_{u}_{v}.bmp"
            for set_name in ("Real", "Synth")
            for u, v in np.ndindex(3, 4)
        ]
        view = Image.open(archive.open("Synth/IMG_01/View_2_1.bmp"))
        np.testing.assert_array_equal(view, convert_dtype(upscale(LF, "bicubic", 2)[2, 1], "u1"))


def test_zip_output_defaults_to_light_weights(tmp_path):
    write(tmp_path / "Real/a.mat", LF)
    run_cli("upscale", tmp_path / "Real", tmp_path / "entry.zip", "--scale", 2)
    expected = upscale(LF, "light_x2")
    np.testing.assert_allclose(read(tmp_path / "entry.zip"), expected, atol=UINT8_TOLERANCE)


@pytest.mark.parametrize("scale", [2, 4])
def test_upscale_uses_chroma_of_basiclfsr_file(tmp_path, scale):
    lf = make_planar_scene((3, 3), (14, 18)) // 2 + 64
    lq, sr = rgb2ycbcr(lf) / 255, rgb2ycbcr(upscale(lf, "bicubic", 2)) / 255
    (tmp_path / "SR_3x3_2x/Real").mkdir(parents=True)
    with h5py.File(tmp_path / "SR_3x3_2x/Real/a.h5", "w") as file:
        arrays = {"Lr_SAI_y": lq[..., :1], "Hr_SAI_y": sr[..., :1], "Sr_SAI_cbcr": sr[..., 1:]}
        for name, array in arrays.items():
            file[name] = rearrange(array, "u v h w c -> c (v w) (u h)").squeeze()
    flags = ["--weights", "bicubic", "--scale", scale, "--views", "1x3"]
    run_cli("upscale", tmp_path / "SR_3x3_2x", tmp_path / "entry.zip", *flags)
    expected = upscale(lf[1:2], "bicubic", scale)
    np.testing.assert_allclose(read(tmp_path / "entry.zip"), expected, atol=scale**2 / 1000)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_upscale_preserves_icc_profile(tmp_path, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (tmp_path / "in").mkdir()
    for u, v in np.ndindex(3, 4):
        Image.fromarray(LF[u, v]).save(tmp_path / f"in/{u}_{v}{suffix}", icc_profile=profile)
    for output in ("out", "a.png", "a.tif", "a.jpg"):
        run_cli("upscale", tmp_path / "in", tmp_path / output, *BICUBIC_FLAGS)
        image_path = tmp_path / ("out/view_01_02.png" if output == "out" else output)
        assert Image.open(image_path).info["icc_profile"] == profile
        assert read(tmp_path / output).shape == (3, 4, 20, 24, 3)


def test_central_view_is_upscaled_from_surrounding_views(tmp_path):
    lf = make_planar_scene((7, 6), (12, 14))
    write(tmp_path / "in.h5", lf)
    run_cli("upscale", tmp_path / "in.h5", tmp_path / "out.png", "--format", "centre", "--scale", 2)
    expected = convert_dtype(upscale(lf[1:6, 1:6], scale=2)[2, 2], "u1")
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), expected)


def test_convert_is_lossless(tmp_path):
    lf = make_random_array(3, 4, 6, 7, 3, dtype="u2")
    paths = [tmp_path / n for n in ("in", "a.npy", "a.mat", "a.tif", "a_eslf.png", "a.h5", "views")]
    write(paths[0], lf)
    for input_path, output_path in pairwise(paths):
        run_cli("convert", input_path, output_path)
    np.testing.assert_array_equal(read_samples(paths[-1]), lf, strict=True)
    run_cli("convert", paths[-1], tmp_path / "cropped", "--views", "1x2", "--format", "npy")
    expected = read(paths[-1])[1:2, 1:3]
    np.testing.assert_array_equal(np.load(tmp_path / "cropped/views.npy"), expected)


def test_inspect_lists_scenes_of_synthetic_store(tmp_path, capsys):
    run_cli("prepare", "--synthetic", 2, "--grid", 3, "--out", tmp_path)
    run_cli("inspect", tmp_path / "train.lmdb")
    assert "rendered/train_0001: 3x3 views of 192x192x3, 8 bits" in capsys.readouterr().out


def test_demo_network_scores_between_bicubic_and_bundled_weights(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lfsr_plugin.commands.demo._SCENE_COUNT", 5)
    run_cli("demo", "--out", tmp_path, "--steps", 40)
    rows = {line[:12].strip(): line[12:].split() for line in capsys.readouterr().out.splitlines()}
    assert float(rows["bicubic"][0]) < float(rows["just trained"][0]) < float(rows["bundled"][0])
    assert (tmp_path / "report/figures/crops.png").exists()
