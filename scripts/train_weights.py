"""Train and bundle all weights from rendered scenes on one GPU; `make weights` runs this.

Three queues of recipes share the GPU, so that one queue's compilation and data loading overlap
with the others' steps. Finished recipes are skipped and interrupted ones resume; delete
experiments/weights to train everything again.
"""

import argparse
import logging
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

import torch

from lfsr_plugin.checkpoints.checkpoint import Checkpoint, save_checkpoint
from lfsr_plugin.errors import LFError, handle_cli_errors
from lfsr_plugin.integration.yaml_loader import read_option_file
from lfsr_plugin.weights import ALL_WEIGHTS

# The recipes of each queue in order, with the percentage of the total time that each one takes.
QUEUES = (
    {"samssr_l_x4": 58, "samssr_x4": 42},
    {"light_x4": 33, "capture_x4": 49, "capture_x2": 18},
    {
        "internet_x4": 47,
        "light_x2": 15,
        "samssr_l_refined_x4": 13,
        "internet_x2": 11,
        "samssr_l_x2": 14,
    },
)
_LOGGER = logging.getLogger(__name__)
_OUTPUT_DIRECTORY = Path("experiments/weights")
_OVERHEAD_SECONDS = 15  # Imports and the final validation, which `time_limit` does not cover.
_MIN_SECONDS = 0.1
_DRY_RUN_OVERRIDES = (
    "num_gpu=0",
    "train:compile=false",
    "datasets:train:gt_size=32",
    "datasets:train:batch_size_per_gpu=1",
    "datasets:train:num_worker_per_gpu=0",
    "datasets:val:gt_size=32",
    "datasets:val:num_scenes=1",
)


def make_bundled_content(run: Checkpoint, initial: Checkpoint | None) -> dict[str, Any]:
    """Return the validated weights of `run` in half precision, with their metadata.

    `initial` holds the bundled weights that the run started from. If they are a refiner's frozen
    backbone, the result refers to them by name and omits them.
    """
    weights = {name: weight.half() for name, weight in run.get_state_dict().items()}
    metadata = run.metadata | {"validated": "params"}
    if initial:
        metadata["initial_weights"] = initial.path.stem
    if initial and (backbone := run.build_network().first_stage_name):
        for name, weight in initial.get_state_dict().items():
            if not torch.equal(weights.pop(f"{backbone}.{name}"), weight):
                raise LFError(f"{backbone}.{name} of {run.path} differs from {initial.path}")
        metadata["first_stage"] = initial.path.stem
    return {"params": weights, "lfsr": metadata}


class WeightsJob:
    """Runs the recipes, and writes `<name>.pth` and `<name>.log` to `output_directory`.

    A dry run trains a few tiny steps on the CPU, and leaves the bundled files unchanged.
    """

    def __init__(self, output_directory: Path, minutes: float, dry_run: bool) -> None:
        self.output_directory, self.dry_run = output_directory, dry_run
        self.seconds = 0 if dry_run else 60 * minutes
        self._ended = {name: Event() for queue in QUEUES for name in queue}

    def get_path(self, name: str) -> Path:
        """Return the path of the file that exists once the recipe `name` has finished."""
        return self.output_directory / f"{name}.pth"

    def run_queues(self) -> None:
        """Train every recipe that has no file yet, and raise if any of them fails."""
        self.output_directory.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(len(QUEUES)) as pool:
            list(pool.map(self._run_queue, QUEUES))
        if failed := [name for name in self._ended if not self.get_path(name).exists()]:
            raise LFError(f"{', '.join(failed)} failed; run this command again to resume")

    def _run_queue(self, queue: dict[str, int]) -> None:
        deadline = time.monotonic()
        for name, percentage in queue.items():
            try:
                if self.get_path(name).exists():
                    _LOGGER.info(f"{name}: finished earlier, skipped")
                    continue
                deadline += self.seconds * percentage / 100
                self.train_recipe(name, deadline)
            except Exception as error:  # Continue, so that no dependent recipe waits forever.
                _LOGGER.info(f"{name}: failed: {error}")
            finally:
                self._ended[name].set()

    def train_recipe(self, name: str, deadline: float) -> None:
        """Train `name` until `deadline` on `time.monotonic`, once its initial weights exist."""
        entry = ALL_WEIGHTS[name]
        assert entry.recipe and entry.path
        overrides = list(_DRY_RUN_OVERRIDES) if self.dry_run else []
        initial = None
        if initial_name := read_option_file(entry.recipe)["path"]["pretrain_network_g"]:
            self._ended[initial_name].wait()
            initial = Checkpoint.read(self.get_path(initial_name))
            overrides.append(f"path:pretrain_network_g={initial.path}")
        seconds = max(_MIN_SECONDS, deadline - time.monotonic() - _OVERHEAD_SECONDS)
        overrides += [
            f"name={name}",
            f"path:experiments_root={self.output_directory}",
            f"train:time_limit={seconds / 60:.3f}",
            f"val:val_freq={sys.maxsize}",  # Validate only at the end.
            "logger:use_tb_logger=false",
        ]
        command = [sys.executable, "-m", "lfsr_plugin", "train", "-opt", entry.recipe]
        command += ["--auto_resume", "--force_yml", *overrides]
        _LOGGER.info(f"{name}: training for {seconds:.0f} s")
        with (self.output_directory / f"{name}.log").open("a") as log:
            if status := subprocess.run(command, stdout=log, stderr=log).returncode:
                raise LFError(f"training exited with status {status}; see {log.name}")

        # The only validation is the last step's, so this file is the final one, with its scores.
        run = Checkpoint.read(self.output_directory / name / "models" / "net_g_best.pth")
        content = make_bundled_content(run, initial)
        if not self.dry_run:
            save_checkpoint(entry.path, content)
        save_checkpoint(self.get_path(name), content)
        _LOGGER.info(f"{name}: finished, {run.metadata['scores']}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=25, help="total time (default: 25)")
    parser.add_argument("--dry-run", action="store_true", help="a few tiny steps on the CPU")
    args = parser.parse_args(argv)
    if not (args.dry_run or torch.cuda.is_available()):
        parser.error("no CUDA device is available; `make weights DRY_RUN=1` runs on a CPU")
    output_directory = _OUTPUT_DIRECTORY
    if args.dry_run:
        output_directory /= "dry_run"
        shutil.rmtree(output_directory, ignore_errors=True)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    with handle_cli_errors():
        WeightsJob(output_directory, args.minutes, args.dry_run).run_queues()


if __name__ == "__main__":
    main()
