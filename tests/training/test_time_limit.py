"""`train:time_limit` sets `total_iter` from the measured step rate."""

import os
import subprocess

import pytest

from lfsr_plugin.errors import LFError
from lfsr_plugin.training.time_limit import TimeLimit
from tests.helpers.pipelines import (
    assert_same_weights,
    build_launcher_command,
    load_saved_checkpoint,
    run_pipeline,
    write_train_options,
)
from tests.helpers.trainers import GLOO_ON_LOOPBACK

LINEAR_DECAY = "train:scheduler={type: LinearDecayLR, hold: 0.1}"


def simulate_run(get_step_seconds, deadline, constant_fraction):
    """Return the step at which total_iter is estimated, total_iter, and the end time."""
    now, step, total_iter = 0.0, 0, None
    time_limit = TimeLimit(deadline, constant_fraction, clock=lambda: now)
    while not total_iter:
        step += 1
        now += get_step_seconds(step)
        total_iter = time_limit.estimate_total_iter(step)
    return step, total_iter, now + sum(map(get_step_seconds, range(step + 1, total_iter + 1)))


@pytest.mark.parametrize(("constant_fraction", "expected"), [(0, 0.25), (0.2, 0.25), (0.8, 0.8)])
def test_run_ends_at_deadline_despite_slow_first_steps(constant_fraction, expected):
    step, total_iter, end_time = simulate_run(
        lambda step: {1: 60, 2: 10, 3: 10}.get(step, 0.5), 1000, constant_fraction
    )
    assert 999.5 <= end_time <= 1000
    assert step / total_iter == pytest.approx(expected, abs=0.02)


def test_expired_deadline_leaves_one_step_for_the_decay():
    assert simulate_run(lambda step: 5, 1, 0.2)[:2] == (2, 3)


def test_recorded_recipe_reproduces_the_run_and_resuming_keeps_total_iter(
    tmp_path, stores, monkeypatch
):
    monkeypatch.setattr(TimeLimit, "estimate_total_iter", lambda self, step: step == 3 and 10)
    path = write_train_options(tmp_path / "limited", stores)
    directory = run_pipeline("train", path, LINEAR_DECAY, "train:time_limit=5")
    expected = load_saved_checkpoint(directory)
    train = expected["lfsr"]["recipe"]["train"]
    assert (expected["lfsr"]["iter"], train["total_iter"]) == (10, 10)
    assert train["scheduler"]["hold"] == 0.3

    overrides = LINEAR_DECAY, "train:scheduler:hold=0.3", "train:total_iter=10"
    unlimited = run_pipeline(
        "train", write_train_options(tmp_path / "unlimited", stores), *overrides
    )
    assert_same_weights(load_saved_checkpoint(unlimited), expected)

    monkeypatch.delattr(TimeLimit, "estimate_total_iter")
    overrides = LINEAR_DECAY, f"path:resume_state={directory}/training_states/4.state"
    path = write_train_options(tmp_path / "resumed", stores)
    resumed = run_pipeline("train", path, *overrides, "train:time_limit=5")
    assert_same_weights(load_saved_checkpoint(resumed), expected)


def test_ranks_agree_on_total_iter(tmp_path, stores):
    overrides = LINEAR_DECAY, "train:time_limit=0.1", "train:total_iter=~", "val:val_freq=9999"
    path = write_train_options(tmp_path, stores)
    argv = build_launcher_command("train", path, "--force_yml", *overrides, world_size=2)
    subprocess.run(argv, check=True, timeout=200, env=os.environ | GLOO_ON_LOOPBACK)
    metadata = load_saved_checkpoint(tmp_path / "experiments/run")["lfsr"]
    assert metadata["iter"] == metadata["recipe"]["train"]["total_iter"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train:time_limit=5", "requires train:scheduler:type LinearDecayLR, got MultiStepLR"),
        ("train:time_limit=0", "time_limit"),
        ("train:total_iter=~", "total_iter is missing"),
    ],
)
def test_invalid_options_raise(tmp_path, stores, override, message):
    with pytest.raises(LFError, match=message):
        run_pipeline("train", write_train_options(tmp_path, stores), override)
