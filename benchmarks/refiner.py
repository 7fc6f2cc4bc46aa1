"""Compare an x4 refiner with its backbone, its single candidates and simpler fusions.

python -m benchmarks.refiner WEIGHTS SCENES...
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.captures import load_ground_truths
from benchmarks.common import print_header, print_row
from lfsr_plugin import load_network
from lfsr_plugin.archs import ShearAttention
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.lightfield.color_tensor import to_luma
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample
from lfsr_plugin.lightfield.shear import get_valid_mask
from lfsr_plugin.metrics import calculate_lf_psnr
from lfsr_plugin.rendering import render_scene

SCALE = 4


@torch.no_grad()
def _run_methods(refiner: ShearAttention, lq: Tensor) -> dict[str, Tensor]:
    """Return each method's output by label, starting with the backbone's."""
    backbone_sr = refiner.backbone(lq)

    def compute_candidate(disparity: float, flip: int = 0) -> Tensor:
        """Pixels sheared in from outside the view take the backbone's value."""
        sr = refiner.compute_candidate(lq, disparity, flip)
        return sr.where(get_valid_mask(backbone_sr, -SCALE * disparity), backbone_sr)

    sheared = {f"Sheared by {d:+g}": compute_candidate(d) for d in (-1, 1, -0.5, 0.5)}
    flipped = [compute_candidate(0, flip) for flip in (1, 2)]
    return {
        "Backbone": backbone_sr,
        **sheared,
        "Mean of the paper's five candidates": sum(sheared.values(), backbone_sr) / 5,
        "Mean of three unsheared flips": sum(flipped, backbone_sr) / 3,
        "Refiner": refiner(lq),
    }


def _score_methods(refiner: ShearAttention, gt: np.ndarray) -> dict[str, float]:
    lq = downsample(to_tensor(gt), SCALE)
    outputs = _run_methods(refiner, to_luma(lq[None]))
    arrays = {label: to_array(sr[0]) for label, sr in outputs.items()}
    for label, network in (("Backbone", refiner.backbone), ("Refiner", refiner)):
        predictor = Predictor(network, InferenceOptions())
        arrays[f"{label}, disparities centered"] = predictor(to_array(lq))
    return {label: calculate_lf_psnr(sr, gt) for label, sr in arrays.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="a ShearAttention checkpoint")
    parser.add_argument("scenes", type=Path, nargs="*")
    parser.add_argument("--crop", type=int, default=192, help="size of the center crop, in pixels")
    args = parser.parse_args()
    scene_sets = {name: [gt] for name, gt in load_ground_truths(args.scenes, args.crop).items()}
    for low, high in ((0, 3), (5, 8), (8, 12)):
        options = {"size": (args.crop, args.crop), "min_disparity": low, "max_disparity": high}
        scene_sets[f"Rendered, {low} to {high}"] = [
            render_scene(np.random.default_rng([high, index]), **options) for index in range(4)
        ]
    refiner = load_network(args.weights)
    columns = [[_score_methods(refiner, gt) for gt in scenes] for scenes in scene_sets.values()]
    print_header("x4 luma PSNR, then the gain over it", *scene_sets)

    def average_scenes(label: str) -> np.ndarray:
        return np.array([np.mean([psnrs[label] for psnrs in column]) for column in columns])

    baseline, *labels = columns[0][0]
    print_row(baseline, *(f"{psnr:.2f}" for psnr in average_scenes(baseline)))
    for label in labels:
        gains = average_scenes(label) - average_scenes(baseline)
        print_row(label, *(f"{gain:+.2f}" for gain in gains))


if __name__ == "__main__":
    main()
