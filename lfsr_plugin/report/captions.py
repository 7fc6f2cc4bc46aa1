"""The notes under the comparison table, which state its protocol in every output format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lfsr_plugin.errors import format_list
from lfsr_plugin.evaluation.comparison import Comparison
from lfsr_plugin.evaluation.disparity_error import BAD_PIXEL_THRESHOLD
from lfsr_plugin.evaluation.flops import REFERENCE_GRID
from lfsr_plugin.evaluation.published import CITATIONS
from lfsr_plugin.metrics.aggregation import CONFIDENCE_LEVEL


def list_varying_settings(comparisons: Sequence[Comparison]) -> list[str]:
    """Return the keys of `Comparison.settings` whose values differ between `comparisons`."""
    keys = comparisons[0].settings
    return [key for key in keys if len({c.settings[key] for c in comparisons}) > 1]


def get_block_label(comparison: Comparison, comparisons: Sequence[Comparison]) -> str:
    """Return what distinguishes `comparison` from the others, such as "x2, 5x5"."""
    return ", ".join(comparison.settings[key] for key in list_varying_settings(comparisons))


def _join_distinct(items: Iterable[str], separator: str = " and ") -> str:
    return separator.join(dict.fromkeys(items))


def _describe_task(comparisons: Sequence[Comparison]) -> str:
    first, scene_count = comparisons[0], len(comparisons[0].results[0].scenes)
    scales = _join_distinct(comparison.settings["scale"] for comparison in comparisons)
    grids = _join_distinct((comparison.settings["views"] for comparison in comparisons), ", ")
    views = grids if grids.startswith("all") else f"central {grids}"
    scenes = f"{scene_count} scene{'s' * (scene_count > 1)}"
    if first.dataset_scene_count > scene_count:
        labels = (f"{scene.set_name}/{scene.name}" for scene in first.results[0].scenes)
        scenes = f"{scene_count} of {first.dataset_scene_count} scenes ({format_list(labels)})"
    if not first.is_angular:
        return f"{scales}, {views} views, {scenes}."
    inputs = _join_distinct(comparison.protocol["input_views"] for comparison in comparisons)
    task = "Angular SR" if scales == "x1" else f"Angular and {scales} SR"
    return (
        f"{task} to the {views} views of each scene (not the top-left ones), from {inputs} evenly "
        f"spaced views that include their corners; {scenes}."
    )


def _describe_inputs(comparisons: Sequence[Comparison]) -> str:
    inputs = {c.input_name: c.protocol["input"] for c in comparisons}
    if len(inputs) == 1:
        return comparisons[0].protocol["input"]
    return "; ".join(f"({name}) {description}" for name, description in inputs.items())


def _describe_inference(comparisons: Sequence[Comparison]) -> str:
    """Group the methods by their settings. A method whose settings vary is listed by block."""
    blocks: dict[str, dict[str, str]] = defaultdict(dict)
    for comparison in comparisons:
        for result in comparison.results:
            blocks[result.method.name][get_block_label(comparison, comparisons)] = result.inference
    names_by_text = defaultdict(list)
    for name, texts in blocks.items():
        is_constant = len(set(texts.values())) == 1
        for label, text in texts.items():
            names_by_text[text].append(name if is_constant else f"{name} at {label}")
    if len(names_by_text) == 1:
        return next(iter(names_by_text))
    return "; ".join(f"{text} ({_join_distinct(n, ', ')})" for text, n in names_by_text.items())


def _iter_inference_notes(comparisons: Sequence[Comparison]) -> Iterator[str]:
    yield f"Inference: {_describe_inference(comparisons)}."
    predictors = [r.method.predictor for c in comparisons for r in c.results if r.method.predictor]
    if any(predictor.options.aligns_views for predictor in predictors):
        yield (
            "The input of every multi-view network is aligned by shears, shifts and gains, which "
            "the published protocol does not do."
        )
    elif predictors:
        yield "No shear, shift or gain is applied to the input of a network."
    if predictors and comparisons[0].is_angular:
        yield "DistgASR's published scores use 128x128 tiles."
    elif predictors and comparisons[0].is_scored:
        yield "The published protocol uses BasicLFSR's 32x32 tiles and no ensemble."
    if labels := dict.fromkeys(label for c in comparisons for label in c.flipped_scenes):
        yield (
            f"The view columns of {format_list(labels)} are reversed, so that horizontal and "
            "vertical parallax have the same sign; the published protocol keeps the stored order."
        )


def _iter_cost_notes(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for result in (result for comparison in comparisons for result in comparison.results):
        name, cost = result.method.name, result.cost
        if cost:
            yield "Multiply-adds are for 5x5x32x32, over all passes."
        if cost and cost.uncounted:
            yield f"The count of {name} is a lower bound: it omits {', '.join(cost.uncounted)}."
        if cost and cost.grid != REFERENCE_GRID:
            yield f"{name} is counted on its fixed input grid."


def _describe_disparity_metrics(comparison: Comparison) -> str:
    gt_count, scene_count = len(comparison.gt_disparity_scenes), len(comparison.results[0].scenes)
    gt, estimated = "the ground-truth disparity", "the estimate from the ground-truth views"
    mixed = f"{gt} in {gt_count} of the scenes, and {estimated} in the others"
    reference = {0: estimated, scene_count: gt}.get(gt_count, mixed)
    return (
        "Disparity is estimated from each result: MSE is 100 times its mean squared error, and "
        f"BadPix the percentage of errors above {BAD_PIXEL_THRESHOLD}, relative to {reference}."
    )


def _build_metric_notes(comparisons: Sequence[Comparison]) -> dict[str, str]:
    protocol, metrics = comparisons[0].protocol, comparisons[0].results[0].scenes[0].views
    averaging = _join_distinct((c.protocol["averaging"] for c in comparisons), ", or ")
    notes = {
        "psnr": f"Scored on {protocol['channel']}; averaged {averaging}.",
        "ssim": f"SSIM: {protocol['ssim']}. SSIM-b: {protocol['ssim_benchmark']}.",
    }
    if "epi_ssim" in metrics:
        notes["epi_ssim"] = "EPI: SSIM over epipolar images."
    if {"psnr_rgb", "lpips"} & metrics.keys():
        method = "blended linearly" if comparisons[0].is_angular else "upsampled by bicubic"
        notes["psnr_rgb"] = f"For color metrics, a luma result gets the input's chroma, {method}."
    if "lpips" in metrics:
        notes["lpips"] = f"LPIPS: {protocol['lpips']}."
    if "bad_pixels" in metrics:
        notes["bad_pixels"] = _describe_disparity_metrics(comparisons[0])
    if any(len(result.runs) > 1 for c in comparisons for result in c.results):
        notes["runs"] = "Multiple runs are shown as their mean and sample standard deviation."
    if any(len(comparison.results) > 1 for comparison in comparisons):
        names = {comparison.results[0].method.name for comparison in comparisons}
        baseline = names.pop() if len(names) == 1 else "the first measured row of each block"
        interval = f"a paired {CONFIDENCE_LEVEL:.0%} t interval over scenes"
        notes["gain"] = f"The gain is over {baseline}, with {interval}."
    return notes


def build_notes(comparisons: Sequence[Comparison]) -> dict[str, str]:
    """Return the notes in reading order. A note about one column is under that column's key."""
    notes = {"method": _describe_task(comparisons)}
    notes["input"] = f"Input: {_describe_inputs(comparisons)}."
    if comparisons[0].is_scored:
        notes |= _build_metric_notes(comparisons)
    notes["inference"] = " ".join(_iter_inference_notes(comparisons))
    if cost_notes := _join_distinct(_iter_cost_notes(comparisons), " "):
        notes["multiply_adds"] = cost_notes
    if cost_notes and not comparisons[0].is_angular:
        notes["ntire_limits"] = (
            "NTIRE's limits are 1M parameters and 20 G by fvcore's formulas, which also count "
            "normalization, resampling and adaptive pooling."
        )
    devices = [result.device for c in comparisons for result in c.results if result.device]
    if devices:
        notes["seconds"] = f"Times are on {_join_distinct(devices)}."
    sources = [CITATIONS[row.source] for c in comparisons for row in c.published.rows]
    if sources:
        citations = _join_distinct(sources, ", and ")
        notes["source"] = f"Quoted rows were not measured here; they are from {citations}."
    if reasons := [reason for c in comparisons for reason in c.published.left_out]:
        notes["omissions"] = f"Published scores are omitted: {_join_distinct(reasons, '; ')}."
    return notes
