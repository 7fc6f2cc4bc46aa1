"""Scoring and saving one test scene, shared by validation, `test.py` and `lfsr compare`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.data.base import Example, LFDataset
from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.writer import write_views
from lfsr_plugin.geometry.tracking import flip_view_columns
from lfsr_plugin.inference.api import colorize_view
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.lightfield.color import convert_dtype, to_float
from lfsr_plugin.metrics import score_views
from lfsr_plugin.metrics.aggregation import PROTOCOL, SceneScores
from lfsr_plugin.metrics.psnr_ssim import SSIM_WINDOW_SIZE
from lfsr_plugin.utils.filesystem import sanitize_file_name

ANGULAR_BORDER = 22
"""The pixels on each side of a view that angular SR does not score."""


def get_scene_label(example: Example) -> str:
    """Return "<set>/<scene>"."""
    return f"{example.set_name}/{example.name}"


def make_scene_scores(example: Example, size: tuple[int, ...]) -> SceneScores:
    """Return the scores of a result of `size`, (U, V, H, W), without any metric."""
    scores = SceneScores(example.set_name, example.name, size, {})
    if size[:2] != example.lq.shape[:2]:
        scores.scored_views = get_synthesized_mask(example.lq.shape, size)
    return scores


def is_angular(example: Example, lf: np.ndarray | None) -> bool:
    """Return whether `lf`, (U, V, H, W, C), has another grid than the input of `example`."""
    return lf is not None and lf.shape[:2] != example.lq.shape[:2]


def get_synthesized_mask(input_grid: tuple[int, ...], grid: tuple[int, ...]) -> np.ndarray:
    """Return a (U, V) mask of the views of `grid` that are not evenly spaced input views."""
    rows, columns = (
        np.arange(count) * (input_count - 1) % max(count - 1, 1) != 0
        for input_count, count in zip(input_grid[:2], grid[:2], strict=True)
    )
    return rows[:, None] | columns


def crop_border[Views: np.ndarray | Tensor](example: Example, lf: Views) -> Views:
    """Remove from a result or the ground truth the border that the angular protocol ignores."""
    if not is_angular(example, example.gt):
        return lf
    height, width = example.lq.shape[2:4]
    if min(height, width) < (min_size := 2 * ANGULAR_BORDER + SSIM_WINDOW_SIZE):
        raise LFError(
            f"{get_scene_label(example)} is too small to score: angular SR requires views "
            f"of {min_size}x{min_size} pixels, got {height}x{width}"
        )
    inner = slice(ANGULAR_BORDER, -ANGULAR_BORDER)
    box = (..., inner, inner) if isinstance(lf, Tensor) else (..., inner, inner, slice(None))
    return cast(Views, lf[box])


def score_example(example: Example, sr: np.ndarray | Tensor) -> SceneScores:
    """Compute the PSNR and SSIM of each view of `sr` against `example.gt`.

    In angular SR, a border of `ANGULAR_BORDER` pixels is removed, and the means over views include
    only the synthesized ones.

    Args:
        example: A test scene with ground truth.
        sr: The result, as a (U, V, H, W, C) array or a (C, U, V, H, W) tensor.
    """
    assert example.gt is not None
    scores = make_scene_scores(example, example.gt.shape[:4])
    scores.views = score_views(crop_border(example, sr), crop_border(example, example.gt))
    return scores


def apply_metric(
    metric: Callable[[np.ndarray, np.ndarray], Any], example: Example, sr: np.ndarray
) -> np.ndarray:
    """Apply `metric(sr, gt)` to the pixels of `sr`, (U, V, H, W, C), that the protocol scores.

    Returns:
        The result of `metric`. In angular SR, its mean over one row of all synthesized views.
    """
    assert example.gt is not None
    if not is_angular(example, example.gt):
        return np.asarray(metric(sr, example.gt))
    mask = get_synthesized_mask(example.lq.shape, example.gt.shape)
    views, gt_views = (crop_border(example, lf)[mask][None] for lf in (sr, example.gt))
    return np.asarray(np.mean(metric(views, gt_views)))


def add_chroma(example: Example, sr: np.ndarray, view_index: tuple[int, ...]) -> np.ndarray:
    """Return one view of `sr`, (U, V, H, W, C), as (H, W, C) floats with the input's channels.

    A luma view gets the input's chroma: upsampled by bicubic or, in angular SR, blended linearly.
    """
    if sr.shape[4] == 3:
        return to_float(sr[view_index])
    if is_angular(example, sr):
        row_weights, column_weights = (
            (1 - np.abs(np.arange(n) - index * (n - 1) / max(count - 1, 1))).clip(0)
            for n, count, index in zip(example.lq.shape, sr.shape, view_index, strict=False)
        )
        weights = np.outer(row_weights, column_weights).astype(np.float32)
        return colorize_view(sr[view_index], np.tensordot(weights, to_float(example.lq)))
    chroma = None if example.chroma is None else example.chroma[view_index]
    return colorize_view(sr[view_index], example.lq[view_index], chroma)


def to_display_view(example: Example, sr: np.ndarray, view_index: tuple[int, ...]) -> np.ndarray:
    """Convert one view of `sr` to an 8-bit image, in color if the scene has color.

    Args:
        example: The scene, which supplies the chroma if `sr` is luma.
        sr: The result, (U, V, H, W, C).
        view_index: The (u, v) index of the view.

    Returns:
        A uint8 array of shape (H, W, 1 or 3).
    """
    return convert_dtype(add_chroma(example, sr, view_index), np.uint8)


def save_example(output_directory: Path, example: Example, sr: np.ndarray) -> None:
    """Write `sr`, (U, V, H, W, C), as 8-bit views to `output_directory/<set>/<scene>/`.

    The views have the order of the scene's files, even if the dataset has reversed it.
    """
    views = np.stack([to_display_view(example, sr, index) for index in np.ndindex(sr.shape[:2])])
    set_directory = output_directory / sanitize_file_name(example.set_name)
    lf = flip_view_columns(views.reshape(*sr.shape[:2], *views.shape[1:]), example.is_flipped)
    write_views(set_directory / sanitize_file_name(example.name), lf)


def describe_memory_budget(
    inference_options: InferenceOptions, device: torch.device
) -> dict[str, float]:
    """Return the `memory_gb` entry of a score file.

    The budget determines the tiles, which affect the scores of networks that attend to whole views.
    """
    return {"memory_gb": round(inference_options.get_memory_budget(device) / 1e9, 3)}


def describe_protocol(dataset: LFDataset, inference_options: InferenceOptions) -> dict[str, Any]:
    """Return the `protocol` entry of a score file: the metrics, input and inference settings."""
    options = dataset.options
    protocol = PROTOCOL | {
        "scale": options.scale,
        "views": "central {}x{}".format(*dataset.grid) if dataset.grid else "all",
        "input": f"{dataset.degradation.describe()}, unless the data provides the input",
        "degradation": options.degradation,
        "blur": options.blur,
        "noise": options.noise,
        "tiling": inference_options.tiling,
        "self_ensemble": inference_options.self_ensemble,
        "mend_parallax": inference_options.aligns_views,
    }
    if not (options.input_ang_res and dataset.grid):
        return protocol
    input_views = "{}x{}".format(*options.input_ang_res)
    view_count = get_synthesized_mask(options.input_ang_res, dataset.grid).sum()
    border = f"a border of {ANGULAR_BORDER} pixels cropped"
    return protocol | {
        "channel": PROTOCOL["channel"].replace("no border cropped", border),
        "averaging": f"over the {view_count} synthesized views, then scenes, then sets",
        "input_views": input_views,
    }
