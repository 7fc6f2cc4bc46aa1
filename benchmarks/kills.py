"""Check crash recovery: kill training runs at random times, and resume them.

    python -m benchmarks.kills [--runs 20]

Each run must end with the same weights as an uninterrupted one.
"""

import argparse
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.common import LFSR_COMMAND, run_command
from lfsr_plugin.data.prepare import list_rendered_entries, write_stores

_OVERRIDES = [
    "network_g={type: SAMSSR, num_feat: 8, num_group: 1, num_block: 1}",
    "train:total_iter=40",
    "train:ema_decay=0.9",
    "val:val_freq=5",
    "datasets:train:gt_size=32",
    "datasets:train:num_worker_per_gpu=1",
    "logger:save_checkpoint_freq=2",  # Makes a kill during a save likely.
]


def _build_command(run_name: str) -> list[str]:
    flags = ["-opt", "train_samssr_x4_fast", "--auto_resume"]
    return [*LFSR_COMMAND, "train", *flags, "--force_yml", *_OVERRIDES, f"name={run_name}"]


def _start_training(root: Path, run_name: str) -> subprocess.Popen[bytes]:
    """Start a run in its own process group, and wait until it has created its directory."""
    process = subprocess.Popen(
        _build_command(run_name),
        cwd=root,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    while not (root / "experiments" / run_name).exists() and process.poll() is None:
        time.sleep(0.005)
    return process


def _load_state_dicts(run_directory: Path) -> list[dict[str, torch.Tensor]]:
    checkpoints = [
        torch.load(run_directory / f"models/net_g_{label}.pth") for label in ("latest", "best")
    ]
    return [checkpoint[key] for checkpoint in checkpoints for key in ("params", "params_ema")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    run_count, rng = parser.parse_args().runs, random.Random(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        write_stores(list_rendered_entries(5, size=48), root / "datasets")
        process, start_time = _start_training(root, "uninterrupted"), time.time()
        process.wait()
        reference_directory = root / "experiments/uninterrupted"
        duration = (reference_directory / "models/net_g_latest.pth").stat().st_mtime - start_time
        expected = _load_state_dicts(reference_directory)
        for index in range(run_count):
            run_directory = root / "experiments" / f"killed{index}"
            process = _start_training(root, run_directory.name)
            time.sleep(rng.uniform(0, duration))
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            states = run_directory.glob("training_states/*.state")
            last_step = max((int(path.stem) for path in states), default=0)
            suffix = ", during a save" if any(run_directory.glob("*/.partial-*")) else ""
            run_command(_build_command(run_directory.name), root)
            torch.testing.assert_close(_load_state_dicts(run_directory), expected, rtol=0, atol=0)
            print(
                f"Killed after state {last_step}{suffix}: resumed to the same weights", flush=True
            )


if __name__ == "__main__":
    main()
