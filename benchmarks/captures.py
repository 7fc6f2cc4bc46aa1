"""Score weights on inputs degraded by OpenCV, independently of the training pipeline.

    python -m benchmarks.captures SCENES...

Each cell is the gain over bicubic in RGB PSNR, for 8-bit output on the central 5x5 views.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import print_header, print_row
from lfsr_plugin import upscale
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.discovery import find_scenes
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.grid import get_central_window
from lfsr_plugin.weights import get_default_name

ViewDegradation = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


def downsample_opencv(view: np.ndarray, scale: int, interpolation: int) -> np.ndarray:
    """Downsample an (H, W, C) view by `scale` with `cv2.resize`."""
    return cv2.resize(view, None, fx=1 / scale, fy=1 / scale, interpolation=interpolation)


def downsample_bicubic(view: np.ndarray, scale: int) -> np.ndarray:
    """Downsample an (H, W, C) view by `scale` with MATLAB's antialiased bicubic kernel.

    `cv2.INTER_CUBIC` does not widen its kernel when downsampling, so it aliases.
    """
    x = np.abs(np.arange(4 * scale) - (4 * scale - 1) / 2) / scale
    taps = (
        np.where(x < 1, 1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2) / scale
    )
    filtered = cv2.sepFilter2D(view, cv2.CV_32F, taps, taps, borderType=cv2.BORDER_REFLECT)
    return filtered[scale // 2 :: scale, scale // 2 :: scale]


def to_uint8(view: np.ndarray) -> np.ndarray:
    """Round and clip samples whose white level is 255."""
    return np.rint(view).clip(0, 255).astype(np.uint8)


def add_noise(view: np.ndarray, std: float, rng: np.random.Generator) -> np.ndarray:
    """Add Gaussian noise of `std` 8-bit levels."""
    return view + rng.normal(0, std, view.shape)


def compress_jpeg(view: np.ndarray) -> np.ndarray:
    """Encode and decode an RGB view as JPEG at quality 80."""
    _, data = cv2.imencode(".jpg", to_uint8(view)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])
    return cv2.imdecode(data, cv2.IMREAD_COLOR)[..., ::-1]


DEGRADATIONS: dict[str, ViewDegradation] = {
    "Bicubic": lambda view, scale, rng: downsample_bicubic(view, scale),
    "Area": lambda view, scale, rng: downsample_opencv(view, scale, cv2.INTER_AREA),
    "Aliased": lambda view, scale, rng: downsample_opencv(view, scale, cv2.INTER_LINEAR),
    "Noise of 8": lambda view, scale, rng: add_noise(downsample_bicubic(view, scale), 8, rng),
    "Blur and noise": lambda view, scale, rng: add_noise(
        downsample_bicubic(cv2.GaussianBlur(view, (0, 0), 0.45 * scale), scale), 3, rng
    ),
    "JPEG 80": lambda view, scale, rng: compress_jpeg(downsample_bicubic(view, scale)),
}


def degrade_light_field(gt: np.ndarray, degradation: str, scale: int) -> np.ndarray:
    """Apply `DEGRADATIONS[degradation]` to each view of `gt`, uint8 (U, V, H, W, C)."""
    rng, degrade = np.random.default_rng(0), DEGRADATIONS[degradation]
    return np.array([[to_uint8(degrade(view, scale, rng)) for view in row] for row in gt])


def measure_upscale_psnr(
    lq: np.ndarray, gt: np.ndarray, weights: str | None, **options: object
) -> float:
    """Upscale `lq` to uint8, and return the mean of its views' RGB PSNR against `gt`."""
    sr = upscale(lq, weights, gt.shape[2] // lq.shape[2], dtype="uint8", **options)
    return float(np.mean([cv2.PSNR(sr[view], gt[view]) for view in np.ndindex(gt.shape[:2])]))


def load_ground_truths(paths: list[Path], crop_size: int | None) -> dict[str, np.ndarray]:
    """Load the central 5x5 views of each scene as uint8, by scene name.

    Views are center-cropped to `crop_size` if it is given, and cropped to multiples of 4.
    """
    scenes = {}
    for scene in (scene for path in paths for scene in find_scenes(path, ReadOptions())):
        lf = convert_dtype(scene.read().samples, np.uint8)
        height, width = (min(size, crop_size or size) // 4 * 4 for size in lf.shape[2:4])
        top = (lf.shape[2] - height) // 2 if crop_size else 0
        left = (lf.shape[3] - width) // 2 if crop_size else 0
        lf = lf[get_central_window(lf.shape, (5, 5))]
        scenes[scene.name] = np.ascontiguousarray(lf[:, :, top : top + height, left : left + width])
    return scenes


def print_gain_table(scenes: dict[str, np.ndarray], scale: int, weights: str) -> None:
    """Print one row per scene and one column per degradation."""
    light_weights, table = get_default_name(scale, "light"), []
    print_header(f"x{scale}", *DEGRADATIONS, f"`{light_weights}` on bicubic")
    for name, gt in scenes.items():
        inputs = [degrade_light_field(gt, degradation, scale) for degradation in DEGRADATIONS]
        bicubic_psnrs = [measure_upscale_psnr(lq, gt, "bicubic") for lq in inputs]
        psnrs = [measure_upscale_psnr(lq, gt, weights) for lq in inputs]
        light_gain = measure_upscale_psnr(inputs[0], gt, light_weights) - bicubic_psnrs[0]
        table.append([*np.subtract(psnrs, bicubic_psnrs), light_gain])
        print_row(name, *(f"{gain:.2f}" for gain in table[-1]))
    print_row("Mean", *(f"{gain:.2f}" for gain in np.mean(table, axis=0)))
    gains = np.array(table)[:, :-1]
    print(f"\nThe mean gain is {gains.mean():.2f} dB, and the minimum {gains.min():.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--scales", nargs="+", type=int, default=[4, 2], choices=[2, 4])
    parser.add_argument("--weights", help="default: the default weights of each scale")
    parser.add_argument("--crop", type=int, help="size of the center crop, in pixels")
    args = parser.parse_args()
    scenes = load_ground_truths(args.scenes, args.crop)
    for scale in args.scales:
        print_gain_table(scenes, scale, args.weights or get_default_name(scale))


if __name__ == "__main__":
    main()
