"""Running the CLI and BasicSR's pipelines, and reading their outputs."""

import json
import socket
import sys

import torch
import yaml

from lfsr_plugin.cli import main
from lfsr_plugin.integration import launch
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.networks import SAMSSR_OPTIONS


def run_cli(*argv):
    """Run `lfsr` in this process. Each argument is converted to a string."""
    main([str(argument) for argument in argv])


def write_train_options(directory, stores, **overrides):
    """Write `directory/train.yml` for a 12-step x2 run on the CPU, and return its path.

    Args:
        directory: Receives the option file and, later, `experiments/`.
        stores: The paths of the training and the validation store.
        **overrides: Top-level options to replace.
    """
    train_store, val_store = stores[0], stores[1]
    dataset = {"type": "LFPairedImageDataset", "ang_res": 3}
    sampling = {"gt_size": 16, "batch_size_per_gpu": 2, "view_window": "random"}
    options = {
        "name": "run",
        "model_type": "LFSRModel",
        "scale": 2,
        "num_gpu": 0,
        "manual_seed": 3,
        "datasets": {
            "train": dataset | sampling | {"dataroot_gt": str(train_store)},
            "val": dataset | {"name": "val", "dataroot_gt": str(val_store)},
        },
        "network_g": SAMSSR_OPTIONS,
        "path": {"experiments_root": str(directory / "experiments")},
        "train": {
            "total_iter": 12,
            "warmup_iter": 6,
            "ema_decay": 0.5,
            "optim_g": {"type": "Muon", "lr": 0.01},
            "scheduler": {"type": "MultiStepLR", "milestones": [3, 9], "gamma": 0.5},
            "pixel_opt": {"type": "L1Loss"},
        },
        "val": {"val_freq": 4},
        "logger": {"print_freq": 2, "save_checkpoint_freq": 4, "use_tb_logger": False},
    }
    directory.mkdir(exist_ok=True)
    option_file = directory / "train.yml"
    option_file.write_text(yaml.safe_dump(options | overrides))
    return option_file


def write_test_options(directory, dataroot, weights, **overrides):
    """Write `directory/test.yml` for an x2 test on the CPU, and return its path.

    Args:
        directory: Receives the option file and, later, `results/`.
        dataroot: The value of `dataroot_gt`.
        weights: The value of `pretrain_network_g`; may be None.
        **overrides: Top-level options to replace.
    """
    options = {
        "name": "scored",
        "model_type": "LFSRModel",
        "scale": 2,
        "num_gpu": 0,
        "datasets": {
            "test": {"type": "LFPairedImageDataset", "dataroot_gt": str(dataroot), "ang_res": 3}
        },
        "path": {
            "pretrain_network_g": weights and str(weights),
            "results_root": str(directory / "results"),
        },
    }
    option_file = directory / "test.yml"
    option_file.write_text(yaml.safe_dump(options | overrides))
    return option_file


def run_pipeline(phase, option_file, *overrides, flags=()):
    """Run the "train" or "test" pipeline in this process, and return the run directory.

    `overrides` are passed to `--force_yml`, and `flags` to the launcher.
    """
    argv = ["-opt", str(option_file), *flags, *(["--force_yml", *overrides] if overrides else [])]
    launch.run_pipeline(phase, launch.parse_arguments(argv), option_file.parent)
    return option_file.parent / ("experiments/run" if phase == "train" else "results/scored")


def build_launcher_command(phase, option_file, *argv, world_size=1):
    """Return the command line of `basicsr/<phase>.py`, under torchrun if `world_size` > 1."""
    script = [str(REPOSITORY_ROOT / "basicsr" / f"{phase}.py"), "-opt", str(option_file), *argv]
    if world_size == 1:
        return [sys.executable, *script]
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={world_size}"]
    address = ["--master_addr=127.0.0.1", f"--master_port={free_port}"]
    return [*torchrun, *address, *script, "--launcher", "pytorch"]


def load_saved_checkpoint(run_directory, label="latest"):
    """Load `models/net_g_<label>.pth` of a training run."""
    return torch.load(run_directory / "models" / f"net_g_{label}.pth")


def read_scores(run_directory, dataset_name="test"):
    """Parse `scores/<dataset_name>.json` of a run."""
    return json.loads((run_directory / "scores" / f"{dataset_name}.json").read_text())


def assert_same_weights(actual, expected):
    """Assert that two checkpoints have bit-identical `params` and `params_ema`."""
    for key in ("params", "params_ema"):
        torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
