"""The metrics under `val:metrics`, which come from BasicSR's `METRIC_REGISTRY`."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from basicsr.utils.registry import METRIC_REGISTRY

from lfsr_plugin.data.base import Example, ExampleShape, LFDataset
from lfsr_plugin.errors import LFError
from lfsr_plugin.evaluation.scoring import ANGULAR_BORDER, apply_metric, to_display_view
from lfsr_plugin.metrics.aggregation import SceneScores
from lfsr_plugin.metrics.psnr_ssim import SSIM_WINDOW_SIZE
from lfsr_plugin.training.options import ValOptions
from lfsr_plugin.utils.config import (
    get_registry_entries,
    get_signature,
    resolve_type,
    validate_arguments,
)

_BUILT_IN_METRICS: dict[str, dict[str, Any]] = {
    "psnr": {"type": "calculate_lf_psnr"},
    "ssim": {"type": "calculate_lf_ssim"},
    "ssim_benchmark": {"type": "calculate_lf_ssim", "benchmark": True},
}


@dataclass
class Metric:
    """One entry of `val:metrics`.

    Attributes:
        function: The registered function, with the entry's arguments bound.
        takes_images: Whether it scores one 8-bit BGR image, as BasicSR's own metrics do.
        requires_gt: Whether it takes a reference. NIQE, for example, does not.
    """

    function: Callable[..., Any]
    takes_images: bool
    requires_gt: bool

    def __call__(self, sr: np.ndarray, gt: np.ndarray | None = None) -> np.ndarray:
        """Score (U, V, H, W, C) arrays, which are 8-bit RGB or gray if `takes_images`."""
        if not self.takes_images:
            return np.asarray(self.function(*(sr, gt)[: 1 + self.requires_gt]), float)
        inputs = {"img": sr, "img2": gt} if self.requires_gt and gt is not None else {"img": sr}
        scores = [
            self.function(**{key: lf[view][..., ::-1].copy() for key, lf in inputs.items()})
            for view in np.ndindex(sr.shape[:2])
        ]
        return np.array(scores, float).reshape(sr.shape[:2])


def _build_metric(entry: Mapping[str, Any], prefix: str) -> Metric:
    function = resolve_type(get_registry_entries(METRIC_REGISTRY), entry, prefix)
    parameters = get_signature(function).parameters
    arguments = validate_arguments(function, entry, prefix)
    unbound_names = [
        name
        for name, p in parameters.items()
        if name not in arguments and p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    if "crop_border" in unbound_names:
        arguments["crop_border"] = 0
        unbound_names.remove("crop_border")
    takes_images = not entry["type"].startswith("calculate_lf_")
    requires_gt = "img2" in parameters or (not takes_images and len(unbound_names) > 1)
    return Metric(partial(function, **arguments), takes_images, requires_gt)


def build_metrics(options: ValOptions) -> dict[str, Metric]:
    """Build the entries of `val:metrics`, except those that repeat a built-in metric."""
    metrics = {}
    for name, entry in (options.metrics or {}).items():
        arguments = {key: value for key, value in entry.items() if key != "better"}
        if {key: value for key, value in arguments.items() if value} != _BUILT_IN_METRICS.get(name):
            metrics[name] = _build_metric(arguments, f"val:metrics:{name}:")
    return metrics


def describe_metrics(options: ValOptions) -> dict[str, str]:
    """Return the entries of a score file's `protocol` for the metrics under `val:metrics`."""
    descriptions = {}
    for name, metric in build_metrics(options).items():
        assert options.metrics
        inputs = "each 8-bit view" if metric.takes_images else "the light field"
        descriptions[f"metric_{name}"] = f"{options.metrics[name]}, on {inputs}"
    return descriptions


def _to_display_views(example: Example, lf: np.ndarray) -> np.ndarray:
    views = np.stack([to_display_view(example, lf, view) for view in np.ndindex(lf.shape[:2])])
    return views.reshape(*lf.shape[:2], *views.shape[1:])


def add_metric_scores(
    scores: SceneScores, metrics: Mapping[str, Metric], example: Example, sr: np.ndarray
) -> None:
    """Add the score of each applicable metric for `sr`, (U, V, H, W, C), to `scores`.

    A built-in score whose name a metric takes is kept as `lf_<name>`.
    """
    image_example, images = example, sr
    if any(metric.takes_images for metric in metrics.values()):
        gt_images = None if example.gt is None else _to_display_views(example, example.gt)
        image_example, images = replace(example, gt=gt_images), _to_display_views(example, sr)
    for name, metric in metrics.items():
        reference, views = (image_example, images) if metric.takes_images else (example, sr)
        if example.gt is not None:
            if name in _BUILT_IN_METRICS:
                scores.views[f"lf_{name}"] = scores.views[name]
            scores.views[name] = apply_metric(metric, reference, views)
        elif not metric.requires_gt:
            scores.views[name] = metric(views)


def _validate_metric(metric: Metric, shape: Sequence[int], label: str) -> None:
    """Run `metric` on noise of `shape`, (U, V, H, W). One view suffices for an image metric."""
    views = np.random.default_rng(0).random((2, 1, 1, *shape[2:], 3), np.float32)
    if metric.takes_images:
        sr, gt = (255 * views).astype(np.uint8)
    else:
        sr, gt = np.broadcast_to(views[..., :1], (2, *shape, 1))
    try:
        with warnings.catch_warnings(action="ignore"):
            if np.isnan(metric(sr, gt)).any():
                raise ValueError("the result is NaN")
    except Exception as error:  # The metric is third-party or user code.
        raise LFError(
            f"{label}, whose scored views have {shape[2]}x{shape[3]} pixels: "
            f"{type(error).__name__}: {error}"
        ) from error


def _get_scored_shape(dataset: LFDataset, shape: ExampleShape) -> tuple[int, ...]:
    border = ANGULAR_BORDER if shape.has_gt and dataset.options.input_ang_res else 0
    height, width = (size * dataset.options.scale for size in shape.size[2:])
    if shape.has_gt and min(height, width) < (min_size := 2 * border + SSIM_WINDOW_SIZE):
        raise LFError(
            f"{shape.label} of {dataset.options.name} is too small to score: its views must have "
            f"at least {min_size}x{min_size} pixels, got {height}x{width}"
        )
    return *shape.size[:2], height - 2 * border, width - 2 * border


def validate_metrics(options: ValOptions, scenes: Iterable[tuple[LFDataset, ExampleShape]]) -> None:
    """Raise `LFError` if a metric cannot score the smallest of the validation or test `scenes`."""
    scored_scenes = [(shape, _get_scored_shape(dataset, shape)) for dataset, shape in scenes]
    for name, metric in build_metrics(options).items():
        labels = {
            size: shape.label
            for shape, size in scored_scenes
            if shape.has_gt or not metric.requires_gt
        }
        if scored_scenes and not labels:
            raise LFError(f"option val:metrics:{name} requires ground truth, but no scene has it")
        for size in {min(labels, key=lambda s: (s[a], s[5 - a])) for a in (2, 3) if labels}:
            _validate_metric(metric, size, f"option val:metrics:{name} fails on {labels[size]}")
