"""Measure how time and memory scale: data loading, large light fields and complete commands.

python -m benchmarks.scaling [--only feeding grids streaming commands] [--scenes 1440]
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import LFSR_COMMAND, measure_seconds, print_header, print_row, run_command
from lfsr_plugin import load_network, upscale, write
from lfsr_plugin.data.loader import ResumableBatchSampler, TrainingLoader
from lfsr_plugin.data.paired import LFPairedImageDataset
from lfsr_plugin.data.prepare import StoreEntry, write_stores
from lfsr_plugin.inference.predictor import iter_sr_columns, select_precision, use_eval_mode
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.rendering import render_scene
from lfsr_plugin.weights import get_default_name

# Runs a command and prints its peak RSS in KiB. A child inherits its parent's peak, so the parent
# must be this small script, not the benchmark.
_PEAK_RSS_SCRIPT = (
    "from resource import *; import subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(getrusage(RUSAGE_CHILDREN).ru_maxrss)"
)


def _render_scene(grid_size: int, height: int, width: int) -> np.ndarray:
    rng, grid = np.random.default_rng(0), (grid_size, grid_size)
    lf = render_scene(rng, grid, (height, width), camera_artifact_probability=0)
    return convert_dtype(lf, np.uint8)


def _time_command(directory: Path, argv: list[object]) -> float:
    return measure_seconds(partial(run_command, [*LFSR_COMMAND, *argv], directory))


def benchmark_loading(directory: Path, max_scene_count: int) -> None:
    """Print one loader worker's throughput and RSS on a small and a large store."""
    print_header(
        "Store", "5x5x128x128 patches per second, one worker", "Worker RSS, early", "At the end"
    )
    lf = _render_scene(5, 384, 384)
    batch_size, first_step, last_step = 4, 50, 550
    for scene_count in (max_scene_count // 10, max_scene_count):
        entries = [StoreEntry("train", "set", str(i), lambda: lf) for i in range(scene_count)]
        (store,) = write_stores(entries, directory)
        dataset = LFPairedImageDataset(
            {"dataroot_gt": str(store), "phase": "train", "scale": 4, "num_worker_per_gpu": 1}
        )
        sampler = ResumableBatchSampler(scene_count, 0, batch_size, last_step + 1)
        timestamps, worker_rss = [], []
        for step, _ in enumerate(TrainingLoader(dataset, sampler, pin_memory=False)):
            if step in (first_step, last_step):
                timestamps.append(time.perf_counter())
                worker_rss.append(psutil.Process().children()[-1].memory_info().rss)
        throughput = batch_size * (last_step - first_step) / (timestamps[1] - timestamps[0])
        print_row(
            f"{scene_count} scenes, {scene_count * lf.nbytes / 1e9:.1f} GB",
            f"{throughput:.0f}",
            *(f"{rss / 1e6:.0f} MB" for rss in worker_rss),
        )


def benchmark_grids() -> None:
    """Print the time per view as the grid grows."""
    print_header("Default weights on 108x156 views", "Seconds", "Per view, relative to 5x5")
    network, seconds_per_view = load_network(get_default_name()), []
    for grid_size in (5, 7, 9):
        workload = partial(upscale, _render_scene(grid_size, 108, 156), network)
        seconds = min(measure_seconds(workload) for _ in range(3))
        seconds_per_view.append(seconds / grid_size**2)
        ratio = seconds_per_view[-1] / seconds_per_view[0]
        print_row(f"{grid_size}x{grid_size}", f"{seconds:.2f}", f"{ratio:.2f}")


def _estimate_network_seconds(lf: np.ndarray) -> float:
    """Extrapolate the network's time on `lf` from a warm run on a crop that needs no tiling."""
    network, crop = load_network(get_default_name()), to_tensor(lf[:5, :5, :200, :300])[None]
    precision = select_precision(network, "auto")
    with use_eval_mode(network):
        seconds = min(
            measure_seconds(lambda: deque(iter_sr_columns(network, crop, precision, False), 0))
            for _ in range(3)
        )
    return seconds * lf.size / crop.numel()


def benchmark_streaming(directory: Path) -> None:
    """Print the time and peak memory of `lfsr upscale` as the grid grows."""
    print_header(
        "`lfsr upscale`, 434x625 views to PNG",
        "Seconds",
        "Network alone",
        "Ratio",
        "Peak memory above the input",
    )
    for grid_size in (5, 9, 14):
        lf = _render_scene(grid_size, 434, 625)
        write(directory / "capture", lf, overwrite=True)
        command = [*LFSR_COMMAND, "upscale", "capture", f"out{grid_size}"]
        start_time = time.perf_counter()
        stdout = run_command([sys.executable, "-c", _PEAK_RSS_SCRIPT, *command], directory)
        seconds = time.perf_counter() - start_time
        peak_bytes = 1024 * int(stdout.split()[-1]) - lf.nbytes
        network_seconds = _estimate_network_seconds(lf)
        print_row(
            f"{grid_size}x{grid_size}",
            f"{seconds:.1f}",
            f"{network_seconds:.1f}",
            f"{seconds / network_seconds:.2f}",
            f"{peak_bytes / 1e9:.2f} GB",
        )


def benchmark_commands(directory: Path) -> None:
    """Print the wall-clock time of each command, including start-up."""
    names = ("upscale", "test", "compare", "inspect", "convert", "depth", "refocus")
    print_header("Default weights, seconds", "Python API", *(f"`lfsr {name}`" for name in names))
    for grid_size, height, width, scale in ((5, 37, 53, 4), (7, 108, 156, 4), (5, 250, 375, 2)):
        gt = _render_scene(grid_size, height * scale, width * scale)
        lq, weights = np.ascontiguousarray(gt[:, :, ::scale, ::scale]), get_default_name(scale)
        write(directory / "lq", lq, overwrite=True)
        write(directory / "gt", gt, overwrite=True)
        overrides = [
            f"path:pretrain_network_g={weights}",
            "network_g=~",
            "datasets:test:dataroot_gt=gt",
            f"datasets:test:ang_res={grid_size}",
        ]
        compare_flags = ["--data", "gt", "--scale", scale, "--views", grid_size, "--out", "report"]
        commands = [
            ["upscale", "lq", "out", "--scale", scale, "--overwrite"],
            ["test", "-opt", f"test_bicubic_x{scale}", "--force_yml", *overrides],
            ["compare", "bicubic", weights, *compare_flags, "--overwrite"],
            ["inspect", "lq"],
            ["convert", "lq", "lq.npy", "--overwrite"],
            ["depth", "lq", "depth.png", "--overwrite"],
            ["refocus", "lq", "focused.png", "--at", 20, 20, "--overwrite"],
        ]
        times = [measure_seconds(partial(upscale, lq, weights))]
        times += [_time_command(directory, argv) for argv in commands]
        label = f"{grid_size}x{grid_size} views of {height}x{width}, x{scale}"
        print_row(label, *(f"{seconds:.1f}" for seconds in times))
    run_command([*LFSR_COMMAND, "prepare", "--synthetic", 2], directory)
    for label, argv in (
        ("--help", ["--help"]),
        ("weights", ["weights"]),
        ("export", ["export", get_default_name(), "model.onnx"]),
        ("train, one step", ["train", "-opt", "train_demo", "--force_yml", "train:total_iter=1"]),
    ):
        print(f"lfsr {label}: {_time_command(directory, argv):.2f} s")


def main() -> None:
    sections = {
        "feeding": lambda directory: benchmark_loading(directory, args.scenes),
        "grids": lambda directory: benchmark_grids(),
        "streaming": benchmark_streaming,
        "commands": benchmark_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--scenes", type=int, default=1440, help="scene count of the larger store")
    args = parser.parse_args()
    for name in args.only:
        with tempfile.TemporaryDirectory() as directory:
            sections[name](Path(directory))


if __name__ == "__main__":
    main()
