"""Score the default weights on captures that mislead a network.

    python -m benchmarks.hard_cases SCENES... [--crop 128]

Prints the gain over bicubic in RGB PSNR, as the mean and the minimum over the scenes. The inputs
are 8-bit and downsampled by area.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from benchmarks.captures import degrade_light_field, load_ground_truths, to_uint8
from benchmarks.common import print_header, print_row
from lfsr_plugin import load_network, upscale
from lfsr_plugin.inference.api import WeightsLike
from lfsr_plugin.weights import get_default_name

Case = tuple[np.ndarray, slice]
"""A uint8 (U, V, H, W, C) ground truth, and the pixel columns that are scored."""


def defocus_right_half(gt: np.ndarray, scale: int) -> Case:
    middle, result = gt.shape[3] // 2, gt.copy()
    for view in np.ndindex(gt.shape[:2]):
        result[view][:, middle:] = cv2.GaussianBlur(gt[view], (0, 0), 3)[:, middle:]
    return result, slice(middle + 16, None)


def apply_color_gains(gt: np.ndarray, scale: int) -> Case:
    gains = np.random.default_rng(0).uniform(0.9, 1.1, (*gt.shape[:2], 1, 1, 3))
    return to_uint8(0.9 * gains * gt), slice(None)


def add_near_occluder(gt: np.ndarray, scale: int) -> Case:
    """Add a textured square that moves by about 10 input pixels per view."""
    size, result = gt.shape[2], gt.copy()
    mask = np.zeros((size, size, 1), np.uint8)
    mask[size // 3 : -size // 3, size // 3 : -size // 3] = 255
    layer = np.dstack([gt[0, 0, ::-1, ::-1, ::-1], mask])
    for u, v in np.ndindex(gt.shape[:2]):
        dy, dx = (10 * scale + 1) * (np.array([u, v]) - np.array(gt.shape[:2]) // 2)
        moved = cv2.warpAffine(layer, np.float32([[1, 0, dx], [0, 1, dy]]), (size, size))
        np.copyto(result[u, v], moved[..., :3], where=moved[..., 3:] > 0)
    return result, slice(None)


CASES = {
    "The defocused half of a frame": defocus_right_half,
    "Color gains within 10% per view": apply_color_gains,
    "An occluder at 10 input pixels per view": add_near_occluder,
}


def measure_gain(case: Case, weights: WeightsLike, scale: int) -> float:
    gt, columns = case
    lq = degrade_light_field(gt, "Area", scale)
    bicubic_error, error = (
        np.square(255 * upscale(lq, method, scale) - gt)[:, :, :, columns].mean((2, 3, 4))
        for method in ("bicubic", weights)
    )
    return float(np.mean(10 * np.log10(bicubic_error / error)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--crop", type=int, default=128, help="size of the center crop, in pixels")
    args = parser.parse_args()
    scenes = load_ground_truths(args.scenes, args.crop).values()
    networks = {scale: load_network(get_default_name(scale)) for scale in (4, 2)}
    print_header("Input", "x4 mean", "x4 minimum", "x2 mean", "x2 minimum")
    for name, make_case in CASES.items():
        cells = []
        for scale, network in networks.items():
            gains = [measure_gain(make_case(gt, scale), network, scale) for gt in scenes]
            cells += [f"{np.mean(gains):.2f}", f"{min(gains):.2f}"]
        print_row(name, *cells)


if __name__ == "__main__":
    main()
