"""Running several methods on the same dataset and collecting the data for a report."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from lfsr_plugin.archs import LFBicubic
from lfsr_plugin.data.base import Example, LFDataset
from lfsr_plugin.data.paired import LFPairedImageDataset
from lfsr_plugin.errors import LFError
from lfsr_plugin.evaluation import scoring
from lfsr_plugin.evaluation.attribution import Attribution
from lfsr_plugin.evaluation.crops import CentralViews, SceneCrops, get_crop_box, select_crops
from lfsr_plugin.evaluation.disparity_error import DisparityReference
from lfsr_plugin.evaluation.flops import Cost
from lfsr_plugin.evaluation.methods import AngularBaseline, InferenceLog, Method, MethodRun
from lfsr_plugin.evaluation.published import PublishedScores, load_published_scores
from lfsr_plugin.geometry.tracking import flip_view_columns, has_opposite_parallax
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor, ProgressCallback
from lfsr_plugin.lightfield.color import to_luma
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.shear import shear_views
from lfsr_plugin.metrics import calculate_lf_epi_ssim, calculate_lf_psnr
from lfsr_plugin.metrics.aggregation import SceneScores, average_runs, compute_overall_means
from lfsr_plugin.metrics.lpips import LPIPS
from lfsr_plugin.utils.filesystem import decode_file_name

ADDED_DISPARITIES = (0, 1, 2, 4, 6)
"""In ground-truth pixels per view. They are integers, so that shearing does not interpolate."""
_SHEARED_CROP_SIZE = 128
_MAX_CROPPED_SCENES = 4
_PROGRESS_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


@dataclass
class Experiment:
    """The methods and scenes of one scale, grid and input degradation.

    Attributes:
        methods: The methods to compare.
        dataset: A test dataset. If it has only `dataroot_lq`, nothing is scored.
        scene_indices: The scenes of `dataset` to use.
        crop_centers: The scene index and (y, x) center of each crop; empty to select them.
    """

    methods: Sequence[Method]
    dataset: LFPairedImageDataset
    scene_indices: Sequence[int]
    crop_centers: Sequence[tuple[int, tuple[int, int]]] = ()


@dataclass(frozen=True)
class OptionalMetrics:
    """The scores to add to PSNR and SSIM.

    Attributes:
        rgb: Whether to add the PSNR over RGB.
        lpips: The LPIPS model, or None to omit LPIPS.
        published: Whether to add the published scores.
        disparity_device: The device for disparity estimation, or None to omit disparity errors.
    """

    rgb: bool = False
    lpips: LPIPS | None = None
    published: bool = False
    disparity_device: torch.device | None = None


@dataclass
class MethodResult:
    """The measurements of one method on one dataset.

    Attributes:
        method: The method.
        cost: Its cost, or None if it is not a network.
        runs: The scores of each run on each scene.
        seconds: The inference time of each scene, averaged over runs.
        sheared_psnrs: For the first scene of each set, the PSNR at each of `ADDED_DISPARITIES`.
        log: The tiles, windows and rounding of the scored results.
    """

    method: Method
    cost: Cost | None
    runs: list[list[SceneScores]]
    seconds: list[float] = field(default_factory=list)
    sheared_psnrs: list[list[float]] = field(default_factory=list)
    log: InferenceLog = field(default_factory=InferenceLog)

    @property
    def inference(self) -> str:
        """The description of how the results were computed."""
        return self.log.describe(self.method.runs[0])

    @property
    def device(self) -> str | None:
        """The type of the device that computed the results, or None for saved results."""
        run = self.method.runs[0]
        if isinstance(run, Predictor):
            return run.network.device.type
        return run.device.type if isinstance(run, AngularBaseline) else None

    @cached_property
    def scenes(self) -> list[SceneScores]:
        """The scores of each scene, averaged over runs."""
        return average_runs(self.runs)

    @property
    def mean_psnr(self) -> float:
        """The PSNR averaged over runs, views, scenes and sets."""
        return compute_overall_means(self.scenes)["psnr"]


@dataclass
class Comparison:
    """The results of all methods for one scale, grid and input degradation.

    Attributes:
        input_name: A short description of the degradation, such as "bicubic, noise 15".
        results: One per method.
        protocol: The scoring protocol, without the inference settings, which vary by method.
        dataset_description: The output of `LFDataset.describe`.
        crops: The chosen crops, or else those where methods differ most, by decreasing variance.
        published: The comparable published scores.
        attribution: The attribution maps, if requested.
        gt_disparity_scenes: The labels of the scenes that have ground-truth disparity.
        flipped_scenes: The labels of the scenes whose view columns the dataset has reversed.
        has_chosen_crops: Whether the positions of `crops` were specified rather than selected.
    """

    input_name: str
    results: list[MethodResult]
    protocol: dict[str, Any]
    dataset_description: dict[str, Any]
    crops: list[SceneCrops] = field(default_factory=list)
    published: PublishedScores = field(default_factory=PublishedScores)
    attribution: Attribution | None = None
    gt_disparity_scenes: list[str] = field(default_factory=list)
    flipped_scenes: list[str] = field(default_factory=list)
    has_chosen_crops: bool = False

    @property
    def settings(self) -> dict[str, str]:
        """The scale, the grid and the input degradation, as short labels."""
        views = self.protocol["views"].removeprefix("central ")
        return {"scale": f"x{self.protocol['scale']}", "views": views, "input": self.input_name}

    @property
    def dataset_scene_count(self) -> int:
        """The number of scenes in the dataset, including those that are not selected."""
        return self.dataset_description["scenes"]

    @property
    def is_angular(self) -> bool:
        """Whether the methods synthesize views."""
        return "input_views" in self.protocol

    @property
    def is_scored(self) -> bool:
        """Whether there is ground truth. Otherwise, the scores of each scene are empty."""
        return "dataroot_gt" in self.dataset_description


def _describe_dataset(dataset: LFDataset) -> dict[str, Any]:
    items = dataset.describe().items()
    return {key: decode_file_name(v) if isinstance(v, str) else v for key, v in items}


def _describe_input(dataset: LFDataset) -> str:
    parts: list[str] = [
        _describe_dataset(dataset).get("dataroot_lq") or dataset.options.degradation
    ]
    for key in ("blur", "noise"):
        bounds = sorted(set(getattr(dataset.options, key)))
        if any(bounds):
            parts.append(f"{key} {' to '.join(f'{bound:g}' for bound in bounds)}")
    return ", ".join(parts)


def _make_sheared_examples(dataset: LFDataset, example: Example) -> list[Example]:
    """Shear a central crop by each of `ADDED_DISPARITIES`."""
    assert example.gt is not None
    gt, view_size = example.gt, example.gt.shape[2:4]
    margin = max(ADDED_DISPARITIES) * (max(gt.shape[:2]) // 2)
    if min(view_size) < 2 * margin + 16:
        raise LFError(
            f"--added-disparity requires views of {2 * margin + 16} pixels per side, got "
            f"{view_size[0]}x{view_size[1]} in scene {scoring.get_scene_label(example)}"
        )
    box = get_crop_box(view_size, [n // 2 for n in view_size], _SHEARED_CROP_SIZE + 2 * margin)
    crop = to_tensor(flip_view_columns(gt, has_opposite_parallax(gt))[:, :, *box])
    valid = np.s_[:, :, margin : crop.shape[-2] - margin, margin : crop.shape[-1] - margin]
    sheared = (to_array(shear_views(crop, -disparity))[valid] for disparity in ADDED_DISPARITIES)
    return [dataset.make_example(example.set_name, example.name, 0, lf) for lf in sheared]


def _match_gt_channels(example: Example, sr: np.ndarray) -> np.ndarray:
    """Convert `sr` to the channels of the ground truth; luma gets the input's chroma."""
    assert example.gt is not None
    if example.gt.shape[4] == 1:
        return to_luma(sr)
    views = [scoring.add_chroma(example, sr, index) for index in np.ndindex(sr.shape[:2])]
    return np.reshape(views, (*sr.shape[:4], -1))


def _compute_scores(
    example: Example, sr: np.ndarray, metrics: OptionalMetrics, reference: DisparityReference | None
) -> tuple[SceneScores, np.ndarray | None]:
    """Return the scores of `sr` and, if there is a `reference`, its estimated disparity."""
    if example.gt is None:
        return scoring.make_scene_scores(example, sr.shape[:4]), None
    scores, disparity = scoring.score_example(example, sr), None
    if not scoring.is_angular(example, sr):  # Epipolar images would include the input views.
        scores.views["epi_ssim"] = np.asarray(calculate_lf_epi_ssim(sr, example.gt))
    if metrics.rgb or metrics.lpips or reference:
        sr = _match_gt_channels(example, sr)
    if metrics.rgb:
        calculate_rgb_psnr = partial(calculate_lf_psnr, rgb=True)
        scores.views["psnr_rgb"] = scoring.apply_metric(calculate_rgb_psnr, example, sr)
    if metrics.lpips:
        scores.views["lpips"] = scoring.apply_metric(metrics.lpips, example, sr)
    if reference:
        disparity = reference.estimate_disparity(sr)
        scores.views |= reference.compute_errors(disparity)
    return scores, disparity


def _measure_psnr(run: MethodRun, example: Example) -> float:
    sr = InferenceLog().compute_result(run, example)
    return float(scoring.apply_metric(calculate_lf_psnr, example, sr))


def _evaluate_scene(
    result: MethodResult,
    example: Example,
    metrics: OptionalMetrics,
    reference: DisparityReference | None,
    progress: ProgressCallback,
) -> CentralViews:
    """Append every run's scores on `example` to `result`; return the first run's central views."""
    durations, central_views = [], None
    for run, run_scores in zip(result.method.runs, result.runs, strict=True):
        start_time = time.perf_counter()
        sr = result.log.compute_result(run, example, progress)
        durations.append(time.perf_counter() - start_time)
        scores, disparity = _compute_scores(example, sr, metrics, reference)
        run_scores.append(scores)
        central_views = central_views or CentralViews.from_light_field(example, sr, disparity)
    if result.device:
        result.seconds.append(float(np.mean(durations)))
    assert central_views
    return central_views


def _sweep_disparity(results: Sequence[MethodResult], dataset: LFDataset, example: Example) -> None:
    examples = _make_sheared_examples(dataset, example)
    for result in results:
        if result.device:
            psnrs = [[_measure_psnr(run, e) for e in examples] for run in result.method.runs]
            result.sheared_psnrs.append(np.mean(psnrs, axis=0).tolist())


def _compare_scene(
    comparison: Comparison,
    experiment: Experiment,
    index: int,
    metrics: OptionalMetrics,
    progress_bar: tqdm,
) -> Example:
    """Add the scores and crops of the scene at `index` to `comparison`, and return the scene."""
    dataset, reference = experiment.dataset, None
    example = dataset.get_example(index)
    label, gt = scoring.get_scene_label(example), example.gt
    if gt is None and comparison.is_scored:
        raise LFError(f"scene {label} has no ground truth; add --no-gt to compare visually")
    if gt is not None and metrics.rgb and gt.shape[4] != 3:
        raise LFError(f"--rgb requires 3 channels, got {gt.shape[4]} in scene {label}")
    if gt is not None and (device := metrics.disparity_device):
        reference = DisparityReference.from_scene(dataset.scenes[index], gt, device)
        if reference.is_ground_truth:
            comparison.gt_disparity_scenes.append(label)
    if example.is_flipped:
        comparison.flipped_scenes.append(label)

    def report_progress(fraction: float) -> None:
        progress_bar.update(min(fraction, (progress_bar.total or 0) - progress_bar.n))

    views_by_method = {}
    for result in comparison.results:
        progress_bar.set_postfix_str(f"{label}: {result.method.name}", refresh=False)
        views = _evaluate_scene(result, example, metrics, reference, report_progress)
        views_by_method[result.method.name] = views
    if gt is None:
        reference_views = CentralViews.from_input(example, dataset.options.scale)
    else:
        disparity = reference.disparity if reference else None
        reference_views = CentralViews.from_light_field(example, gt, disparity)
    centers: Sequence[tuple[int, tuple[int, int] | None]] = experiment.crop_centers
    for scene_index, center in centers or [(index, None)]:
        if scene_index == index:
            crops = select_crops(example, index, views_by_method, reference_views, center)
            comparison.crops.append(crops)
    if not experiment.crop_centers:
        comparison.crops.sort(key=lambda crops: -crops.variance)
        del comparison.crops[_MAX_CROPPED_SCENES:]
    return example


def _list_protocol_mismatches(
    methods: Sequence[Method], dataset: LFPairedImageDataset
) -> list[str]:
    """List the differences between this comparison and the protocol of the published scores."""
    mismatches = []
    if dataset.grid != (5, 5):
        mismatches.append("they are for the central 5x5 views")
    if _describe_input(dataset) != "bicubic":
        mismatches.append(f"they are for plain bicubic input, not {_describe_input(dataset)}")
    if dataset.options.mend_parallax:
        mismatches.append("they are for the stored view order, but mend_parallax is true")
    for method in methods:
        if method.predictor and method.predictor.options.tiling != "basiclfsr":
            mismatches.append(f"they are for --tiling basiclfsr, which {method.name} does not use")
        if method.predictor and method.predictor.options.self_ensemble:
            mismatches.append(f"they are for a single pass, and {method.name} is an ensemble")
    return mismatches


def run_comparison(
    experiment: Experiment, metrics: OptionalMetrics, *, sweep_disparity: bool = False
) -> Comparison:
    """Run and score every method of `experiment` on each of its scenes, with a progress bar.

    Args:
        experiment: The methods and the scenes.
        metrics: The scores to add to PSNR and SSIM.
        sweep_disparity: Whether to score the first scene of each set at `ADDED_DISPARITIES`.
    """
    methods, dataset = experiment.methods, experiment.dataset
    protocol = scoring.describe_protocol(dataset, InferenceOptions())
    protocol = {key: protocol[key] for key in protocol if key not in InferenceOptions.model_fields}
    description = _describe_dataset(dataset)
    if dataroot_lq := description.get("dataroot_lq"):
        noise = ", with added Gaussian noise" if max(dataset.options.noise) else ", unmodified"
        protocol["input"] = f"the views in {dataroot_lq}{noise}"
    if metrics.lpips:
        protocol["lpips"] = metrics.lpips.description
    # Measuring the cost also warms up each network before it is timed.
    results = [MethodResult(method, method.cost, [[] for _ in method.runs]) for method in methods]
    comparison = Comparison(_describe_input(dataset), results, protocol, description)
    comparison.has_chosen_crops = bool(experiment.crop_centers)
    mismatches = _list_protocol_mismatches(methods, dataset) if metrics.published else []
    bicubic = Predictor(LFBicubic(protocol["scale"]), InferenceOptions())
    bicubic_psnrs, seen_sets = defaultdict(list), set()
    with tqdm(
        desc=", ".join(comparison.settings.values()),
        total=len(experiment.scene_indices) * sum(len(method.runs) for method in methods),
        bar_format=_PROGRESS_BAR_FORMAT,
        miniters=0,  # The methods of one comparison advance at very different rates.
        smoothing=0,
    ) as progress_bar:
        for index in experiment.scene_indices:
            example = _compare_scene(comparison, experiment, index, metrics, progress_bar)
            if sweep_disparity and example.set_name not in seen_sets:
                _sweep_disparity(results, dataset, example)
            seen_sets.add(example.set_name)
            if metrics.published and not mismatches:
                bicubic_psnrs[example.set_name].append(_measure_psnr(bicubic, example))
    comparison.published = PublishedScores(left_out=mismatches)
    if bicubic_psnrs:
        comparison.published = load_published_scores(protocol["scale"], bicubic_psnrs)
    return comparison
