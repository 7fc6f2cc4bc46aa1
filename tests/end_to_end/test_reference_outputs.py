"""Comparisons with the outputs of the published code, and checks on real scenes."""

import numpy as np
import pytest

from lfsr_plugin import load_network, read, upscale
from lfsr_plugin.data.paired import LFPairedImageDataset
from lfsr_plugin.geometry.tracking import has_opposite_parallax
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.lightfield.color import to_luma
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample, upsample
from lfsr_plugin.metrics import score_views
from tests.helpers.environment import SHARED_DIRECTORY, requires_shared_data
from tests.helpers.pipelines import read_scores, run_pipeline, write_test_options

pytestmark = requires_shared_data


@pytest.fixture(scope="module")
def reference():
    return np.load(SHARED_DIRECTORY / "reference/origami_crop.npz")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


def test_resize_and_metrics_match_reference(reference):
    gt = to_tensor(to_luma(reference["rgb"]))
    bicubic = upsample(downsample(gt, 4), 4)
    assert_close(downsample(gt, 4)[0], reference["lr_y_x4"])
    assert_close(downsample(gt, 2)[0, 1, 3], reference["lr_y_x2_view_1_3"])
    assert_close(bicubic[0, 1, 3], reference["bicubic_x4_view_1_3"])
    for metric, view_scores in score_views(bicubic, gt).items():
        assert_close(view_scores, reference[metric])


@pytest.mark.parametrize(
    ("tiling", "key"), [("auto", "internet_whole_views"), ("basiclfsr", "internet_tiled_views")]
)
def test_published_internet_checkpoint_matches_reference(reference, tiling, key):
    network = load_network(SHARED_DIRECTORY / "reference/lf_internet_c8_x4.pth")
    sr = Predictor(network, InferenceOptions(tiling=tiling))(reference["lr_y_x4"][..., None])
    assert_close(sr[[0, 1, 4], [0, 3, 2], ..., 0], reference[key])


@pytest.mark.parametrize(
    ("scale", "expected"), [(4, (29.547, 0.8500, 0.9174)), (2, (34.470, 0.9431, 0.9706))]
)
def test_bicubic_scores_on_origami_match_reference(tmp_path, scale, expected):
    scene = SHARED_DIRECTORY / "lightfields/test/origami"
    network = {"type": "LFBicubic", "upscale": scale}
    option_file = write_test_options(tmp_path, scene, None, scale=scale, network_g=network)
    run_directory = run_pipeline("test", option_file, "datasets:test:ang_res=5")
    psnr, *ssims = read_scores(run_directory)["mean"].values()
    assert (round(psnr, 3), *np.round(ssims, 4)) == expected


def test_pair_generated_from_source_matches_basiclfsr_file():
    directory = SHARED_DIRECTORY / "reference/basiclfsr-files"
    expected, actual = (
        LFPairedImageDataset({"dataroot_gt": str(directory / name), "scale": 4})[0]
        for name in ("SR_5x5_4x", "origami_crop.mat")
    )
    assert_close(actual["lq"], expected["lq"])
    assert_close(actual["gt"], expected["gt"])


@pytest.mark.parametrize(
    "scene", sorted(SHARED_DIRECTORY.glob("lightfields/*/*")), ids=lambda path: path.name
)
def test_only_fish_scene_has_opposite_parallax(scene):
    lf = read(scene)
    assert lf.shape[:2] == ((9, 9) if scene.name in ("origami", "cotton") else (5, 5))
    lq = lf if scene.parent.name == "low-res" else to_array(downsample(to_tensor(to_luma(lf)), 4))
    assert has_opposite_parallax(lf) == has_opposite_parallax(lq) == (scene.name == "fish")
    if scene.name == "fish":
        np.testing.assert_array_equal(upscale(lq), upscale(lq[:, ::-1])[:, ::-1])
