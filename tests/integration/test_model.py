"""`LFSRModel` in BasicSR's training and test pipelines, run in this process."""

import itertools
import os
import signal

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lfsr_plugin import LFError, load_network, read
from lfsr_plugin.archs import ShearAttention
from lfsr_plugin.checkpoints.checkpoint import make_checkpoint_content, save_checkpoint
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.training.trainer import Trainer
from tests.helpers.networks import INTERNET_OPTIONS, PER_VIEW_OPTIONS, build_random_network
from tests.helpers.pipelines import (
    assert_same_weights,
    load_saved_checkpoint,
    read_scores,
    run_pipeline,
    write_test_options,
    write_train_options,
)

ONE_STEP_WITHOUT_UPDATE = ["train:total_iter=1", "train:optim_g={type: SGD, lr: 0}"]


def read_psnr(run_directory, step):
    return read_scores(run_directory, f"val_{step}")["mean"]["psnr"]


def test_training_logs_and_validates_as_test_pipeline_scores(tmp_path, stores):
    directory = run_pipeline(
        "train",
        write_train_options(tmp_path, stores),
        "logger:use_tb_logger=true",
        "train:total_iter=30",
        "val:metrics:epi={type: calculate_lf_epi_ssim}",
        "val:metrics:basicsr={type: calculate_psnr, test_y_channel: true}",
    )
    first, last = (read_scores(directory, f"val_{step}")["mean"] for step in (4, 30))
    assert last["psnr"] > first["psnr"]
    assert last["basicsr"] == pytest.approx(last["psnr"], abs=0.3)
    assert "samples_per_s" in next(directory.glob("*.log")).read_text()
    tags = EventAccumulator(str(tmp_path / "tb_logger/run")).Reload().Tags()
    expected_scalars = {"losses/l_pix", "data_wait_s", "metrics/val/rendered/ssim_benchmark"}
    assert expected_scalars <= set(tags["scalars"])
    assert len(tags["images"]) == 3
    weights = directory / "models/net_g_latest.pth"
    assert load_network(weights).grid == (3, 3)

    test_file = write_test_options(tmp_path, stores[1], weights)
    test_directory = run_pipeline("test", test_file, "val:save_img=true")
    scores = read_scores(test_directory)
    assert scores["mean"]["psnr"] == last["psnr"]
    assert np.shape(scores["scenes"][2]["views"]["ssim"]) == (3, 3)
    assert (scores["protocol"]["views"], scores["data"]["scenes"]) == ("central 3x3", 3)
    assert read(test_directory / "visualization/test/rendered/test_0000").shape == (3, 3, 48, 48, 3)


def send_sigterm_on_call(monkeypatch, cls, method_name, call_number):
    original, call_numbers = getattr(cls, method_name), itertools.count(1)

    def signal_and_call(*args, **kwargs):
        if next(call_numbers) == call_number:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(*args, **kwargs)

    monkeypatch.setattr(cls, method_name, signal_and_call)


@pytest.mark.parametrize(
    ("overrides", "interrupted_call"),
    [
        ([], (Trainer, "step", 5)),
        (["datasets:train:num_worker_per_gpu=2", "train:accumulate=2"], (Trainer, "step", 7)),
        (["train:optim_g={type: Adam, lr: 2e-3}", "train:precision=fp16"], (Trainer, "step", 2)),
        (
            ["train:scheduler={type: CosineAnnealingRestartLR, periods: [12]}"],
            (Predictor, "predict_on_device", 5),
        ),
        (
            [
                "network_g={type: ShearAttention, backbone: {type: LFBicubic, upscale: 2}}",
                "datasets:train:reuse=3",
                "datasets:train:reuse_pool=2",
            ],
            (Trainer, "step", 5),
        ),
    ],
)
def test_resume_after_sigterm_is_bit_exact(
    tmp_path, stores, monkeypatch, overrides, interrupted_call
):
    uninterrupted = run_pipeline("train", write_train_options(tmp_path / "a", stores), *overrides)
    option_file = write_train_options(tmp_path / "b", stores)
    send_sigterm_on_call(monkeypatch, *interrupted_call)
    with pytest.raises(SystemExit, match="143"):
        run_pipeline("train", option_file, *overrides)
    assert not (tmp_path / "b/experiments/run/models/net_g_latest.pth").exists()

    overrides = [*overrides, "datasets:train:num_worker_per_gpu=0", "manual_seed=~"]
    resumed = run_pipeline("train", option_file, *overrides, flags=["--auto_resume"])
    for label in ("latest", "best"):
        assert_same_weights(
            load_saved_checkpoint(resumed, label), load_saved_checkpoint(uninterrupted, label)
        )
    for name in ("val_4", "val_8", "val_12"):
        assert read_scores(resumed, name) == read_scores(uninterrupted, name)


def test_lower_psnr_after_resume_keeps_best_checkpoint(tmp_path, stores):
    option_file = write_train_options(tmp_path, stores)
    best = load_saved_checkpoint(run_pipeline("train", option_file), "best")
    overrides = ["train:total_iter=16", "train:optim_g:adam_lr=5"]
    directory = run_pipeline("train", option_file, *overrides, flags=["--auto_resume"])
    assert read_psnr(directory, 16) < best["lfsr"]["best_psnr"]
    assert_same_weights(load_saved_checkpoint(directory, "best"), best)


def test_run_takes_total_iter_steps_when_batch_exceeds_dataset(tmp_path, stores):
    overrides = ["datasets:train:batch_size_per_gpu=20", "train:total_iter=7"]
    directory = run_pipeline("train", write_train_options(tmp_path, stores), *overrides)
    assert torch.load(directory / "training_states/7.state")["samples"] == 140
    assert sorted(path.stem for path in (directory / "scores").iterdir()) == ["val_4", "val_7"]


def test_failed_save_raises_and_preserves_checkpoints(tmp_path, stores, monkeypatch):
    option_file = write_train_options(tmp_path, stores)
    models_directory = run_pipeline("train", option_file, "train:total_iter=4") / "models"
    expected = {path: path.read_bytes() for path in models_directory.iterdir()}

    def save_to_full_disk(content, path):
        path.write_bytes(b"partial")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch, "save", save_to_full_disk)
    with pytest.raises(LFError, match="cannot save"):
        run_pipeline("train", option_file, "train:total_iter=6", flags=["--auto_resume"])
    assert {path: path.read_bytes() for path in models_directory.iterdir()} == expected


def test_refiner_freezes_backbone_and_caches_its_outputs(tmp_path, stores, monkeypatch):
    backbone, backbone_path = build_random_network(INTERNET_OPTIONS), tmp_path / "backbone.pth"
    save_checkpoint(backbone_path, make_checkpoint_content(backbone))
    training_flags, compute_candidates = [], ShearAttention.compute_candidates

    def record_call(network, lf):
        training_flags.append(network.training)
        return compute_candidates(network, lf)

    monkeypatch.setattr(ShearAttention, "compute_candidates", record_call)
    directory = run_pipeline(
        "train",
        write_train_options(tmp_path, stores, network_g={"type": "ShearAttention"}),
        f"path:pretrain_network_g={backbone_path}",
        "datasets:train:reuse=12",
        "datasets:train:reuse_pool=3",
    )
    assert sum(training_flags) <= 5  # The run draws 24 samples, and the start-up check one.
    backbone_path.unlink()
    weights = directory / "models/net_g_latest.pth"
    saved_backbone = load_network(weights).backbone
    torch.testing.assert_close(saved_backbone.state_dict(), backbone.state_dict(), atol=0, rtol=0)
    test_directory = run_pipeline("test", write_test_options(tmp_path, stores[1], weights))
    assert read_scores(test_directory)["mean"] == read_scores(directory, "val_12")["mean"]


@pytest.mark.parametrize("network", [PER_VIEW_OPTIONS, PER_VIEW_OPTIONS | {"luma": True}])
def test_single_image_network_trains(tmp_path, stores, network):
    directory = run_pipeline("train", write_train_options(tmp_path, stores, network_g=network))
    assert read_psnr(directory, 12) > read_psnr(directory, 4)


def test_pretrain_network_g_accepts_bundled_name(tmp_path, stores):
    option_file = write_train_options(tmp_path, stores, network_g=None)
    overrides = ["path:pretrain_network_g=light_x2", *ONE_STEP_WITHOUT_UPDATE]
    checkpoint = load_saved_checkpoint(run_pipeline("train", option_file, *overrides))
    torch.testing.assert_close(checkpoint["params"], load_network("light_x2").state_dict())


def test_mismatched_weights_are_logged_in_training_and_rejected_in_testing(tmp_path, stores):
    overrides = ["path:pretrain_network_g=light_x4", "network_g={upscale: 2}"]
    train_file = write_train_options(tmp_path, stores)
    with pytest.raises(LFError, match="does not match"):
        run_pipeline("train", train_file, *overrides)

    overrides.append("path:strict_load_g=false")
    directory = run_pipeline("train", train_file, *overrides, *ONE_STEP_WITHOUT_UPDATE)
    log = next(directory.glob("*.log")).read_text()
    assert "(unexpected name or shape): head.weight\n" in log
    assert "(initial values kept): head.weight\n" in log
    stem_weight = load_saved_checkpoint(directory)["params"]["stem.weight"]
    assert torch.equal(stem_weight, load_network("light_x4").stem.weight)

    with pytest.raises(LFError, match=r"head\.weight, which would be evaluated with random values"):
        run_pipeline("test", write_test_options(tmp_path, stores[1], None), *overrides)
    refiner = "network_g={type: ShearAttention, backbone: {upscale: 2}}"
    with pytest.raises(LFError, match="would be frozen with random values"):
        run_pipeline("train", train_file, *overrides, refiner)
    test_file = write_test_options(tmp_path, stores[1], "light_x2")
    with pytest.raises(LFError, match="contains only the backbone"):
        run_pipeline("test", test_file, "network_g:type=ShearAttention")


def test_null_dataset_and_cuda_prefetcher_are_ignored(tmp_path, stores):
    overrides = ["datasets:val=~", "datasets:train:prefetch_mode=cuda", "train:total_iter=1"]
    directory = run_pipeline("train", write_train_options(tmp_path, stores), *overrides)
    assert (directory / "models/net_g_latest.pth").exists()
    assert not (directory / "scores").exists()
