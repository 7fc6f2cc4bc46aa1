"""Bundled option files fall back to bundled weights, but never in place of a user's run."""

import json
import shutil
from pathlib import Path

import pytest

from lfsr_plugin.data.prepare import list_rendered_entries, write_stores
from lfsr_plugin.errors import LFError
from lfsr_plugin.integration import launch
from lfsr_plugin.integration.yaml_loader import read_option_file
from lfsr_plugin.weights import CATALOG

FALLBACK_WEIGHTS = [weights for weights in CATALOG.values() if weights.fallback_for]
RUN_CHECKPOINT = Path("experiments/samssr_l_x4/models/net_g_latest.pth")

pytestmark = pytest.mark.skipif(not FALLBACK_WEIGHTS, reason="requires `make weights`")


@pytest.fixture(scope="module")
def datasets_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")
    write_stores(list_rendered_entries(5, size=32), directory)
    return directory


@pytest.fixture(autouse=True)
def _working_directory(datasets_directory, tmp_path, monkeypatch):
    shutil.copytree(datasets_directory, tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)


def run_bundled_options(stem, *overrides):
    argv = ["-opt", f"options/{stem}.yml", *(["--force_yml", *overrides] if overrides else [])]
    launch.run_pipeline(stem.split("_")[0], launch.parse_arguments(argv), Path.cwd())


def read_scores_and_log(run_name):
    (scores_path,) = Path("results", run_name).glob("scores/*.json")
    (log_path,) = Path("results", run_name).glob("*.log")
    return json.loads(scores_path.read_text()), log_path.read_text()


@pytest.mark.parametrize("weights", FALLBACK_WEIGHTS, ids=lambda weights: weights.name)
def test_missing_run_falls_back_and_logs_weights_name(weights):
    stem = f"test_{weights.fallback_for}"
    run_bundled_options(stem)
    scores, log = read_scores_and_log(read_option_file(stem)["name"])
    assert scores["weights"] == weights.name
    assert f"using the bundled weights {weights.name}" in log
    assert f"Evaluated weights: {weights.name} (bundled)" in log


def test_finished_run_takes_precedence():
    RUN_CHECKPOINT.parent.mkdir(parents=True)
    shutil.copy(CATALOG["samssr_l_x4"].path, RUN_CHECKPOINT)
    run_bundled_options("test_samssr_l_x4")
    scores, log = read_scores_and_log("samssr_l_x4")
    assert scores["weights"] == str(RUN_CHECKPOINT)
    assert "bundled" not in log


@pytest.mark.parametrize("run_name", ["samssr_l_x4", "samssr_l_x4_fast", "debug_samssr_l_x4"])
def test_unfinished_or_similar_run_disables_fallback(run_name):
    Path("experiments", run_name).mkdir(parents=True)
    with pytest.raises(LFError, match="checkpoint not found: experiments/samssr_l_x4/"):
        run_bundled_options("test_samssr_l_x4")


def test_command_line_path_disables_fallback():
    with pytest.raises(LFError, match="checkpoint not found"):
        run_bundled_options("test_samssr_l_x4", f"path:pretrain_network_g={RUN_CHECKPOINT}")


def test_refiner_trains_on_bundled_backbone():
    dataset_options = "gt_size=16", "batch_size_per_gpu=1", "num_worker_per_gpu=0"
    overrides = [f"datasets:train:{option}" for option in dataset_options]
    run_bundled_options("train_refine_x4", *overrides, "datasets:val=~", "train:total_iter=1")
    (log_path,) = Path("experiments/refine_x4").glob("*.log")
    assert "using the bundled weights samssr_x4" in log_path.read_text()
