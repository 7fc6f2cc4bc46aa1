"""Measure the cost of rig defects with and without alignment, and of half precision.

    python -m benchmarks.geometry SCENES... [--weights NAME]

Values are changes of RGB PSNR in dB at x4, relative to the unperturbed scene without alignment.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.captures import degrade_light_field, load_ground_truths
from benchmarks.common import print_header, print_row
from lfsr_plugin import upscale
from lfsr_plugin.geometry.alignment import estimate_alignment
from lfsr_plugin.lightfield.color import convert_dtype, to_float
from lfsr_plugin.metrics import compute_psnr
from lfsr_plugin.weights import get_default_name

SCALE = 4
DISPARITY_OFFSET = 3  # Input pixels per view.
BORDER_WIDTH = 16  # Input pixels.

Perturbation = Callable[[np.ndarray, int], np.ndarray]
"""Takes a light field, and its resolution as a multiple of the input's."""


def _roll_views(lf: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    views = [np.roll(lf[view], shifts[view], (0, 1)) for view in np.ndindex(lf.shape[:2])]
    return np.reshape(views, lf.shape)


def _add_disparity_offset(lf: np.ndarray, scale: int) -> np.ndarray:
    view_offsets = np.moveaxis(np.indices((5, 5)), 0, 2) - 2
    return _roll_views(lf, scale * DISPARITY_OFFSET * view_offsets)


def _displace_one_view(lf: np.ndarray, scale: int) -> np.ndarray:
    shifts = np.zeros((5, 5, 2), int)
    shifts[1, 3] = 2, -3
    return _roll_views(lf, scale * shifts)


def _to_snake_order(lf: np.ndarray, scale: int) -> np.ndarray:
    return np.stack([views[::-1] if u % 2 else views for u, views in enumerate(lf)])


def _apply_color_gains(lf: np.ndarray, scale: int) -> np.ndarray:
    gains = np.random.default_rng(0).uniform(0.8, 1, (5, 5, 1, 1, 3)).astype(np.float32)
    return convert_dtype(to_float(lf) * gains, lf.dtype)


PERTURBATIONS: dict[str, Perturbation] = {
    "Unperturbed": lambda lf, scale: lf,
    f"Offset of {DISPARITY_OFFSET}": _add_disparity_offset,
    "One view displaced": _displace_one_view,
    "Swapped axes": lambda lf, scale: lf.swapaxes(0, 1),
    "Snake order": _to_snake_order,
    "Color gains": _apply_color_gains,
}


def _compute_view_psnrs(sr: np.ndarray, gt: np.ndarray) -> np.ndarray:
    return compute_psnr(sr, to_float(gt), (2, 3, 4)).numpy()


def _measure_psnr_change(
    lq: np.ndarray,
    gt: np.ndarray,
    reference_sr: np.ndarray,
    perturb: Perturbation,
    **options: Any,
) -> float:
    """Return the PSNR of upscaling the perturbed `lq`, minus that of `reference_sr`.

    Rolled views wrap around, so their borders are not scored.
    """
    border = SCALE * BORDER_WIDTH if perturb in (_add_disparity_offset, _displace_one_view) else 0
    interior = np.s_[:, :, border : gt.shape[2] - border, border : gt.shape[3] - border]
    psnr, reference_psnr = (
        _compute_view_psnrs(sr[interior], perturb(gt, SCALE)[interior]).mean()
        for sr in (upscale(perturb(lq, 1), **options), perturb(reference_sr, SCALE))
    )
    return float(psnr - reference_psnr)


def _measure_dark_view_gain(gt: np.ndarray, weights: str) -> float:
    """Return the minimum PSNR gain over bicubic of corner views at 5% brightness."""
    gt = gt.copy()
    gt[::4, ::4] = np.rint(gt[::4, ::4] * 0.05)
    lq = degrade_light_field(gt, "Bicubic", SCALE)
    psnrs, bicubic_psnrs = (
        _compute_view_psnrs(upscale(lq, name), gt)[::4, ::4] for name in (weights, "bicubic")
    )
    return float((psnrs - bicubic_psnrs).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--weights", default=get_default_name(SCALE))
    parser.add_argument("--crop", type=int, help="size of the center crop, in pixels")
    args = parser.parse_args()
    print_header(
        "Aligned (not aligned)", *PERTURBATIONS, "Dark views, over bicubic", "Half precision"
    )
    for name, gt in load_ground_truths(args.scenes, args.crop).items():
        gt = estimate_alignment(gt).reorder_views(gt)
        lq = degrade_light_field(gt, "Bicubic", SCALE)
        reference_sr = upscale(lq, args.weights, mend_parallax=False)
        measure = partial(_measure_psnr_change, lq, gt, reference_sr, weights=args.weights)
        cells = [
            f"{measure(perturb):+.2f} ({measure(perturb, mend_parallax=False):+.2f})"
            for perturb in PERTURBATIONS.values()
        ]
        fp32_gain = measure(PERTURBATIONS["Unperturbed"], mend_parallax=False, precision="fp32")
        dark_view_gain = _measure_dark_view_gain(gt, args.weights)
        print_row(name, *cells, f"{dark_view_gain:+.2f}", f"{-fp32_gain:+.3f}")


if __name__ == "__main__":
    main()
