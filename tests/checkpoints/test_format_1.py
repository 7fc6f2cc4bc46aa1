"""Compatibility with format version 1. Never regenerate the samples: users have such files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from lfsr_plugin import load_network
from tests.helpers.pipelines import load_saved_checkpoint, run_pipeline

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "format_1"


def compute_output(network):
    lf = torch.arange(3 * 3 * 4 * 5.0).sin().view(1, 1, 3, 3, 4, 5).abs()
    return network(lf).detach().numpy()


@pytest.mark.parametrize("name", ["internet.pth", "refiner.pth", "samssr.state"])
def test_stored_network_reproduces_recorded_output(name):
    expected = np.load(SAMPLE_DIRECTORY / "results.npz")[name]
    actual = compute_output(load_network(SAMPLE_DIRECTORY / name))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_resumed_training_state_matches_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE_DIRECTORY, tmp_path / "copy"))
    run_directory = run_pipeline(
        "train", Path.cwd() / "train.yml", "path:resume_state=samssr.state"
    )
    assert load_saved_checkpoint(run_directory)["lfsr"]["iter"] == 4
    expected = np.load(SAMPLE_DIRECTORY / "results.npz")["finished"]
    actual = compute_output(load_network(run_directory / "models/net_g_latest.pth"))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
