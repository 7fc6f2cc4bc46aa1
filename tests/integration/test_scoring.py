"""What validation and tests score: no alignment by default, BasicSR's metrics, and angular SR."""

import cv2
import numpy as np
import pytest
from basicsr.metrics import calculate_niqe, calculate_psnr

from lfsr_plugin import LFError, load_network, read, write
from lfsr_plugin.data.prepare import list_rendered_entries, write_stores
from lfsr_plugin.data.store import open_store
from lfsr_plugin.lightfield.shear import shear_and_crop
from tests.helpers.pipelines import (
    assert_same_weights,
    load_saved_checkpoint,
    read_scores,
    run_pipeline,
    write_test_options,
    write_train_options,
)

ANGULAR_NETWORK = {"type": "DistgASR", "ang_res": 3, "num_feat": 8, "num_group": 1, "num_block": 1}


def make_texture(size):
    noise = np.random.default_rng(0).random((size // 3, size // 3, 3), np.float32)
    return (255 * cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC).clip(0, 1)).astype(
        "u1"
    )


def make_plane(disparity, size=96):
    """Return 3x3 views of a textured plane."""
    return shear_and_crop(np.broadcast_to(make_texture(size), (3, 3, size, size, 3)), disparity)


def score_scene(directory, scene, *overrides):
    directory.mkdir()
    write(directory / "scene.npy", scene)
    option_file = write_test_options(directory, directory / "scene.npy", "light_x2")
    return read_scores(run_pipeline("test", option_file, *overrides))


def test_views_are_aligned_only_on_request(tmp_path):
    scene = make_plane(8, 81)
    default, unaligned, aligned = (
        score_scene(tmp_path / str(index), scene, *overrides)
        for index, overrides in enumerate(
            [[], ["val:mend_parallax=false"], ["val:mend_parallax=true"]]
        )
    )
    assert default["mean"] == unaligned["mean"] != aligned["mean"]
    assert (default["protocol"]["mend_parallax"], aligned["protocol"]["mend_parallax"]) == (
        False,
        True,
    )


def test_view_order_follows_dataset_key(tmp_path):
    scene = make_plane(1, 66)
    expected = score_scene(tmp_path / "a", scene)["mean"]
    assert score_scene(tmp_path / "b", scene[:, ::-1], "val:save_img=true")["mean"] == expected
    saved = 255 * read(next((tmp_path / "b").rglob("*.png")).parent)
    assert np.abs(saved - scene[:, ::-1]).mean() < 0.5 * np.abs(saved - scene).mean()
    as_stored = score_scene(tmp_path / "c", scene[:, ::-1], "datasets:test:mend_parallax=false")
    assert as_stored["mean"]["psnr"] < expected["psnr"]


def test_basicsr_psnr_scores_saved_images_with_suffix(tmp_path, stores):
    option_file = write_test_options(tmp_path, stores[1], "light_x2")
    built_in = read_scores(run_pipeline("test", option_file))["mean"]
    luma_metric = {"type": "calculate_psnr", "test_y_channel": True, "crop_border": 2}
    metrics = {"psnr": {"type": "calculate_psnr"}, "y": luma_metric}
    overrides = [f"val:metrics={metrics}", "val:save_img=true", "val:suffix=mine"]
    directory = run_pipeline("test", option_file, *overrides)
    scores = read_scores(directory)
    assert scores["mean"]["lf_psnr"] == built_in["psnr"]
    saved = read(directory / "visualization/test/rendered/test_0000_mine")
    sr = (255 * saved[0, 2]).round()[..., ::-1].astype("u1")
    gt = open_store(stores[1])[0].read()[1, 3, ..., ::-1]
    views = scores["scenes"][0]["views"]
    assert views["psnr"][0][2] == pytest.approx(calculate_psnr(sr, gt, 0))
    assert views["y"][0][2] == pytest.approx(calculate_psnr(sr, gt, 2, test_y_channel=True))


def test_niqe_scores_scene_without_ground_truth(tmp_path):
    write(tmp_path / "scene.npy", make_texture(96)[None, None])
    dataset = {
        "type": "LFPairedImageDataset",
        "dataroot_lq": str(tmp_path / "scene.npy"),
        "ang_res": 1,
    }
    option_file = write_test_options(tmp_path, None, "light_x2", datasets={"test": dataset})
    niqe = "val:metrics:niqe={type: calculate_niqe, crop_border: 0, better: lower}"
    directory = run_pipeline("test", option_file, niqe, "val:save_img=true")
    (image_path,) = (directory / "visualization").rglob("*.png")
    expected = calculate_niqe(cv2.imread(str(image_path)), 0)
    assert read_scores(directory)["mean"] == {"niqe": pytest.approx(expected)}
    with pytest.raises(LFError, match="val:metrics:y requires ground truth"):
        run_pipeline("test", option_file, "val:metrics:y={type: calculate_psnr}")


def test_angular_network_trains_resumes_and_tests(tmp_path):
    stores = tuple(write_stores(list_rendered_entries(2, (3, 3), size=58), tmp_path / "data"))
    overrides = [f"datasets:{key}:input_ang_res=2" for key in ("train", "val")]
    overrides += ["train:total_iter=6", "train:optim_g={type: Adam, lr: 1e-2}"]
    option_file = write_train_options(tmp_path, stores, scale=1, network_g=ANGULAR_NETWORK)
    directory = run_pipeline("train", option_file, *overrides)
    expected = load_saved_checkpoint(directory)
    resume = f"path:resume_state={directory / 'training_states/4.state'}"
    run_pipeline("train", option_file, *overrides, resume)
    assert_same_weights(load_saved_checkpoint(directory), expected)

    weights = directory / "models/net_g_latest.pth"
    assert load_network(weights).output_grid == (3, 3)
    test_file = write_test_options(tmp_path, stores[1], weights, scale=1)
    scores = read_scores(run_pipeline("test", test_file, "datasets:test:input_ang_res=2"))
    assert scores["mean"] == read_scores(directory, "val_6")["mean"]
    psnr = np.array(scores["scenes"][0]["views"]["psnr"])
    assert scores["mean"]["psnr"] == pytest.approx((psnr.sum() - psnr[::2, ::2].sum()) / 5)

    with pytest.raises(LFError, match=r"maps 2x2 to 3x3 views, but .* select 3x3 and 3x3"):
        run_pipeline("test", test_file)
    small_scenes = "{type: LFSyntheticDataset, ang_res: 3, input_ang_res: 2, gt_size: 48}"
    with pytest.raises(LFError, match="at least 55x55 pixels, got 48x48"):
        run_pipeline("train", option_file, *overrides, f"datasets:val={small_scenes}")
