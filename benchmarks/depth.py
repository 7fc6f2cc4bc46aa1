"""Measure the accuracy, time and memory of `lfsr_plugin.disparity`, or draw the README's figure.

python -m benchmarks.depth [SCENE ...] [--seed N] [--table TABLE] [--picture docs/depth.png]

Each SCENE is a directory of views with ground-truth disparity, as in the 4D Light Field Benchmark.
The estimator's constants were tuned on the rendered scenes of seed 0.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import measure_peak_memory, print_header, print_row
from lfsr_plugin import disparity, read
from lfsr_plugin.formats.disparity_maps import colorize_disparity, read_gt_disparity
from lfsr_plugin.formats.images import encode_image
from lfsr_plugin.geometry.api import DisparityEstimator
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.rendering import make_scene_rng, render_with_disparity

SCENE_COUNT = 12
SCENE_SETS = [
    ((9, 9), False, 3),
    ((5, 5), False, 3),
    ((5, 5), True, 3),
    ((2, 2), False, 12),
    ((1, 2), False, 12),
]
"""The grid, whether there are camera artifacts, and the disparity limit of each set of scenes."""

Scene = tuple[np.ndarray, np.ndarray]
"""A (U, V, H, W, C) light field and its (H, W) ground-truth disparity."""


def _render_scene(
    index: int,
    grid: Grid,
    size: int,
    has_artifacts: bool = False,
    max_disparity: int = 3,
    seed: int = 0,
) -> Scene:
    lf, gt_disparity = render_with_disparity(
        make_scene_rng(seed, "test", index),
        grid,
        (size, size),
        max_disparity=max_disparity,
        camera_artifact_probability=float(has_artifacts),
    )
    return convert_dtype(lf, np.uint8), gt_disparity


def _print_accuracy_row(label: str, scenes: list[Scene]) -> None:
    start_time = time.perf_counter()
    errors = [np.abs(disparity(lf) - gt_disparity) for lf, gt_disparity in scenes]
    seconds = (time.perf_counter() - start_time) / len(scenes)
    bad_pixels = [np.mean([(error > limit).mean() for error in errors]) for limit in (0.07, 0.3)]
    median_error = np.mean([np.median(error) for error in errors])
    print_row(label, *map("{:.1%}".format, bad_pixels), f"{median_error:.3f}", f"{seconds:.1f} s")


def _print_accuracy_table(directories: list[Path], seed: int) -> None:
    print_header("Scenes", "Error over 0.07", "Error over 0.3", "Median error", "Time")
    for directory in directories:
        lf = read(directory)
        _print_accuracy_row(directory.name, [(lf, read_gt_disparity(directory, lf))])
    for grid, has_artifacts, max_disparity in SCENE_SETS:
        suffix = ", with camera artifacts" if has_artifacts else ""
        scenes = [
            _render_scene(index, grid, 192, has_artifacts, max_disparity, seed)
            for index in range(SCENE_COUNT)
        ]
        _print_accuracy_row(f"{SCENE_COUNT} rendered, {grid[0]}x{grid[1]}{suffix}", scenes)


def _print_scaling_table() -> None:
    print_header("5x5 views of", "Time", "Memory")
    lf, _ = _render_scene(0, grid=(5, 5), size=256)
    for repeat_count in (1, 2, 4):
        workload = partial(disparity, np.tile(lf, (1, 1, repeat_count, repeat_count, 1)))
        start_time = time.perf_counter()
        peak_bytes = measure_peak_memory(workload)
        seconds, size = time.perf_counter() - start_time, 256 * repeat_count
        print_row(f"{size}x{size}", f"{seconds:.1f} s", f"{peak_bytes / 1e9:.2f} GB")


def _write_figure(path: Path) -> None:
    """Write a scene focused on its background and on its foreground, and its disparity."""
    lf, _ = _render_scene(0, grid=(9, 9), size=300, max_disparity=24)
    estimator = DisparityEstimator(lf)
    disparity_map = estimator.estimate_disparity()
    near_sign = estimator.estimate_near_sign(disparity_map)
    focus_disparities = np.percentile(disparity_map, [10, 90])[:: near_sign or 1]
    panels = [convert_dtype(estimator.refocus(focus), np.uint8) for focus in focus_disparities]
    panels = [np.pad(panel, [(0, 0), (0, 6), (0, 0)], constant_values=255) for panel in panels]
    figure = np.hstack([*panels, colorize_disparity(disparity_map, near_sign)])
    path.write_bytes(encode_image(figure, path.suffix))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=1, help="of the rendered scenes (default: 1)")
    parser.add_argument("--table", choices=["accuracy", "scaling"], help="print only this table")
    parser.add_argument("--picture", type=Path, help="write the figure here instead of measuring")
    args = parser.parse_args()
    if args.picture:
        _write_figure(args.picture)
        return
    if args.table != "scaling":
        _print_accuracy_table(args.scenes, args.seed)
    if args.table != "accuracy":
        _print_scaling_table()


if __name__ == "__main__":
    main()
