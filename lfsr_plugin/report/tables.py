"""The contents of the comparison table, independent of the output format."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean

from lfsr_plugin.evaluation.comparison import Comparison, MethodResult
from lfsr_plugin.evaluation.published import PublishedRow
from lfsr_plugin.metrics.aggregation import (
    Means,
    compute_overall_means,
    compute_paired_difference,
    compute_set_means,
    compute_std,
)
from lfsr_plugin.report.captions import build_notes, list_varying_settings

_HIGHER_IS_BETTER, _LOWER_IS_BETTER = 1, -1
# The (title, decimals, direction) of each metric's column.
_PER_SET_METRICS = {
    "psnr": ("PSNR", 3, _HIGHER_IS_BETTER),
    "ssim": ("SSIM", 4, _HIGHER_IS_BETTER),
    "ssim_benchmark": ("SSIM-b", 4, _HIGHER_IS_BETTER),
    "psnr_rgb": ("RGB PSNR", 3, _HIGHER_IS_BETTER),
    "lpips": ("LPIPS", 4, _LOWER_IS_BETTER),
    "disparity_mse": ("Disp. MSE", 3, _LOWER_IS_BETTER),
    "bad_pixels": ("BadPix", 2, _LOWER_IS_BETTER),
}
_OVERALL_METRICS = _PER_SET_METRICS | {"epi_ssim": ("EPI", 4, _HIGHER_IS_BETTER)}


@dataclass(frozen=True)
class Number:
    """A numeric cell.

    Attributes:
        value: The value, or its mean over runs.
        std: The standard deviation over runs, if there are several.
        max_decimals: Limits a published value to the precision of its source.
    """

    value: float
    std: float | None = None
    max_decimals: int = 99


Cell = str | Number | None


@dataclass(frozen=True)
class Column:
    """A column of the table.

    Attributes:
        key: The name of the metric or quantity.
        title: The heading within `group`.
        decimals: The number of decimals to print.
        direction: 1 if higher is better, -1 if lower is better, 0 if the column is not ranked.
        group: The heading that spans adjacent columns.
        set_name: The set of a per-set metric; None for the mean of sets and for other columns.
    """

    key: str
    title: str
    decimals: int = 2
    direction: int = 0
    group: str = ""
    set_name: str | None = None

    @property
    def heading(self) -> str:
        """The group and the title, for formats with one header row."""
        return f"{self.group} {self.title}".strip()


@dataclass
class Row:
    """One method's row.

    Attributes:
        settings: The scale, grid and input degradation. Rows that share them form a block.
        cells: The cells, by (`Column.key`, `Column.set_name`).
    """

    settings: dict[str, str]
    cells: dict[tuple[str, str | None], Cell] = field(default_factory=dict)

    def __getitem__(self, column: Column) -> Cell:
        return self.cells.get((column.key, column.set_name))

    def set_cells(self, **values: str | float | None) -> None:
        """Set cells that belong to no set, by column key."""
        for key, value in values.items():
            self.cells[key, None] = Number(value) if isinstance(value, int | float) else value

    def format_value_and_std(self, column: Column) -> tuple[str, str]:
        """Format a cell's value ("-" if missing) and its standard deviation ("" if missing)."""
        cell = self[column]
        if not isinstance(cell, Number):
            return cell or "-", ""
        decimals = min(column.decimals, cell.max_decimals)
        std = "" if cell.std is None else f"{cell.std:.{decimals}f}"
        # Round half up: the float nearest to a published 27.715 is below it, but must print 27.72.
        return f"{cell.value * (1 + 1e-12):.{decimals}f}", std

    def format_cell(self, column: Column, plus_minus: str = " ± ") -> str:
        """Format a cell's value, followed by `plus_minus` and its standard deviation, if any."""
        return plus_minus.join(filter(None, self.format_value_and_std(column)))


@dataclass
class Table:
    """The comparison table. `notes` describes the protocol; a column's note is under its key."""

    columns: list[Column]
    rows: list[Row]
    notes: dict[str, str]

    @property
    def protocol(self) -> str:
        """All notes as one paragraph."""
        return " ".join(self.notes.values())

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """The heading and the column count of each group of adjacent columns."""
        groups = groupby(self.columns, lambda column: column.group)
        return [(heading, len(list(columns))) for heading, columns in groups]

    def get_rank(self, row: Row, column: Column) -> int | None:
        """Return the dense rank of a cell's rounded value among the rows of its block.

        The best has rank 1. The result is None if there is nothing to rank the cell against.
        """

        def get_score(candidate: Row) -> float:
            return column.direction * float(candidate.format_value_and_std(column)[0])

        if not column.direction or row[column] is None or math.isnan(get_score(row)):
            return None
        block = [other for other in self.rows if other.settings == row.settings]
        scores = [get_score(other) for other in block if other[column] is not None]
        if len(scores) < 2:
            return None
        return 1 + len({score for score in scores if score > get_score(row)})


def _build_measured_row(comparison: Comparison, result: MethodResult) -> Row:
    row, baseline = Row(comparison.settings), comparison.results[0]
    means_by_run: list[dict[str | None, Means]] = [
        dict([(None, compute_overall_means(run)), *compute_set_means(run).items()])
        for run in result.runs
    ]
    for set_name in means_by_run[0]:
        runs = [means[set_name] for means in means_by_run]
        std = compute_std(runs)
        for metric in runs[0]:
            row.cells[metric, set_name] = Number(fmean(r[metric] for r in runs), std.get(metric))
    row.set_cells(method=result.method.name, runs=len(result.runs), **row.settings)
    if result is not baseline and comparison.is_scored:
        gain = compute_paired_difference(result.scenes, baseline.scenes, "psnr")
        row.set_cells(gain=gain.mean, gain_low=gain.low, gain_high=gain.high)
    if result.seconds:
        row.set_cells(seconds=fmean(result.seconds))
    if cost := result.cost:
        row.set_cells(
            parameters=cost.parameters / 1e6,
            multiply_adds=cost.multiply_adds / 1e9,
            executed_multiply_adds=cost.executed_multiply_adds / 1e9,
            fvcore_operations=cost.fvcore_operations / 1e9,
            ntire_limits=cost.ntire_limits,
        )
    return row


def _parse_number(text: str) -> Number:
    return Number(float(text), max_decimals=len(text.partition(".")[2]))


def _build_published_row(comparison: Comparison, source: PublishedRow) -> Row:
    row = Row(comparison.settings)
    row.set_cells(method=f"{source.method} (quoted)", source=source.source, **row.settings)
    row.cells["parameters", None] = _parse_number(source.parameters) if source.parameters else None
    for index, metric in enumerate(("psnr", "ssim_benchmark")):
        numbers = {name: _parse_number(scores[index]) for name, scores in source.scores.items()}
        row.cells.update({(metric, set_name): number for set_name, number in numbers.items()})
        if numbers.keys() == compute_set_means(comparison.results[0].scenes).keys():
            decimals = min(number.max_decimals for number in numbers.values())
            mean = fmean(number.value for number in numbers.values())
            row.cells[metric, None] = Number(mean, max_decimals=decimals)
    return row


def _iter_columns(comparisons: Sequence[Comparison]) -> Iterator[Column]:
    results = [result for comparison in comparisons for result in comparison.results]
    set_names, scored = list(compute_set_means(results[0].scenes)), results[0].scenes[0].views
    yield Column("method", "Method")
    for key in list_varying_settings(comparisons):
        yield Column(key, key.capitalize())
    if any(len(result.runs) > 1 for result in results):
        yield Column("runs", "Runs", decimals=0)
    overall_heading = "Mean of sets" if len(set_names) > 1 else set_names[0]
    for set_name in [*set_names, None] if len(set_names) > 1 else [None]:
        for key, style in (_PER_SET_METRICS if set_name else _OVERALL_METRICS).items():
            if key in scored:
                yield Column(key, *style, group=set_name or overall_heading, set_name=set_name)
    if scored and len(results) > len(comparisons):
        for key, title in {"gain": "dB", "gain_low": "low", "gain_high": "high"}.items():
            yield Column(key, title, decimals=3, group="PSNR gain")
    yield Column("parameters", "Params (M)", decimals=3)
    yield Column("multiply_adds", "counted", group="Mult-adds (G)")
    yield Column("executed_multiply_adds", "executed", group="Mult-adds (G)")
    if not comparisons[0].is_angular:
        yield Column("fvcore_operations", "fvcore", group="Mult-adds (G)")
    yield Column("seconds", "s/scene")
    if not comparisons[0].is_angular:
        yield Column("ntire_limits", "NTIRE limits")
    if any(comparison.published.rows for comparison in comparisons):
        yield Column("source", "Quoted from")


def build_table(comparisons: Sequence[Comparison]) -> Table:
    """Build a table with one block of rows per comparison: published rows, then measured rows."""
    rows = []
    for comparison in comparisons:
        rows += [_build_published_row(comparison, row) for row in comparison.published.rows]
        rows += [_build_measured_row(comparison, result) for result in comparison.results]
    return Table(list(_iter_columns(comparisons)), rows, build_notes(comparisons))
