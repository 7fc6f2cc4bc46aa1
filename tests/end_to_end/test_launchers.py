"""The launchers as subprocesses: torchrun, signals, and BasicSR's unmodified scripts."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.helpers.environment import requires_gpu
from tests.helpers.pipelines import (
    assert_same_weights,
    build_launcher_command,
    load_saved_checkpoint,
    read_scores,
    run_pipeline,
    write_test_options,
    write_train_options,
)
from tests.helpers.trainers import GLOO_ON_LOOPBACK

SIXTY_STEPS = ["train:total_iter=60", "val:val_freq=30", "datasets:train:num_worker_per_gpu=1"]


def run_process(command):
    """Run `command`, assert that it succeeds, and return its standard output."""
    environment = os.environ | GLOO_ON_LOOPBACK
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def run_and_signal(command, trigger_path, signal_number):
    """Once `trigger_path` exists, signal the process group, as a terminal or a scheduler does."""
    environment = os.environ | GLOO_ON_LOOPBACK
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        while not trigger_path.exists() and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal_number)
        assert process.wait(100) != 0


def test_two_ranks_resume_exactly_and_match_single_process(tmp_path, stores):
    overrides = [*SIXTY_STEPS, "train:optim_g={type: SGD, lr: 0.5, momentum: 0.9}"]
    argv = ["--auto_resume", "--force_yml", *overrides]
    uninterrupted_file, resumed_file, single_file = (
        write_train_options(tmp_path / name, stores) for name in "abc"
    )
    uninterrupted, resumed = tmp_path / "a/experiments/run", tmp_path / "b/experiments/run"
    run_process(build_launcher_command("train", uninterrupted_file, *argv, world_size=2))
    command = build_launcher_command("train", resumed_file, *argv, world_size=2)
    run_and_signal(command, resumed / "training_states/4.state", signal.SIGTERM)
    assert not (resumed / "models/net_g_latest.pth").exists()
    run_process(command)
    expected = load_saved_checkpoint(uninterrupted)
    assert_same_weights(load_saved_checkpoint(resumed), expected)

    # A doubled batch matches only if the ranks draw different samples and average their gradients.
    single = run_pipeline("train", single_file, *overrides, "datasets:train:batch_size_per_gpu=4")
    single_params = load_saved_checkpoint(single)["params"]
    torch.testing.assert_close(single_params, expected["params"], atol=1e-4, rtol=0)

    test_file = write_test_options(tmp_path, stores[1], uninterrupted / "models/net_g_latest.pth")
    single_scores = read_scores(run_pipeline("test", test_file))
    run_process(build_launcher_command("test", test_file, world_size=2))
    assert read_scores(tmp_path / "results/scored") == single_scores
    assert read_scores(uninterrupted, "val_60")["scenes"] == single_scores["scenes"]


@requires_gpu
def test_nccl_run_trains_and_resumes(tmp_path, stores):
    option_file = write_train_options(tmp_path, stores, num_gpu="auto")
    for total_iter in (4, 8):
        argv = ["--auto_resume", "--force_yml", f"train:total_iter={total_iter}"]
        command = build_launcher_command("train", option_file, *argv, world_size=2)
        rank_count = min(torch.cuda.device_count(), 2)
        command[command.index("--nproc_per_node=2")] = f"--nproc_per_node={rank_count}"
        run_process(command)
    assert load_saved_checkpoint(tmp_path / "experiments/run")["lfsr"]["iter"] == 8


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_unmodified_basicsr_script_resumes_after_signal(tmp_path, stores, signal_number):
    script = tmp_path / "clone/basicsr/train.py"
    script.parent.mkdir(parents=True)
    shutil.copy(Path(importlib.util.find_spec("basicsr").origin).with_name("train.py"), script)
    option_file = write_train_options(tmp_path, stores, path=None)
    argv = ["-opt", option_file, "--auto_resume", "--force_yml", *SIXTY_STEPS]
    command, directory = [sys.executable, script, *argv], tmp_path / "clone/experiments/run"
    run_and_signal(command, directory / "training_states/4.state", signal_number)
    has_saved_on_signal = "--auto_resume." in next(directory.glob("*.log")).read_text()
    assert has_saved_on_signal == (signal_number == signal.SIGINT)
    run_process(command)
    expected = load_saved_checkpoint(run_pipeline("train", option_file, *SIXTY_STEPS))
    assert_same_weights(load_saved_checkpoint(directory), expected)


def test_launcher_prints_error_in_one_line(tmp_path):
    command = build_launcher_command("train", "options/train_samssr_x4.yml")
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("error: there is no store")
    assert result.stderr.count("\n") == 1


def test_inspect_imports_neither_torch_nor_basicsr(stores):
    code = "import sys; from lfsr_plugin.cli import main; main(sys.argv[1:])"
    code += "; print({'torch', 'basicsr'} & set(sys.modules))"
    assert run_process([sys.executable, "-c", code, "inspect", stores[1]]).endswith("set()\n")


def test_upscale_does_not_import_dynamo():
    code = "import sys, numpy, lfsr_plugin; lfsr_plugin.upscale(numpy.zeros((2, 2, 8, 8, 3), 'u1'))"
    code += "; print('torch._dynamo' in sys.modules)"
    assert run_process([sys.executable, "-c", code]).endswith("False\n")
