"""Compare view synthesis with linear blending and a plain plane sweep, on whole scenes.

python -m benchmarks.synthesis SCENE [SCENE ...] [--weights DistgASR.pth] [--sample 8]
python -m benchmarks.synthesis --speed SCENE

Scores are luma PSNR of the synthesized views without a 22-pixel border, averaged over views.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.common import measure_peak_memory, print_header, print_row
from lfsr_plugin import read, synthesize_views
from lfsr_plugin.geometry.cameras import Camera, get_overlap, pad_view, shift_view
from lfsr_plugin.geometry.synthesis import ViewSynthesizer, blend_views
from lfsr_plugin.geometry.view_grid import Position, compute_bilinear_weights, list_positions
from lfsr_plugin.lightfield.color import to_luma
from lfsr_plugin.lightfield.grid import View, get_central_window

BORDER = 22
PLANE_COUNT = 49
# The best of five settings on crops of the training scenes.
SWEEP_BOX_SIZE, SWEEP_TEMPERATURE = 5, 0.002


def sweep_planes(luma: np.ndarray, position: Position, low: float, high: float) -> np.ndarray:
    """Return the (H, W, 1) view at `position` of `luma` by a sweep without occlusion handling.

    The cost of a plane is the weighted deviation of the warped surrounding views.
    """
    weights = compute_bilinear_weights(position)
    views = {view: pad_view(torch.tensor(luma[view]).movedim(2, 0)) for view in weights}
    factors, means, costs = torch.tensor(list(weights.values())), [], []
    for disparity in np.linspace(low, high, PLANE_COUNT).tolist():
        warped = torch.tensor(np.array([luma[view][..., 0] for view in weights]))
        for image, (u, v) in zip(warped, weights, strict=True):
            shift = Camera((u, v), (u - position[0], v - position[1])).get_shift(disparity)
            if box := get_overlap(image.shape, shift):
                image[box] = shift_view(views[u, v], shift, box)[0]
        means.append(torch.tensordot(factors, warped, 1))
        costs.append(torch.tensordot(factors, (warped - means[-1]).abs(), 1))
    cost = torch.stack(costs)
    for kernel_size in ((SWEEP_BOX_SIZE, 1), (1, SWEEP_BOX_SIZE)):
        cost = F.avg_pool2d(cost, kernel_size, 1, [size // 2 for size in kernel_size], False, False)
    return ((cost / -SWEEP_TEMPERATURE).softmax(0) * torch.stack(means)).sum(0)[..., None].numpy()


def _compute_psnr(gt: np.ndarray, views: list[View], render: Callable[[View], np.ndarray]) -> str:
    errors = (to_luma(render(view)) - to_luma(gt[view]) for view in views)
    mses = [np.mean(error[BORDER:-BORDER, BORDER:-BORDER] ** 2) for error in errors]
    return f"{np.mean(-10 * np.log10(mses)):.2f}"


def _print_task_row(
    name: str, gt: np.ndarray, stride: int, weights: str | None, sample_count: int | None
) -> None:
    lq, grid = gt[::stride, ::stride], (gt.shape[0], gt.shape[1])
    positions = list_positions(lq.shape, grid)
    views = [(u, v) for u, v in positions if u % stride or v % stride]
    if sample_count:
        indices = np.random.default_rng(0).permutation(len(views))[:sample_count]
        views = [views[index] for index in sorted(indices)]
    synthesizer, luma = ViewSynthesizer(lq), to_luma(lq)
    # The sweep gets the range of the scene, and needs the same sign of parallax along both axes.
    low, high = synthesizer.alignment.rig.disparity_range or (0, 0)
    margin, blended = 0.25 * (high - low) + 0.5, blend_views(luma, grid)
    methods: list[Callable[[View], np.ndarray]] = [
        lambda view: blended[view],
        lambda view: sweep_planes(luma, positions[view], low - margin, high + margin),
        lambda view: next(synthesizer.iter_views([positions[view]])),
    ]
    scores = [_compute_psnr(gt, views, method) for method in methods]
    network_score = "-"
    if weights and (len(lq), len(gt)) == (2, 7):
        network_score = _compute_psnr(gt, views, synthesize_views(luma, grid, weights).__getitem__)
    task = f"{len(lq)}x{len(lq)} to {len(gt)}x{len(gt)}"
    print_row(name, task, str(len(views)), *scores, network_score)


def _print_speed_table(lf: np.ndarray) -> None:
    print_header("5x5 to 9x9 views of", "Time", "Memory")
    lq = lf[::2, ::2] if min(lf.shape[:2]) == 9 else lf[get_central_window(lf.shape, (5, 5))]
    for divisor in (2, 1):
        crop = lq[:, :, : lq.shape[2] // divisor, : lq.shape[3] // divisor].copy()
        start_time = time.perf_counter()
        peak_bytes = measure_peak_memory(partial(synthesize_views, crop, 9))
        seconds, size = time.perf_counter() - start_time, f"{crop.shape[3]}x{crop.shape[2]}"
        print_row(size, f"{seconds:.1f} s", f"{peak_bytes / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--weights", help="a checkpoint of a 2x2 to 7x7 network")
    parser.add_argument("--sample", type=int, help="score only this many random views per task")
    parser.add_argument("--speed", action="store_true", help="measure time and memory instead")
    args = parser.parse_args()
    if args.speed:
        _print_speed_table(read(args.scenes[0]))
        return
    print_header("Scene", "Task", "Views", "Linear", "Plane sweep", "Weight-free", "Network")
    for path in args.scenes:
        lf = read(path)
        size = min(9, *lf.shape[:2])
        for gt_size, stride in ((size - 1 + size % 2, 2), (min(size, 7), min(size, 7) - 1)):
            gt = lf[get_central_window(lf.shape, (gt_size, gt_size))]
            _print_task_row(path.name, gt, stride, args.weights, args.sample)


if __name__ == "__main__":
    main()
