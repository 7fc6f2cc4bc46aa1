"""The speed baselines: a BasicLFSR checkout with its default settings, or reference code.

Both classes build workloads for testing, training and scoring, at x4 on 5x5 views.
"""

import importlib
import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from einops import rearrange
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor
from torch.utils.data import DataLoader, Subset

from benchmarks.common import Workload, run_command
from benchmarks.reference_networks import forward_internet, forward_samssr
from benchmarks.reference_published import forward_distgssr, forward_epit, forward_lft
from lfsr_plugin.archs import EPIT, LFT, SAMSSR, DistgSSR, LFInterNet, LFNetwork
from lfsr_plugin.inference.tiling import make_basiclfsr_tiles

BATCH_SIZE = 4
NETWORKS: dict[str, Callable[..., LFNetwork]] = {
    "LF-InterNet": LFInterNet,
    "SAMSSR-l": partial(SAMSSR, num_group=5),
}
PUBLISHED_NETWORKS: dict[str, Callable[..., LFNetwork]] = {
    "DistgSSR": DistgSSR,
    "EPIT": EPIT,
    "LFT": LFT,
}
# BasicLFSR has no SAMSSR, so DistgSSR is its baseline.
_BASICLFSR_MODELS = {"LF-InterNet": "LF_InterNet", "SAMSSR-l": "DistgSSR"}
_REFERENCE_FORWARDS = {
    "LF-InterNet": forward_internet,
    "SAMSSR-l": forward_samssr,
    "DistgSSR": forward_distgssr,
    "EPIT": forward_epit,
    "LFT": forward_lft,
}

# BasicLFSR's generators import its training options, whose parser rejects the generators' flags.
# Importing `option` first, with an empty command line, avoids that.
_GENERATOR_RUNNER = """
import runpy, sys
argv, sys.argv = sys.argv[1:], sys.argv[:1]
import option
sys.argv = argv
runpy.run_path(argv[0], run_name="__main__")
"""


def _to_mosaic(lf: Tensor) -> Tensor:
    return rearrange(lf, "b c u v h w -> b c (u h) (v w)")


class BasicLFSRBaseline:
    """The loops and models of the BasicLFSR `checkout`, with its data in `data_directory`."""

    def __init__(self, checkout: Path, device: str, data_directory: Path) -> None:
        self.checkout, self.device, self.data_directory = checkout.resolve(), device, data_directory
        sys.path.insert(0, str(self.checkout))
        with patch.object(sys, "argv", ["train.py", "--scale_factor", "4", "--device", device]):
            self.train_module = importlib.import_module("train")
        self.args = self.train_module.args
        self.args.path_for_train = f"{data_directory}/data_for_training/"
        # BasicLFSR was written for a scikit-image whose default data_range for floats was 2.
        self.train_module.metrics.structural_similarity = partial(
            structural_similarity, data_range=2
        )

    def get_label(self, name: str) -> str:
        return f"BasicLFSR's {_BASICLFSR_MODELS.get(name, name)}"

    def _import_model(self, name: str) -> Any:
        return importlib.import_module(f"model.SR.{_BASICLFSR_MODELS.get(name, name)}")

    def make_test_workload(self, name: str, lq: Tensor, gt: Tensor) -> Workload:
        network = self._import_model(name).get_model(self.args).to(self.device)

        def run_test() -> None:
            grid = [torch.tensor([5]), torch.tensor([5])]
            batch = _to_mosaic(lq), _to_mosaic(gt), None, grid, ["scene"]
            with redirect_stderr(StringIO()):
                self.train_module.test([batch], self.device, network)

        return run_test

    def make_train_workload(self, name: str, step_count: int) -> Workload:
        network = self._import_model(name).get_model(self.args).to(self.device)
        dataset = self.train_module.TrainSetDataLoader(self.args)
        subset = Subset(dataset, [i % len(dataset) for i in range(BATCH_SIZE * step_count)])
        loader = DataLoader(subset, BATCH_SIZE, shuffle=True, num_workers=self.args.num_workers)
        optimizer = torch.optim.Adam(network.parameters(), self.args.lr)

        def run_training() -> None:
            # Every model's loss is L1, but EPIT's expects an output that its model does not return.
            loss = self._import_model("DistgSSR").get_loss(self.args)
            with redirect_stderr(StringIO()):
                self.train_module.train(loader, self.device, network, loss, optimizer)

        return run_training

    def make_scoring_workload(self, sr: Tensor, gt: Tensor) -> Workload:
        return partial(self.train_module.cal_metrics, self.args, _to_mosaic(gt), _to_mosaic(sr))

    def generate_data(self, source: Path, scale: int, split: str) -> None:
        """Run BasicLFSR's generator for `split`, "training" or "test", on the scenes `source`."""
        script = self.checkout / f"Generate_Data_for_{split.capitalize()}.py"
        flags = ["--scale_factor", scale, "--data_for", split]
        flags += ["--src_data_path", f"{source}/", "--save_data_path", f"{self.data_directory}/"]
        run_command([sys.executable, "-c", _GENERATOR_RUNNER, script, *flags], self.checkout)


class ReferenceBaseline:
    """The forward passes of `reference_networks`, on the tiles of the published protocol."""

    def __init__(self, device: str, build_network: Callable[[str], LFNetwork]) -> None:
        self.device, self.build_network = device, build_network

    def get_label(self, name: str) -> str:
        return f"reference code: {name}"

    def make_test_workload(self, name: str, lq: Tensor, gt: Tensor) -> Workload:
        network, forward = self.build_network(name), _REFERENCE_FORWARDS[name]

        @torch.no_grad()
        def run_test() -> None:
            sr = torch.empty_like(gt)
            for y, x in make_basiclfsr_tiles(lq.shape[-2:]):
                tile = forward(network, lq[..., y.indices, :][..., x.indices].to(self.device))
                core = tile[..., y.get_source_slice(4), x.get_source_slice(4)]
                sr[..., y.get_target_slice(4), x.get_target_slice(4)] = core
            self.make_scoring_workload(sr, gt)()

        return run_test

    def make_train_workload(self, name: str, step_count: int) -> Workload:
        network, forward = self.build_network(name), _REFERENCE_FORWARDS[name]
        optimizer = torch.optim.Adam(network.parameters(), 2e-4)

        def run_training() -> None:
            for _ in range(step_count):
                lq = torch.rand(BATCH_SIZE, 1, 5, 5, 32, 32).to(self.device)
                gt = torch.rand(BATCH_SIZE, 1, 5, 5, 128, 128).to(self.device)
                optimizer.zero_grad()
                (forward(network, lq) - gt).abs().mean().backward()
                optimizer.step()

        return run_training

    def make_scoring_workload(self, sr: Tensor, gt: Tensor) -> Workload:
        def score_views() -> None:
            for view in np.ndindex(gt.shape[:4]):
                pair = gt[view].numpy(), sr[view].numpy()
                peak_signal_noise_ratio(*pair, data_range=1)
                structural_similarity(*pair, data_range=2, gaussian_weights=True)

        return score_views
