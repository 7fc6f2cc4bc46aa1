"""The figures that plot scores, and the rendering of all figures to PNG and PDF."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from natsort import natsorted

from lfsr_plugin.evaluation.comparison import ADDED_DISPARITIES, Comparison, MethodResult
from lfsr_plugin.metrics.aggregation import compute_overall_means
from lfsr_plugin.report import image_figures
from lfsr_plugin.report.captions import get_block_label
from lfsr_plugin.report.image_figures import PANEL_INCHES, wrap_label

FIGURE_FORMATS = ("png", "pdf")
_MARKERS = "osD^vP*Xph"
_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # Method and scene names may contain dollar signs.
    "text.usetex": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}


def _list_first_degradations(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Return the first scored comparison of each scale and grid."""
    firsts: dict[tuple[str, str], Comparison] = {}
    for comparison in comparisons:
        if comparison.is_scored:
            settings = comparison.settings
            firsts.setdefault((settings["scale"], settings["views"]), comparison)
    return list(firsts.values())


def _get_style(comparisons: Sequence[Comparison], result: MethodResult) -> dict[str, Any]:
    """Return the label, color and marker of a method, which are the same in every figure."""
    names = dict.fromkeys(r.method.name for comparison in comparisons for r in comparison.results)
    index = list(names).index(result.method.name)
    # The leading space stops Matplotlib from hiding a label that starts with an underscore.
    label = f" {wrap_label(result.method.name)}"
    return {"label": label, "color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)]}


def _add_legend(figure: Figure) -> Figure:
    """Return `figure` with one legend entry per method, in the order of the table."""
    lines = {line.get_color(): line for axes in figure.axes for line in axes.lines}
    lines = dict(natsorted(lines.items()))
    figure.legend(handles=list(lines.values()), loc="outside right center", frameon=False)
    return figure


def _set_x_ticks(axes: Axes) -> None:
    """Use a few decimal tick labels, on a logarithmic scale if the data range is wide."""
    low, high = axes.dataLim.intervalx
    if not axes.lines:
        axes.set_xticks([])
    elif low > 0 and high > 5 * low:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 50 * low else (1, 2, 5)))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter("{x:g}")


def _average_psnr_maps(result: MethodResult) -> np.ma.MaskedArray:
    """Average over the scenes with the first scene's grid, masking the views that are inputs."""
    first = result.scenes[0]
    maps = [scene.views["psnr"] for scene in result.scenes if scene.size[:2] == first.size[:2]]
    mask = False if first.scored_views is None else ~first.scored_views
    return np.ma.masked_array(np.nan_to_num(np.mean(maps, axis=0), posinf=100), mask)


def plot_psnr_by_view(comparisons: Sequence[Comparison]) -> Figure | None:
    """Plot each method's (U, V) map of PSNR, with colors relative to the mean of that map."""
    if not (blocks := _list_first_degradations(comparisons)):
        return None
    psnr_maps = [[_average_psnr_maps(result) for result in block.results] for block in blocks]
    all_maps = [psnr for row in psnr_maps for psnr in row]
    color_limit = 1.5 * (max(np.abs(psnr - psnr.mean()).max() for psnr in all_maps) or 1)
    side = PANEL_INCHES * max(1, max(max(psnr.shape) for psnr in all_maps) / 7)
    column_count = max(map(len, psnr_maps))
    figure = Figure(figsize=(1.1 * side * column_count + 1.1, 1.35 * side * len(blocks)))
    axes_grid = figure.subplots(len(blocks), column_count, squeeze=False)
    for block, row, axes_row in zip(blocks, psnr_maps, axes_grid, strict=True):
        axes_row[0].set_ylabel(get_block_label(block, blocks))
        for axes in axes_row[len(row) :]:
            axes.set_visible(False)
        for result, psnr, axes in zip(block.results, row, axes_row, strict=False):
            image = axes.imshow(psnr - psnr.mean(), "RdBu", vmin=-color_limit, vmax=color_limit)
            statistics = f"std {psnr.std():.2f}, range {psnr.max() - psnr.min():.2f} dB"
            axes.set(xticks=[], yticks=[], frame_on=False, xlabel=statistics)
            axes.set_title(wrap_label(result.method.name))
            font_size = 33 * side / PANEL_INCHES / max(*psnr.shape, 4)
            for (u, v), value in np.ma.ndenumerate(psnr) if max(psnr.shape) <= 9 else ():
                label = axes.text(v, u, f"{value:.2f}", ha="center", va="center", size=font_size)
                label.set_in_layout(False)
    shrink = 0.7 / len(blocks)
    figure.colorbar(image, ax=axes_grid, shrink=shrink, label="PSNR minus its mean (dB)")
    return figure


def plot_psnr_by_cost(comparisons: Sequence[Comparison]) -> Figure | None:
    """Plot PSNR against multiply-adds, time and SSIM, in one row per scale and grid."""
    if not (blocks := _list_first_degradations(comparisons)):
        return None
    figure = Figure(figsize=(10, 2.8 * len(blocks)))
    axes_grid = figure.subplots(len(blocks), 3, sharey="row", squeeze=False)
    for block, (count_axes, time_axes, ssim_axes) in zip(blocks, axes_grid, strict=True):
        for result in block.results:
            means, style = compute_overall_means(result.scenes), _get_style(comparisons, result)
            ssim_axes.plot(means["ssim_benchmark"], means["psnr"], **style)
            if result.cost:
                count_axes.plot(result.cost.multiply_adds / 1e9, means["psnr"], **style)
            if result.seconds:
                time_axes.plot(np.mean(result.seconds), means["psnr"], **style)
        count_axes.set(xlabel="Multiply-adds on 32x32 views (G)", ylabel="PSNR (dB)")
        time_axes.set(xlabel="Seconds per scene", title=get_block_label(block, blocks))
        ssim_axes.set(xlabel="SSIM-b")
        for axes in (count_axes, time_axes, ssim_axes):
            _set_x_ticks(axes)
    return _add_legend(figure)


def plot_psnr_by_disparity(comparisons: Sequence[Comparison]) -> Figure | None:
    """Plot PSNR against added disparity; return None if no sheared scene was scored."""
    if not (results := [result for result in comparisons[0].results if result.sheared_psnrs]):
        return None
    figure = Figure(figsize=(6, 3))
    axes = figure.subplots()
    for result in results:
        psnrs = np.mean(result.sheared_psnrs, axis=0)
        axes.plot(ADDED_DISPARITIES, psnrs, **_get_style(comparisons, result))
    axes.set(xlabel="Added disparity (ground-truth pixels per view)", ylabel="PSNR (dB)")
    axes.set_xticks(ADDED_DISPARITIES)
    return _add_legend(figure)


def plot_psnr_by_degradation(comparisons: Sequence[Comparison]) -> Figure | None:
    """Plot PSNR for each block of the table; return None if there is only one degradation."""
    if len({comparison.input_name for comparison in comparisons}) < 2:
        return None
    figure = Figure(figsize=(3 + 0.75 * len(comparisons), 3.2))
    axes = figure.subplots()
    for position, comparison in enumerate(comparisons):
        for result in comparison.results:
            axes.plot(position, result.mean_psnr, **_get_style(comparisons, result))
    labels = [get_block_label(c, comparisons).replace(", ", "\n") for c in comparisons]
    axes.set_xticks(range(len(comparisons)), labels)
    axes.set(ylabel="PSNR (dB)", xlim=(-0.5, len(comparisons) - 0.5))
    axes.grid(axis="x", color="0.9")
    return _add_legend(figure)


FIGURES = {
    "crops": (
        image_figures.draw_crops,
        "Crops",
        "Each is above a horizontal epipolar image and, if there is ground truth, its PSNR/SSIM-b.",
    ),
    "error_maps": (
        image_figures.draw_error_maps,
        "Error maps",
        "The error and PSNR of the synthesized view nearest to the center, without its border.",
    ),
    "degradations": (
        plot_psnr_by_degradation,
        "PSNR by degradation",
        "The figures below are for the first degradation.",
    ),
    "view_maps": (plot_psnr_by_view, "PSNR of each view", "Averaged over the scenes of the table."),
    "cost": (plot_psnr_by_cost, "PSNR against cost and SSIM", "Times exclude reading and scoring."),
    "disparity": (
        plot_psnr_by_disparity,
        "PSNR against added disparity",
        "For the first block: a central crop of each set's first scene, sheared, then degraded.",
    ),
    "depth": (
        image_figures.draw_disparity_maps,
        "Disparity maps",
        "The disparity estimated from each result of the first block, above its error.",
    ),
    "attribution": (
        image_figures.draw_attribution,
        "Attribution maps",
        "The sensitivity of the marked patch of the central view to each pixel of each input view.",
    ),
}
"""The (function, title, caption) of each figure, by its file name under `figures/`."""


@dataclass
class RenderedFigure:
    """A figure of `FIGURES`. `files` holds its encoded bytes for each of `FIGURE_FORMATS`."""

    name: str
    title: str
    caption: str
    files: dict[str, bytes]


def _encode_figure(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=150)
    figure.set_layout_engine("none")  # The other formats reuse this layout, which is slow.
    return buffer.getvalue()


def render_figures(comparisons: Sequence[Comparison]) -> list[RenderedFigure]:
    """Render each figure of `FIGURES` for which `comparisons` has data."""
    rendered = []
    # Matplotlib warns of glyphs that its font lacks. The HTML table shows such names correctly.
    ignore_missing_glyphs = warnings.catch_warnings(action="ignore", category=UserWarning)
    with matplotlib.rc_context(_RC_PARAMS), ignore_missing_glyphs:
        for name, (draw, title, caption) in FIGURES.items():
            if figure := draw(comparisons):
                files = {suffix: _encode_figure(figure, suffix) for suffix in FIGURE_FORMATS}
                rendered.append(RenderedFigure(name, title, caption, files))
    return rendered
