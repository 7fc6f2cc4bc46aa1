"""Writing a report directory: tables, figures, `scores.json` and a self-contained web page."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from lfsr_plugin.evaluation.comparison import ADDED_DISPARITIES, Comparison, MethodResult
from lfsr_plugin.evaluation.scoring import describe_memory_budget
from lfsr_plugin.formats.images import encode_image
from lfsr_plugin.metrics.aggregation import (
    compute_overall_means,
    compute_paired_difference,
    compute_std,
    summarize_scores,
    write_json,
)
from lfsr_plugin.report.captions import get_block_label
from lfsr_plugin.report.plots import FIGURE_FORMATS, FIGURES, RenderedFigure, render_figures
from lfsr_plugin.report.table_formats import to_csv, to_latex, to_markdown
from lfsr_plugin.report.tables import Table
from lfsr_plugin.utils.filesystem import (
    InputPaths,
    validate_output_directory,
    validate_output_file,
    write_output_file,
)

PAGE_FILE = "report.html"
_SCORES_FILE = "scores.json"
_TABLE_FILES = {"table.csv": to_csv, "table.md": to_markdown, "table.tex": to_latex}
_FIGURE_FILES = [f"figures/{name}.{suffix}" for name in FIGURES for suffix in FIGURE_FORMATS]


def validate_report_directory(directory: Path, overwrite: bool, inputs: InputPaths) -> None:
    """Raise `LFError` if a report file is one of `inputs`, or exists and `overwrite` is false."""
    validate_output_directory(directory)
    validate_output_directory(directory / "figures")
    for name in (_SCORES_FILE, PAGE_FILE, *_TABLE_FILES, *_FIGURE_FILES):
        validate_output_file(directory / name, overwrite, inputs)


def _list_previous_figures(directory: Path) -> set[str]:
    """Return the figure files that an existing `scores.json` lists as part of its report."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        file_names = json.loads((directory / _SCORES_FILE).read_bytes())["files"]
        return set(file_names).intersection(_FIGURE_FILES)
    return set()


def _serialize_result(result: MethodResult, baseline: MethodResult) -> dict[str, Any]:
    method, cost = result.method, result.cost
    scores: dict[str, Any] = {
        "inference": result.inference,
        "device": result.device,
        "cost": asdict(cost) if cost else None,
        "seconds": result.seconds,
        "psnr_by_added_disparity": [
            dict(zip(ADDED_DISPARITIES, psnrs, strict=True)) for psnrs in result.sheared_psnrs
        ],
        "sources": method.sources,
        **summarize_scores(result.scenes),
    }
    if cost:
        scores["cost"]["ntire_limits"] = cost.ntire_limits
        scores["cost"]["within_ntire_limits"] = cost.within_ntire_limits
    if method.predictor:
        scores |= method.predictor.options.model_dump(exclude={"memory_gb"})
        scores |= describe_memory_budget(method.predictor.options, method.predictor.network.device)
    if len(result.runs) > 1:
        scores["std"] = compute_std([compute_overall_means(run) for run in result.runs])
        scores["runs"] = [summarize_scores(run) for run in result.runs]
    if result is not baseline:
        scores["difference_from_first"] = {
            metric: asdict(compute_paired_difference(result.scenes, baseline.scenes, metric))
            for metric in result.scenes[0].views
        }
    return scores


def _serialize_comparison(comparison: Comparison) -> dict[str, Any]:
    results = comparison.results
    return {
        "input": comparison.input_name,
        "protocol": comparison.protocol,
        "data": comparison.dataset_description,
        "methods": {r.method.name: _serialize_result(r, results[0]) for r in results},
        "flipped_scenes": comparison.flipped_scenes,
        "true_disparity": comparison.gt_disparity_scenes,
        "published": asdict(comparison.published),
    }


def _to_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _render_page(
    comparisons: Sequence[Comparison], table: Table, figures: list[RenderedFigure]
) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["to_data_url"] = _to_data_url
    environment.filters["to_png"] = lambda image: encode_image(image, ".png")
    template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    results = comparisons[0].results
    best = max(results, key=lambda r: r.mean_psnr) if comparisons[0].is_scored else results[-1]
    return environment.from_string(template).render(
        table=table,
        figures=figures,
        crops=comparisons[0].crops[0],
        best_method=best.method,
        blocks=[(get_block_label(c, comparisons), c.results) for c in comparisons if c.is_scored],
    )


def write_report(
    comparisons: Sequence[Comparison],
    table: Table,
    directory: Path,
    overwrite: bool,
    inputs: InputPaths,
) -> None:
    """Write the report files to `directory`, leaving its other files unchanged.

    Args:
        comparisons: One per scale, grid and input degradation.
        table: The result of `build_table(comparisons)`.
        directory: It is created if necessary.
        overwrite: Whether to replace existing report files. The figures of a previous report that
            this one does not have are deleted.
        inputs: The files that must not be replaced.
    """
    figures = render_figures(comparisons)
    files = {name: render(table).encode() for name, render in _TABLE_FILES.items()}
    files[PAGE_FILE] = _render_page(comparisons, table, figures).encode()
    for figure in figures:
        files |= {f"figures/{figure.name}.{suffix}": data for suffix, data in figure.files.items()}
    # Scoring can take hours, so the directory may have changed since the caller validated it.
    validate_report_directory(directory, overwrite, inputs)
    for stale_name in _list_previous_figures(directory) - files.keys():
        (directory / stale_name).unlink(missing_ok=True)
    first, *others = map(_serialize_comparison, comparisons)
    scores = first | {"other_inputs": others, "files": [_SCORES_FILE, *files]}
    write_json(directory / _SCORES_FILE, scores)
    for name, data in files.items():
        with write_output_file(directory / name, overwrite, inputs) as temporary_path:
            temporary_path.write_bytes(data)
