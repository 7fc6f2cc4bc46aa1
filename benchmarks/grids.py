"""Compare one pass over a large grid with windows of views, for the capture and light weights.

    python -m benchmarks.grids SCENES... [--crop 192]

Prints the luma PSNR in dB on the central 7x7 and 9x9 views, averaged over the scenes.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from lfsr_plugin import load_network, read, upscale
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample
from lfsr_plugin.metrics import calculate_lf_psnr

# The `largest_side` of a network that selects each way to cover the grid.
MAX_GRID_SIZES = {"One pass": 9, "Disjoint windows": 5, "Overlapping 5x5 windows": 0}


def crop_center(lf: np.ndarray, grid_size: int, size: int) -> np.ndarray:
    lengths = zip(lf.shape, (grid_size, grid_size, size, size), strict=False)
    return lf[*(slice((length - kept) // 2, (length + kept) // 2) for length, kept in lengths)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path, help="light fields of at least 9x9 views")
    parser.add_argument("--crop", type=int, default=192, help="size of the central crop at x4")
    args = parser.parse_args()
    scenes = [read(path) for path in args.scenes]
    print(f"| Weights | Grid | {' | '.join(MAX_GRID_SIZES)} |\n" + "|---" * 5 + "|")
    for scale, family, grid_size in product((4, 2), ("light", "capture"), (7, 9)):
        network, cells = load_network(f"{family}_x{scale}"), []
        crops = [crop_center(scene, grid_size, args.crop // 4 * scale) for scene in scenes]
        pairs = [(to_array(downsample(to_tensor(gt), scale)), gt) for gt in crops]
        for max_grid_size in MAX_GRID_SIZES.values():
            network.largest_side = max_grid_size
            psnr = np.mean([calculate_lf_psnr(upscale(lq, network), gt) for lq, gt in pairs])
            cells.append(f"{psnr:.2f}")
        grid = f"{grid_size}x{grid_size}"
        print(f"| `{family}_x{scale}` | {grid} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
