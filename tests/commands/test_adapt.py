import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lfsr_plugin import load_network, write
from lfsr_plugin.archs import build_network
from lfsr_plugin.checkpoints.checkpoint import Checkpoint, make_checkpoint_content, save_checkpoint
from lfsr_plugin.commands import adapt
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.networks import CAPTURE_NET_OPTIONS, EPI_RESNET_OPTIONS
from tests.helpers.pipelines import run_cli

ADAPT_ARGV = "adapt", "capture", "--weights", "initial.pth"


@pytest.fixture(autouse=True)
def _capture_in_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("capture", make_planar_scene((2, 3), (24, 64), disparity=0))


def save_initial_weights(options):
    save_checkpoint(Path("initial.pth"), make_checkpoint_content(build_network(options)))


@pytest.mark.parametrize("options", [EPI_RESNET_OPTIONS, CAPTURE_NET_OPTIONS])
def test_checkpoint_is_saved_if_psnr_improves(options):
    save_initial_weights(options)
    run_cli(*ADAPT_ARGV, "--steps", 20, "--degradation", "bicubic")
    scores = Checkpoint.read("adapted_x2.pth").metadata["adapted"]
    assert scores["after"] > scores["before"]
    assert load_network("adapted_x2.pth").head.weight.any()


def test_checkpoint_is_not_saved_if_psnr_decreases(monkeypatch, capsys, tmp_path):
    save_initial_weights(EPI_RESNET_OPTIONS)
    diverging_options = adapt.build_train_options(3) | {"optim_g": {"type": "SGD", "lr": 1e3}}
    monkeypatch.setattr(adapt, "build_train_options", lambda step_count: diverging_options)
    run_cli(*ADAPT_ARGV, "--steps", 3)
    assert "no checkpoint was written" in capsys.readouterr().out
    assert not list(tmp_path.glob("adapted*"))


def test_overwrite_replaces_output_file_but_not_input():
    save_initial_weights(EPI_RESNET_OPTIONS)
    Path("adapted_x2.pth").write_text("previous content")
    with pytest.raises(SystemExit, match="already exists"):
        run_cli(*ADAPT_ARGV)
    with pytest.raises(SystemExit, match="is an input"):
        run_cli(*ADAPT_ARGV, "--out", "initial.pth", "--overwrite")
    run_cli(*ADAPT_ARGV, "--steps", 20, "--degradation", "bicubic", "--overwrite")
    assert "adapted" in Checkpoint.read("adapted_x2.pth").metadata


def test_adapt_does_not_train_on_holdout_split():
    def adapt_new_network(lf):
        torch.manual_seed(0)
        network = build_network(EPI_RESNET_OPTIONS)
        return adapt.adapt_network(lf, network, 3, "camera"), network.state_dict()

    lf = make_planar_scene((2, 2), (24, 64), disparity=0)
    lf_with_flipped_holdout = np.concatenate([lf[:, :, :, :48], lf[:, :, ::-1, 48:]], axis=3)
    scores, weights = adapt_new_network(lf)
    flipped_scores, flipped_weights = adapt_new_network(lf_with_flipped_holdout)
    assert scores != flipped_scores
    torch.testing.assert_close(weights, flipped_weights, atol=0, rtol=0)


def test_small_views_are_rejected():
    write("small", make_random_array(2, 2, 20, 20, 3))
    with pytest.raises(SystemExit, match="at least 16x48 pixels, got 20x20"):
        run_cli("adapt", "small", "--weights", "light_x2")


def test_network_without_parameters_is_rejected():
    with pytest.raises(SystemExit, match="no trainable parameters"):
        run_cli("adapt", "capture", "--weights", "bicubic")


def test_missing_basicsr_prints_error_without_traceback():
    # A None entry in `sys.modules` makes a package unimportable.
    code = "import sys; sys.modules['basicsr'] = None; from lfsr_plugin.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", code, "adapt", "capture", "--weights", "light_x2"],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert "error: BasicSR is not installed" in process.stderr
    assert "Traceback" not in process.stderr
