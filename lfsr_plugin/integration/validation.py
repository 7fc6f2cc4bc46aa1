"""Scoring a dataset's scenes across ranks, and logging the scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from basicsr.utils import get_root_logger
from basicsr.utils.dist_util import get_dist_info
from tqdm import tqdm

from lfsr_plugin.data.base import Example, LFDataset
from lfsr_plugin.evaluation.scoring import save_example, score_example, to_display_view
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.integration.val_metrics import add_metric_scores, build_metrics
from lfsr_plugin.lightfield.color import convert_dtype, to_luma
from lfsr_plugin.lightfield.layout import to_array
from lfsr_plugin.metrics.aggregation import (
    Means,
    SceneScores,
    compute_overall_means,
    compute_set_means,
)
from lfsr_plugin.training.options import ValOptions

_HEATMAP_CELL_SIZE = 32  # Pixels per view.


def _draw_psnr_heatmap(psnr: np.ndarray) -> np.ndarray:
    """Draw a (U, V) array as an RGB image with one labeled cell per view."""
    psnr = np.nan_to_num(psnr, posinf=100)
    levels = convert_dtype((psnr - psnr.min()) / (np.ptp(psnr) or 1), np.uint8)
    levels = levels.repeat(_HEATMAP_CELL_SIZE, 0).repeat(_HEATMAP_CELL_SIZE, 1)
    image, font = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.FONT_HERSHEY_SIMPLEX
    for (row, column), value in np.ndenumerate(psnr):
        x, y = column * _HEATMAP_CELL_SIZE + 2, row * _HEATMAP_CELL_SIZE + 20
        color = (0, 0, 0) if levels[y, x] > 128 else (255, 255, 255)
        cv2.putText(image, f"{value:.1f}", (x, y), font, 0.38, color, 1, cv2.LINE_AA)
    return image[..., ::-1]


def _log_images(
    tb_logger: Any, tag: str, step: int, example: Example, sr: np.ndarray, scores: SceneScores
) -> None:
    assert example.gt is not None
    u, v, y = (size // 2 for size in sr.shape[:3])
    epipolar_slices = [convert_dtype(to_luma(lf[u, :, y]), np.uint8) for lf in (sr, example.gt)]
    images = {
        "central_view": to_display_view(example, sr, (u, v)),
        "epipolar_slice_over_truth": np.vstack(epipolar_slices).repeat(8, 0),
        "psnr_per_view": _draw_psnr_heatmap(scores.views["psnr"]),
    }
    for name, image in images.items():
        tb_logger.add_image(f"{tag}/{name}", image, step, dataformats="HWC")


def score_shard(
    predictor: Predictor,
    dataset: LFDataset,
    options: ValOptions,
    visualization_directory: Path | None,
    tb_logger: Any,
    step: Any,
) -> dict[int, SceneScores]:
    """Upscale and score this rank's shard of `dataset`.

    Args:
        predictor: Runs the network.
        dataset: A validation or test dataset.
        options: The `val:` section.
        visualization_directory: Where to save the upscaled views, or None.
        tb_logger: A TensorBoard writer that receives images of the first scene, or None.
        step: The iteration under which the images are logged.

    Returns:
        The scores by dataset index. A scene without ground truth has only no-reference scores,
        and is omitted if there are none.
    """
    rank, world_size = get_dist_info()
    metrics, scores_by_index = build_metrics(options), {}
    suffix = f"_{options.suffix}" if options.suffix and dataset.options.phase == "test" else ""
    indices = range(rank, len(dataset), world_size)
    for index in tqdm(indices, unit="scene", disable=bool(rank) or not options.pbar):
        example = dataset.get_example(index)
        sr_tensor = predictor.predict_on_device(example.lq)
        should_log_images = tb_logger and index == 0
        needs_array = visualization_directory or metrics or should_log_images
        sr = to_array(sr_tensor) if needs_array else np.empty(0)
        if visualization_directory:
            save_example(visualization_directory, replace(example, name=example.name + suffix), sr)
        scores = SceneScores(example.set_name, example.name, tuple(sr_tensor.shape[1:]), {})
        if example.gt is not None:
            scores = score_example(example, sr_tensor)
            if should_log_images:
                _log_images(tb_logger, dataset.opt["name"], step, example, sr, scores)
        add_metric_scores(scores, metrics, example, sr)
        if scores.views:
            scores_by_index[index] = scores
    return scores_by_index


def _format_row(label: str, means: Means) -> str:
    values = (f"{name} {value:.{3 if 'psnr' in name else 4}f}" for name, value in means.items())
    return f"\t{label:<28} {'  '.join(values)}"


def log_scores(
    dataset_name: str, scenes: list[SceneScores], tb_logger: Any, step: Any, per_scene: bool
) -> None:
    """Log each set's mean scores to the logger and TensorBoard; with `per_scene`, each scene's."""
    rows = compute_set_means(scenes) | {"mean of sets": compute_overall_means(scenes)}
    lines = [_format_row(f"{s.set_name}/{s.name}", s.means) for s in scenes if per_scene]
    lines += [_format_row(label, means) for label, means in rows.items()]
    get_root_logger().info("\n".join([f"Scores on {dataset_name} ({step})", *lines]))
    for label, means in rows.items() if tb_logger else ():
        for metric, value in means.items():
            tb_logger.add_scalar(f"metrics/{dataset_name}/{label}/{metric}", value, step)
