"""The script behind `make weights`."""

import time

import pytest
import torch

from lfsr_plugin.checkpoints.checkpoint import Checkpoint, make_checkpoint_content
from lfsr_plugin.errors import LFError
from lfsr_plugin.integration.yaml_loader import read_option_file
from lfsr_plugin.weights import ALL_WEIGHTS
from scripts.train_weights import QUEUES, WeightsJob, make_bundled_content
from tests.helpers.networks import SHEAR_ATTENTION_OPTIONS, build_random_network


def test_queues_cover_all_recipes_and_start_each_after_its_initial_weights():
    intervals = {}
    for queue in QUEUES:
        end = 0
        for name, percentage in queue.items():
            intervals[name] = end, (end := end + percentage)
        assert end == 100
    assert intervals.keys() == {name for name, entry in ALL_WEIGHTS.items() if entry.recipe}
    for name, (start, _) in intervals.items():
        initial = read_option_file(ALL_WEIGHTS[name].recipe)["path"]["pretrain_network_g"]
        assert not initial or intervals[initial][1] <= start


def test_finished_recipes_are_skipped_and_others_continue_after_failure(tmp_path, monkeypatch):
    seconds_left = {}

    def train_recipe(job, name, deadline):
        seconds_left[name] = deadline - time.monotonic()
        if name == "light_x2":
            raise LFError("out of memory")
        job.get_path(name).touch()

    monkeypatch.setattr(WeightsJob, "train_recipe", train_recipe)
    (tmp_path / "samssr_l_x4.pth").touch()
    with pytest.raises(LFError, match=r"^light_x2 failed"):
        WeightsJob(tmp_path, minutes=100, dry_run=False).run_queues()
    assert len(seconds_left) == 9 and "samssr_l_x4" not in seconds_left
    assert seconds_left["samssr_x4"] == pytest.approx(42 * 60, abs=30)


def test_bundled_refiner_omits_backbone_only_if_identical(tmp_path):
    refiner = build_random_network(SHEAR_ATTENTION_OPTIONS).half().float()
    run = Checkpoint(tmp_path / "run.pth", make_checkpoint_content(refiner))
    initial = Checkpoint(tmp_path / "backbone.pth", make_checkpoint_content(refiner.backbone))
    initial.content["params"] = {name: w.half() for name, w in initial.get_state_dict().items()}
    content = make_bundled_content(run, initial)
    assert content["lfsr"]["first_stage"] == content["lfsr"]["initial_weights"] == "backbone"
    assert {name.split(".")[0] for name in content["params"]} == {"fusion"}
    assert {weight.dtype for weight in content["params"].values()} == {torch.float16}
    next(iter(initial.content["params"].values())).add_(1)
    with pytest.raises(LFError, match="differs from"):
        make_bundled_content(run, initial)
