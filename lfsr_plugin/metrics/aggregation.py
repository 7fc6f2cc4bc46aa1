"""Aggregation of scores: means over views, scenes and sets, and their uncertainty."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from lfsr_plugin.utils.filesystem import write_atomically

PROTOCOL = {
    "channel": "BT.601 limited-range luma, unrounded and unclipped, with no border cropped",
    "averaging": "over views, then scenes, then sets",
    "ssim": "11x11 Gaussian window (sigma 1.5), data range 1",
    "ssim_benchmark": "the same with data range 2 and sample covariances, as in published tables",
}
CONFIDENCE_LEVEL = 0.95

Means = dict[str, float]
"""One value for each metric name."""


@dataclass
class SceneScores:
    """The scores of one scene."""

    set_name: str
    name: str
    size: tuple[int, ...]
    """(U, V, H, W) of the scored light field."""
    views: dict[str, np.ndarray]
    """For each metric, a (U, V) array, or a 0-d array if the metric is not per view."""
    scored_views: np.ndarray | None = None
    """A (U, V) mask of the views that count toward the means; None for all views."""

    @property
    def means(self) -> Means:
        """Each metric's mean over the scored views."""
        return {
            metric: float(np.mean(scores[self.scored_views] if scores.ndim else scores))
            for metric, scores in self.views.items()
        }


@dataclass(frozen=True)
class Difference:
    """A mean difference and its confidence interval. Field names are keys in `scores.json`.

    `low` and `high` are None for fewer than two scenes, or if `mean` is not finite.
    """

    mean: float
    low: float | None = None
    high: float | None = None


def _average_means(means: Sequence[Means]) -> Means:
    """Average each metric over the entries that have it; some scenes may lack ground truth."""
    return {
        metric: float(np.mean([entry[metric] for entry in means if metric in entry]))
        for metric in dict.fromkeys(metric for entry in means for metric in entry)
    }


def compute_set_means(scenes: Sequence[SceneScores]) -> dict[str, Means]:
    """Return the means over the scenes of each set, by set name."""
    return {
        set_name: _average_means([scene.means for scene in scenes if scene.set_name == set_name])
        for set_name in dict.fromkeys(scene.set_name for scene in scenes)
    }


def compute_overall_means(scenes: Sequence[SceneScores]) -> Means:
    """Return the means of the set means, as published tables do."""
    return _average_means(list(compute_set_means(scenes).values()))


def summarize_scores(scenes: Sequence[SceneScores]) -> dict[str, Any]:
    """Return the overall, per-set, per-scene and per-view scores in the layout of score files."""
    entries = [
        {
            "set": scene.set_name,
            "name": scene.name,
            "size": scene.size,
            **scene.means,
            "views": {
                metric: scores.tolist() for metric, scores in scene.views.items() if scores.ndim
            },
        }
        for scene in scenes
    ]
    overall_means, set_means = compute_overall_means(scenes), compute_set_means(scenes)
    return {"mean": overall_means, "sets": set_means, "scenes": entries}


def average_runs(runs: Sequence[Sequence[SceneScores]]) -> list[SceneScores]:
    """Average the per-view scores over `runs`, which hold the same scenes in the same order."""
    averages = []
    for scenes in zip(*runs, strict=True):
        views = {
            metric: np.asarray(np.mean([scene.views[metric] for scene in scenes], 0))
            for metric in scenes[0].views
        }
        averages.append(replace(scenes[0], views=views))
    return averages


def compute_std(runs: Sequence[Means]) -> Means:
    """Return each metric's sample standard deviation over `runs`, or {} for a single run."""
    if len(runs) < 2:
        return {}
    with np.errstate(invalid="ignore"):  # Identical views have infinite PSNR.
        return {metric: float(np.std([run[metric] for run in runs], ddof=1)) for metric in runs[0]}


def compute_paired_difference(
    scenes: Sequence[SceneScores], baseline: Sequence[SceneScores], metric: str
) -> Difference:
    """Compute the overall mean of `metric` in `scenes` minus that in `baseline`.

    The interval is Student's, from the per-scene differences weighted as in the overall mean.
    For a single set it is the paired t interval.
    """
    from scipy.stats import t  # Slow to import.

    set_sizes = Counter(scene.set_name for scene in scenes)
    weights = np.array([1 / (len(set_sizes) * set_sizes[scene.set_name]) for scene in scenes])
    differences = np.array(
        [a.means[metric] - b.means[metric] for a, b in zip(scenes, baseline, strict=True)]
    )
    with np.errstate(invalid="ignore"):
        mean = float(weights @ differences)
    if len(differences) < 2 or not np.isfinite(mean):
        return Difference(mean)
    standard_error = differences.std(ddof=1) * np.linalg.norm(weights)
    half_width = float(t.ppf((1 + CONFIDENCE_LEVEL) / 2, len(differences) - 1) * standard_error)
    return Difference(mean, mean - half_width, mean + half_width)


def write_json(path: Path, content: Any) -> None:
    """Write `content` atomically. JSON has no infinity, so an infinite PSNR becomes null."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(to_json(content, indent=2, inf_nan_mode="null"))
