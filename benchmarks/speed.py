"""Time this package against a baseline with its default settings, at x4 on 5x5 views.

python -m benchmarks.speed [--basiclfsr CHECKOUT] [--device cuda] [--only testing training ...]
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import signature
from pathlib import Path
from statistics import median

import numpy as np
import scipy.io
import torch

from benchmarks.baselines import (
    BATCH_SIZE,
    NETWORKS,
    PUBLISHED_NETWORKS,
    BasicLFSRBaseline,
    ReferenceBaseline,
)
from benchmarks.common import (
    LFSR_COMMAND,
    Workload,
    measure_peak_memory,
    measure_seconds,
    print_header,
    print_row,
    run_command,
)
from lfsr_plugin import load_network
from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.data.base import make_training_pairs
from lfsr_plugin.data.loader import ResumableBatchSampler, TrainingLoader
from lfsr_plugin.data.paired import LFPairedImageDataset
from lfsr_plugin.evaluation.flops import count_executed_multiply_adds
from lfsr_plugin.inference.export import export_onnx
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor, select_precision
from lfsr_plugin.inference.tiling import make_basiclfsr_tiles
from lfsr_plugin.lightfield.color import convert_dtype, to_luma
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample, upsample
from lfsr_plugin.metrics import score_views
from lfsr_plugin.rendering import render_scene
from lfsr_plugin.training.options import TrainOptions
from lfsr_plugin.training.trainer import Trainer
from lfsr_plugin.utils.allocator import reserve_heap
from lfsr_plugin.utils.device import get_fastest_precision
from lfsr_plugin.weights import get_default_name

SECTIONS = ["testing", "flops", "scoring", "preparing", "training", "memory"]
ALL_NETWORKS = NETWORKS | PUBLISHED_NETWORKS
TINY_NETWORK_OPTIONS = {"num_feat": 8, "num_group": 1, "num_block": 1}
QUICK_BASELINE_SIZE = 32


@dataclass
class SpeedBenchmark:
    """Prints the rows of the speed table, with one `benchmark_<section>` method per section.

    Args:
        directory: Receives temporary scenes and stores.
        checkout: A BasicLFSR checkout, or None for the reference code.
        device: The device of both sides.
        round_count: The number of timings whose median is reported.
        size: The (height, width) of the input scene's views.
        network_names: The keys of `ALL_NETWORKS` to time.
        dry_run: Use tiny networks and few steps, only to check that everything runs.
        quick: Time one training step, and time the baseline's test loop on four tiles, scaled to
            the scene's tile count. The loop runs its tiles one at a time.
    """

    directory: Path
    checkout: Path | None
    device: str
    round_count: int
    size: tuple[int, int] = (128, 128)
    network_names: Sequence[str] = tuple(NETWORKS)
    dry_run: bool = False
    quick: bool = False

    @cached_property
    def baseline(self) -> BasicLFSRBaseline | ReferenceBaseline:
        if self.checkout:
            return BasicLFSRBaseline(self.checkout, self.device, self.directory)
        return ReferenceBaseline(self.device, self._build_network)

    @cached_property
    def rgb_scene(self) -> tuple[np.ndarray, np.ndarray]:
        """The input and the ground truth, as (U, V, H, W, 3) arrays."""
        height, width = self.size
        gt = render_scene(np.random.default_rng(0), size=(4 * height, 4 * width))
        return to_array(downsample(to_tensor(gt), 4)), gt

    @cached_property
    def luma_scene(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The input and the ground truth, as (1, 1, U, V, H, W) tensors."""
        lq, gt = (to_tensor(to_luma(lf))[None] for lf in self.rgb_scene)
        return lq, gt

    @property
    def is_on_gpu(self) -> bool:
        return self.device != "cpu"

    def _build_network(self, name: str) -> LFNetwork:
        build = ALL_NETWORKS[name]
        keys = TINY_NETWORK_OPTIONS.keys() & signature(build).parameters if self.dry_run else ()
        return build(**{key: TINY_NETWORK_OPTIONS[key] for key in keys}).to(self.device)

    def _compare_workloads(
        self,
        baseline_label: str,
        baseline_workload: Workload,
        workloads: dict[str, Workload],
        step_count: int = 1,
        min_round_count: int = 1,
        baseline_factor: float = 1,
    ) -> None:
        """Print each workload's median time per step beside the baseline's. Rounds alternate."""
        all_workloads = {baseline_label: baseline_workload} | workloads
        if self.is_on_gpu:
            for workload in all_workloads.values():
                workload()  # Warm-up: selects kernels and captures CUDA graphs.
        rounds = [
            {label: measure_seconds(run) / step_count for label, run in all_workloads.items()}
            for _ in range(max(min_round_count, self.round_count))
        ]
        medians = {label: median(times[label] for times in rounds) for label in all_workloads}
        medians[baseline_label] *= baseline_factor
        for label in workloads:
            print_row(
                label,
                baseline_label,
                f"{medians[baseline_label]:.3g} s",
                f"{medians[label]:.3g} s",
                f"{medians[baseline_label] / medians[label]:.1f}x",
            )

    def _make_test_workload(
        self, network: LFNetwork, precision: str, tiling: str = "auto"
    ) -> Workload:
        """As for the baseline, converting the ground truth to luma is not timed."""
        lq, gt = (to_array(lf[0]) for lf in self.luma_scene)
        lq = self.rgb_scene[0] if network.channels == 3 else lq
        predictor = Predictor(network, InferenceOptions(tiling=tiling), precision)
        return lambda: score_views(predictor.predict_on_device(lq), gt)

    def benchmark_testing(self) -> None:
        """Time upscaling and scoring one scene, which is what BasicLFSR's test loop does."""
        for name in self.network_names:
            networks = {f"{name}, a scene": self._build_network(name)}
            if name == "LF-InterNet":
                for weights in (get_default_name(), "light_x4"):
                    networks[f"`{weights}`"] = load_network(weights).to(self.device)
            workloads = {
                f"{label}, {precision}": self._make_test_workload(network, precision)
                for label, network in networks.items()
                for precision in dict.fromkeys(["fp32", select_precision(network, "auto")])
            }
            if name == "LF-InterNet":
                workloads[f"{name} on BasicLFSR's tiles, fp32"] = self._make_test_workload(
                    self._build_network(name), "fp32", "basiclfsr"
                )
            lq, gt = self.luma_scene
            if self.quick:
                size = QUICK_BASELINE_SIZE
                lq, gt = lq[..., :size, :size], gt[..., : 4 * size, : 4 * size]
            tile_counts = [len(make_basiclfsr_tiles(size)) for size in (self.size, lq.shape[-2:])]
            self._compare_workloads(
                self.baseline.get_label(name),
                self.baseline.make_test_workload(name, lq, gt),
                workloads,
                baseline_factor=tile_counts[0] / tile_counts[1],
            )

    def benchmark_flops(self) -> None:
        """Compare inference with a matrix product in FLOP/s and, on a CPU, with ONNX Runtime."""
        import onnxruntime

        matrix, lq = torch.rand(4096, 4096, device=self.device), self.luma_scene[0]
        for name, build in (NETWORKS | {"`light_x4`": partial(load_network, "light_x4")}).items():
            network = build().to(self.device)
            matmul_seconds = min(measure_seconds(lambda: matrix @ matrix) for _ in range(3))
            peak_flops = 2 * 4096**3 / matmul_seconds
            predict = partial(Predictor(network, InferenceOptions()), to_array(lq[0]))
            run_count = self.round_count + self.is_on_gpu
            seconds = min(measure_seconds(predict) for _ in range(run_count))
            patch_count = lq[0, 0, 0, 0].numel() / 32**2
            multiply_adds = patch_count * count_executed_multiply_adds(network, (5, 5), (32, 32))
            flops = 2 * multiply_adds / seconds
            print_row(
                f"{name}, executed FLOP/s",
                "a 4096² matrix product",
                f"{peak_flops / 1e9:.0f} G",
                f"{flops / 1e9:.0f} G",
                f"{flops / peak_flops:.0%}",
            )
            if not self.is_on_gpu:
                export_onnx(network, self.directory / "model.onnx")
                session = onnxruntime.InferenceSession(self.directory / "model.onnx")
                onnx_seconds = measure_seconds(partial(session.run, None, {"lq": lq.numpy()}))
                print_row(
                    f"{name}, in ONNX Runtime",
                    "the same in PyTorch",
                    f"{seconds:.3g} s",
                    f"{onnx_seconds:.3g} s",
                    f"{seconds / onnx_seconds:.1f}x",
                )
                del session

    def benchmark_scoring(self) -> None:
        """Time PSNR and SSIM on one scene."""
        lq, gt = self.luma_scene
        sr = upsample(lq, 4)
        self._compare_workloads(
            self.baseline.get_label("scikit-image loop"),
            self.baseline.make_scoring_workload(sr, gt),
            {f"Scoring a 5x5x{gt.shape[-2]}x{gt.shape[-1]} scene": partial(score_views, sr, gt)},
            min_round_count=5,
        )

    def _write_mat_scenes(self, name: str, size: int, splits: Sequence[str]) -> Path:
        """Write one 9x9 scene per entry of `splits`: 8-bit data as float64, like the benchmark."""
        for index, split in enumerate(splits):
            rng = np.random.default_rng(index)
            lf = render_scene(rng, (9, 9), (size, size), camera_artifact_probability=0)
            path = self.directory / name / "EPFL" / split / f"{index}.mat"
            path.parent.mkdir(parents=True, exist_ok=True)
            scipy.io.savemat(path, {"LF": convert_dtype(lf, np.uint8) / 255})
        return self.directory / name

    def benchmark_preparing(self) -> None:
        """Compare `lfsr prepare` with BasicLFSR's generators in time and disk space."""
        baseline, baseline_label = self.baseline, "BasicLFSR's generators"
        if not isinstance(baseline, BasicLFSRBaseline):
            return
        source = self._write_mat_scenes("scenes", 512, ["training"] * 3 + ["test"])

        def run_generators() -> None:
            for scale in (2, 4):
                for split in ("training", "test"):
                    baseline.generate_data(source, scale, split)

        command = [*LFSR_COMMAND, "prepare", source, "--out", self.directory / "stores"]
        self._compare_workloads(
            baseline_label,
            run_generators,
            {"Preparing four 9x9x512x512 scenes for x2 and x4": partial(run_command, command)},
        )
        sizes = [
            sum(path.stat().st_size for path in self.directory.glob(pattern))
            for pattern in ("data_for_*/**/*.h5", "stores/*/*")
        ]
        print_row(
            "Their size on disk",
            baseline_label,
            *(f"{size / 1e6:.0f} MB" for size in sizes),
            f"{sizes[0] / sizes[1]:.1f}x",
        )

    def _prepare_training_data(self) -> None:
        if not (self.directory / "train.lmdb").exists():
            source = self._write_mat_scenes("patches", 128 if self.dry_run else 256, ["training"])
            run_command([*LFSR_COMMAND, "prepare", source, "--out", self.directory])
            if isinstance(self.baseline, BasicLFSRBaseline):
                self.baseline.generate_data(source, 4, "training")

    def _make_train_workload(self, name: str, step_count: int, **overrides: object) -> Workload:
        dataset = LFPairedImageDataset(
            {
                "dataroot_gt": str(self.directory / "train.lmdb"),
                "phase": "train",
                "scale": 4,
                "num_worker_per_gpu": 0 if self.dry_run else 2,
            }
        )
        options = TrainOptions(
            total_iter=step_count,
            optim_g={"type": "Adam", "lr": 2e-4},
            pixel_opt={"type": "L1Loss"},
            **overrides,
        )
        trainer = Trainer(self._build_network(name), options, dataset.options)

        def run_training() -> None:
            sampler = ResumableBatchSampler(len(dataset), 0, BATCH_SIZE, step_count)
            with reserve_heap():
                for batch in TrainingLoader(dataset, sampler, pin_memory=self.is_on_gpu):
                    trainer.step(*make_training_pairs(batch, dataset.options, trainer.device))

        return run_training

    def benchmark_training(self) -> None:
        """Time a training step, including data loading."""
        self._prepare_training_data()
        step_count = 1 if self.dry_run or self.quick else 40 if self.is_on_gpu else 6
        torch.backends.cudnn.benchmark = True  # The launchers of both toolboxes set it.
        precisions = dict.fromkeys(["fp32", get_fastest_precision(torch.device(self.device))])
        for name in self.network_names:
            workloads = {
                f"{name}, a training step at batch 4, {precision}": self._make_train_workload(
                    name, step_count, precision=precision
                )
                for precision in precisions
            }
            baseline_workload = self.baseline.make_train_workload(name, step_count)
            self._compare_workloads(
                self.baseline.get_label(name), baseline_workload, workloads, step_count
            )

    def _measure_step_memory(self, name: str, overrides: dict[str, bool] | None) -> int:
        """Return the peak bytes of one training step; of the baseline's if `overrides` is None."""
        if overrides is None:
            workload = self.baseline.make_train_workload(name, 1)
        else:
            workload = self._make_train_workload(name, 1, **overrides)
        peak_bytes = measure_peak_memory(workload)
        return torch.cuda.max_memory_allocated() if self.is_on_gpu else peak_bytes

    def benchmark_memory(self) -> None:
        """Measure the peak memory of a training step, each time in a new process."""
        self._prepare_training_data()
        # A new instance has no cached baseline, which could not be pickled.
        measure = SpeedBenchmark(self.directory, self.checkout, self.device, 1)._measure_step_memory
        for name in NETWORKS:
            peaks = []
            for overrides in (None, {}, {"checkpointing": True}):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                    peaks.append(executor.submit(measure, name, overrides).result())
            labels = f"{name}, peak memory of a step", "The same with checkpointing"
            for label, peak in zip(labels, peaks[1:], strict=True):
                print_row(
                    label,
                    self.baseline.get_label(name),
                    f"{peaks[0] / 1e9:.2f} GB",
                    f"{peak / 1e9:.2f} GB",
                    f"{peak / peaks[0]:.0%}",
                )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--basiclfsr", type=Path, metavar="CHECKOUT", help="default: the reference code"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--size", type=int, nargs=2, default=(128, 128), help="input view size")
    parser.add_argument("--networks", nargs="+", choices=ALL_NETWORKS, default=list(ALL_NETWORKS))
    parser.add_argument(
        "--quick", action="store_true", help="one training step; four tiles of the baseline, scaled"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="tiny networks; times are meaningless"
    )
    args = parser.parse_args(argv)
    print_header("Workload", "Baseline", "Baseline's result", "Our result", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        benchmark = SpeedBenchmark(
            Path(directory),
            args.basiclfsr,
            args.device,
            args.rounds,
            args.size,
            args.networks,
            args.dry_run,
            args.quick,
        )
        for section in args.only:
            getattr(benchmark, f"benchmark_{section}")()


if __name__ == "__main__":
    main()
