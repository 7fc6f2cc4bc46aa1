"""Time DistgASR on a scene against its authors' model on their tiles, on the CPU.

    python -m benchmarks.distgasr CHECKOUT [--size 376 540]

The authors' test loop runs 128x128 tiles at a stride of 64, one at a time. Two tiles are timed,
and the result is scaled to the scene's tile count.
"""

import argparse
import math
import runpy
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import measure_seconds, print_header, print_row
from lfsr_plugin import load_network
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor

TILE_SIZE, TILE_STRIDE = 128, 64


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of YingqianWang/DistgASR")
    parser.add_argument("--size", type=int, nargs=2, default=(376, 540), help="view size")
    args = parser.parse_args(argv)
    model = runpy.run_path(str(args.checkout / "model.py"))["Net"](2, 7)
    mosaic = torch.rand(1, 1, 2 * TILE_SIZE, 2 * TILE_SIZE)
    with torch.no_grad():
        tile_seconds = min(measure_seconds(lambda: model(mosaic)) for _ in range(2))
    baseline_seconds = tile_seconds * math.prod(math.ceil(n / TILE_STRIDE) for n in args.size)
    network = load_network(args.checkout / "log/DistgASR_HCI_2x2-7x7.pth.tar")
    lf = np.random.default_rng(0).random((2, 2, *args.size, 1), np.float32)
    predictor = Predictor(network, InferenceOptions(mend_parallax=False))
    seconds = measure_seconds(lambda: predictor(lf))
    print_header("Workload", "The authors' code", "Ours", "Speedup")
    print_row(
        "DistgASR, {}x{} views".format(*args.size),
        f"{baseline_seconds:.3g} s",
        f"{seconds:.3g} s",
        f"{baseline_seconds / seconds:.1f}x",
    )


if __name__ == "__main__":
    main()
