"""Rendering a `Table` as terminal text, CSV, Markdown and LaTeX, with names escaped for each."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby

from lfsr_plugin.report.tables import Column, Number, Row, Table

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_LATEX_RANK_STYLES = {1: r"\textbf", 2: r"\underline"}
_LATEX_COST_HEADINGS = {"parameters": "Params (M)", "multiply_adds": "Mult-adds (G)"}
_LATEX_OPTIONAL_METRICS = ("psnr_rgb", "lpips", "disparity_mse", "bad_pixels")
# The caption has all notes but those about columns that the LaTeX table lacks.
_LATEX_OMITTED_NOTES = ("ssim", "epi_ssim", "ntire_limits", "seconds", "omissions")
_LATEX_LEGEND = (
    "PSNR/SSIM, with SSIM as light-field papers compute it (data range 2). "
    "The best is in bold and the second underlined."
)


def _replace_control_characters(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def to_text(table: Table) -> str:
    """Render `table` in aligned columns for a terminal, followed by the protocol."""
    columns = [[c.title, *(row.format_cell(c, "+-") for row in table.rows)] for c in table.columns]
    widths = [max(map(len, cells)) + 2 for cells in columns]
    header, previous_group = "", ""
    for start, column in zip(accumulate(widths, initial=0), table.columns, strict=False):
        if column.group not in ("", previous_group):
            header = f"{header[: start - 1]} ".ljust(start) + column.group
        previous_group = column.group
    rows = ["".join(map(str.ljust, cells, widths)).rstrip() for cells in zip(*columns, strict=True)]
    *lines, protocol = map(_replace_control_characters, [header, *rows, table.protocol])
    return "\n".join([*lines, "", textwrap.fill(protocol, 100, break_on_hyphens=False)])


def _escape_formula(cell: object) -> object:
    """Prefix a quote to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell


def to_csv(table: Table) -> str:
    """Render `table` as CSV, with unrounded values and separate standard deviation columns."""
    columns: list[list[object]] = []
    for column in table.columns:
        cells = [row[column] for row in table.rows]
        columns.append([column.heading, *(c.value if isinstance(c, Number) else c for c in cells)])
        stds = [cell.std if isinstance(cell, Number) else None for cell in cells]
        if any(std is not None for std in stds):
            columns.append([f"{column.heading} std", *stds])
    columns.append(["Protocol", *[table.protocol] * len(table.rows)])
    buffer = io.StringIO()
    rows = (map(_escape_formula, row) for row in zip(*columns, strict=True))
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    text = buffer.getvalue()
    # Excel detects UTF-8 only by a byte order mark.
    return text if text.isascii() else f"\ufeff{text}"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", _replace_control_characters(text))


def to_markdown(table: Table) -> str:
    """Render `table` as Markdown, with the best value of each column in bold."""

    def format_cell(row: Row, column: Column) -> str:
        text = _escape_markdown(row.format_cell(column))
        return f"**{text}**" if table.get_rank(row, column) == 1 else text

    rows = [
        [_escape_markdown(column.heading) for column in table.columns],
        ["---"] + ["---:"] * (len(table.columns) - 1),
        *([format_cell(row, column) for column in table.columns] for row in table.rows),
    ]
    body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{body}\n{_escape_markdown(table.protocol)}\n"


def _escape_latex(text: str) -> str:
    return _replace_control_characters(text).translate(str.maketrans(_LATEX_ESCAPES))


def _format_latex_number(table: Table, column: Column, row: Row) -> str:
    if row[column] is None:
        return "--"
    if column.key.startswith("psnr"):
        column = replace(column, decimals=2)
    (text, std), rank = row.format_value_and_std(column), table.get_rank(row, column)
    text = f"{_LATEX_RANK_STYLES[rank]}{{{text}}}" if rank in _LATEX_RANK_STYLES else text
    return rf"{text}{{\scriptsize$\pm${std}}}" if std else text


def _format_latex_psnr_ssim(table: Table, psnr: Column, row: Row) -> str:
    if row[psnr] is None:
        return "--"
    ssim = {c.set_name: c for c in table.columns if c.key == "ssim_benchmark"}[psnr.set_name]
    return "/".join(_format_latex_number(table, column, row) for column in (psnr, ssim))


def _format_latex_gain(table: Table, row: Row) -> str:
    mean, low, high = (row.format_cell(c) for c in table.columns if c.key.startswith("gain"))
    if mean == "-":
        return "--"
    return f"${mean}$" if low == "-" else rf"${mean}$ {{\scriptsize$[{low}, {high}]$}}"


def _select_latex_columns(table: Table) -> list[tuple[str, Callable[[Row], str]]]:
    """Return the heading and the cell formatter of each column of the LaTeX table."""
    method_column = table.columns[0]
    columns: list[tuple[str, Callable[[Row], str]]] = [
        (method_column.title, lambda row: _escape_latex(row.format_cell(method_column)))
    ]
    for column in table.columns:
        heading = _LATEX_COST_HEADINGS.get(column.key)
        if heading and any(row[column] for row in table.rows):
            columns.append((heading, partial(_format_latex_number, table, column)))
    for column in table.columns:
        if column.key == "psnr":
            columns.append((column.group, partial(_format_latex_psnr_ssim, table, column)))
        elif column.key in _LATEX_OPTIONAL_METRICS and column.set_name is None:
            columns.append((column.title, partial(_format_latex_number, table, column)))
        elif column.key == "gain":
            columns.append(("Gain (dB)", partial(_format_latex_gain, table)))
    return columns


def _format_latex_row(cells: Iterable[str]) -> str:
    text = " & ".join(cells).lstrip()
    # The preceding rule or line break would parse these characters as the start of an argument.
    prefix = "{}" if text.startswith(("[", "*", "(")) else ""
    return rf"{prefix}{text} \\"


def to_latex(table: Table) -> str:
    """Render `table` as in papers: PSNR/SSIM per set, the best in bold, the second underlined."""
    columns = _select_latex_columns(table)
    varying_keys, body = {column.key for column in table.columns}, []
    for settings, rows in groupby(table.rows, lambda row: row.settings):
        body.append(r"\midrule")
        labels = [f"{k.capitalize()}: {v}" for k, v in settings.items() if k in varying_keys]
        if labels:
            heading = rf"\emph{{{_escape_latex('; '.join(labels))}}}"
            body.append(_format_latex_row([rf"\multicolumn{{{len(columns)}}}{{l}}{{{heading}}}"]))
        body += [_format_latex_row(formatter(row) for _, formatter in columns) for row in rows]
    notes = [_LATEX_LEGEND] if "psnr" in table.notes else []
    notes += [note for key, note in table.notes.items() if key not in _LATEX_OMITTED_NOTES]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        f"% {_escape_latex(table.protocol)}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escape_latex(' '.join(notes))}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * (len(columns) - 1)}}}",
        r"\toprule",
        _format_latex_row(_escape_latex(heading) for heading, _ in columns),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
