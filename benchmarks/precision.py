"""Measure how much luma PSNR the bundled weights lose in bf16.

python -m benchmarks.precision SCENES...
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.captures import load_ground_truths
from benchmarks.common import print_header, print_row
from lfsr_plugin import load_network
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample
from lfsr_plugin.metrics import calculate_lf_psnr
from lfsr_plugin.weights import CATALOG


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--crop", type=int, default=128, help="size of the center crop, in pixels")
    args = parser.parse_args()
    scenes = load_ground_truths(args.scenes, args.crop).values()
    print_header("Weights", "Mean luma PSNR in fp32", "Mean loss in bf16", "Maximum loss")
    for entry in (entry for entry in CATALOG.values() if entry.recipe):
        network = load_network(entry.name)
        predictors = [Predictor(network, InferenceOptions(), name) for name in ("fp32", "bf16")]
        psnrs = []
        for gt in scenes:
            lq = to_array(downsample(to_tensor(gt), network.upscale))
            psnrs.append([calculate_lf_psnr(predictor(lq), gt) for predictor in predictors])
        fp32_psnrs, bf16_psnrs = np.transpose(psnrs)
        losses = fp32_psnrs - bf16_psnrs
        print_row(
            entry.name, f"{fp32_psnrs.mean():.2f}", f"{losses.mean():.3f}", f"{losses.max():.3f}"
        )


if __name__ == "__main__":
    main()
