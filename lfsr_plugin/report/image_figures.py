"""The figures that show images: crops, and maps of error, disparity and attribution."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from einops import rearrange
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from lfsr_plugin.evaluation.comparison import Comparison
from lfsr_plugin.evaluation.crops import Box, Panel, SceneCrops
from lfsr_plugin.evaluation.disparity_error import BAD_PIXEL_THRESHOLD
from lfsr_plugin.evaluation.scoring import ANGULAR_BORDER
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.metrics.psnr_ssim import compute_psnr
from lfsr_plugin.report.captions import get_block_label

PANEL_INCHES = 1.9
_MIN_ATTRIBUTION = 1e-4  # The lower end of the logarithmic color scale, relative to the maximum.
_MAX_DISPARITY_SCENES = 2
_MAX_LUMA_ERROR = 0.1  # The upper end of the color scale of error maps.


def wrap_label(label: str, width: int = 22) -> str:
    """Wrap `label` to at most two lines of `width` characters."""
    return "\n".join(textwrap.wrap(label, width, max_lines=2))


def _wrap_scene_label(label: str) -> str:
    return wrap_label(label.replace("/", " / "))


def _draw_image(axes: Axes, image: np.ndarray, outline: Box | None = None) -> None:
    interpolation = "antialiased" if len(image) > 128 else "nearest"
    image = convert_dtype(image, np.uint8)
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation=interpolation)
    axes.set(xticks=[], yticks=[], frame_on=False, anchor="N")
    if outline:
        y, x = outline
        corner, size = (x.start - 0.5, y.start - 0.5), (x.stop - x.start, y.stop - y.start)
        axes.add_patch(Rectangle(corner, *size, fill=False, color="red", clip_on=False))


def _list_crop_rows(comparisons: Sequence[Comparison]) -> list[tuple[str, SceneCrops]]:
    """Return the label and crops of each row: one per block, unless the crops were chosen."""
    is_chosen = comparisons[0].has_chosen_crops
    count = None if is_chosen or len(comparisons) == 1 else 1
    return [
        (
            f"{_wrap_scene_label(crops.label)}\n{wrap_label(get_block_label(c, comparisons), 28)}",
            crops,
        )
        for c in comparisons
        for crops in c.crops[:count]
    ]


def _iter_panel_rows(
    figure: Figure, rows: Sequence[tuple[str, SceneCrops]], column_count: int
) -> Iterator[tuple[str, SceneCrops, Axes, list[tuple[Panel, Axes]]]]:
    """Yield each row's label, crops, first axes and titled panels. Unused axes are hidden."""
    previous_names: list[str] = []
    axes_grid = figure.subplots(len(rows), column_count, squeeze=False)
    for (label, crops), (first_axes, *panel_axes) in zip(rows, axes_grid, strict=True):
        panels = list(zip(crops.panels, panel_axes, strict=False))
        for axes in panel_axes[len(panels) :]:
            axes.set_visible(False)
        names = [panel.name for panel in crops.panels]
        for panel, axes in panels if names != previous_names else ():
            axes.set_title(wrap_label(panel.name))
        previous_names = names
        yield label.strip(), crops, first_axes, panels


def draw_crops(comparisons: Sequence[Comparison]) -> Figure:
    """Draw each method's crops: of several scenes, or of one scene per block of the table."""
    rows = _list_crop_rows(comparisons)
    column_count = 1 + max(len(crops.panels) for _, crops in rows)
    figure = Figure(figsize=(PANEL_INCHES * column_count, 1.4 * PANEL_INCHES * len(rows) + 0.2))
    for label, crops, overview_axes, panels in _iter_panel_rows(figure, rows, column_count):
        _draw_image(overview_axes, crops.reference_view, crops.box)
        overview_axes.set_xlabel(label)
        for panel, axes in panels:
            gap = np.full((2, *panel.crop.shape[1:]), 255, np.uint8)
            _draw_image(axes, np.vstack([panel.crop, gap, panel.epipolar_slice.repeat(2, axis=0)]))
            axes.set_xlabel("{:.2f} dB / {:.4f}".format(*panel.scores) if panel.scores else "")
    return figure


def draw_error_maps(comparisons: Sequence[Comparison]) -> Figure | None:
    """Draw each method's error in a synthesized view; return None except in angular SR."""
    if not comparisons[0].is_angular:
        return None
    rows_by_label = dict(_list_crop_rows(comparisons))
    rows = [(label, replace(c, panels=c.panels[:-1])) for label, c in rows_by_label.items()]
    column_count = 1 + max(len(crops.panels) for _, crops in rows)
    figure = Figure(figsize=(PANEL_INCHES * column_count + 0.9, 1.35 * PANEL_INCHES * len(rows)))
    for label, crops, view_axes, panels in _iter_panel_rows(figure, rows, column_count):
        inner = slice(ANGULAR_BORDER, -ANGULAR_BORDER)
        _draw_image(view_axes, crops.reference_view[inner, inner])
        view_axes.set(title=f"view {crops.view_index}", xlabel=label)
        for panel, axes in panels:
            assert panel.error is not None
            image = axes.imshow(panel.error, "magma", vmin=0, vmax=_MAX_LUMA_ERROR)
            psnr = float(compute_psnr(panel.error, np.zeros_like(panel.error)))
            axes.set(xticks=[], yticks=[], frame_on=False, anchor="N", xlabel=f"{psnr:.2f} dB")
        figure.colorbar(image, axes.inset_axes((1.05, 0, 0.06, 1)), label="Absolute luma error")
    return figure


def _draw_disparity_rows(
    crops: SceneCrops, has_gt_disparity: bool, map_row: Sequence[Axes], error_row: Sequence[Axes]
) -> None:
    *panels, gt = crops.panels
    assert gt.disparity is not None
    threshold = BAD_PIXEL_THRESHOLD
    low, high = np.percentile(gt.disparity, [1, 99])
    norm = Normalize(low - threshold, high + threshold)
    map_image = map_row[0].imshow(gt.disparity, "viridis", norm)
    map_row[0].set_title("ground truth" if has_gt_disparity else "ground-truth views")
    _draw_image(error_row[0], crops.reference_view)
    error_row[0].set_xlabel(_wrap_scene_label(crops.label))
    for panel, map_axes, error_axes in zip(panels, map_row[1:], error_row[1:], strict=True):
        assert panel.disparity is not None
        map_axes.imshow(panel.disparity, "viridis", norm)
        map_axes.set_title(wrap_label(panel.name))
        error = np.abs(panel.disparity - gt.disparity)
        error_image = error_axes.imshow(error, "magma", vmin=0, vmax=3 * threshold)
        error_axes.set_xlabel(f"BadPix({threshold}): {(error > threshold).mean():.1%}")
    colorbars = (map_image, map_row, "Pixels per view"), (error_image, error_row, "Absolute error")
    for image, row, label in colorbars:
        for axes in row:
            axes.set(xticks=[], yticks=[], frame_on=False, anchor="C")
        row[-1].figure.colorbar(image, row[-1].inset_axes((1.05, 0, 0.06, 1)), label=label)


def draw_disparity_maps(comparisons: Sequence[Comparison]) -> Figure | None:
    """Draw each method's disparity map above its error; return None if disparity is not scored."""
    scenes = comparisons[0].crops[:_MAX_DISPARITY_SCENES]
    if scenes[0].panels[0].disparity is None:
        return None
    column_count = len(scenes[0].panels)
    shapes = [crops.reference_view.shape for crops in scenes for _ in range(2)]
    heights = [PANEL_INCHES * shape[0] / shape[1] + 0.3 for shape in shapes]
    figure = Figure(figsize=(PANEL_INCHES * column_count + 0.9, sum(heights)))
    rows = figure.subplots(len(heights), column_count, height_ratios=[h - 0.3 for h in heights])
    for crops, map_row, error_row in zip(scenes, rows[::2], rows[1::2], strict=True):
        has_gt_disparity = crops.label in comparisons[0].gt_disparity_scenes
        _draw_disparity_rows(crops, has_gt_disparity, map_row, error_row)
    return figure


def draw_attribution(comparisons: Sequence[Comparison]) -> Figure | None:
    """Draw each network's attribution map as a mosaic of views; return None if there are none."""
    attribution = comparisons[0].attribution
    if not attribution or not attribution.maps:
        return None
    column_count = 1 + len(attribution.maps)
    figure = Figure(figsize=(1.3 * PANEL_INCHES * column_count + 0.8, 1.3 * PANEL_INCHES + 0.7))
    gt_axes, *map_axes = figure.subplots(1, column_count)
    _draw_image(gt_axes, attribution.gt_crop, attribution.patch)
    gt_axes.set(anchor="C", title="ground truth", xlabel=_wrap_scene_label(attribution.label))
    image = None
    for (name, heatmap), axes in zip(attribution.maps.items(), map_axes, strict=True):
        axes.set(xticks=[], yticks=[], frame_on=False, title=wrap_label(name))
        if heatmap is None or not heatmap.any():
            axes.set(aspect=1, xlabel="no input gradient")
            continue
        normalized = np.maximum(heatmap / heatmap.max(), _MIN_ATTRIBUTION)
        padded = np.pad(normalized, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=np.nan)
        mosaic = rearrange(padded, "u v h w -> (u h) (v w)")[:-1, :-1]
        norm = LogNorm(_MIN_ATTRIBUTION, 1)
        image = axes.imshow(mosaic, "inferno", norm, interpolation="nearest")
        central_fraction = heatmap[len(heatmap) // 2, heatmap.shape[1] // 2].sum() / heatmap.sum()
        axes.set_xlabel(f"{max(1 - central_fraction, 0):.0%} in non-central views")
    if image:
        colorbar = figure.colorbar(image, ax=map_axes, shrink=0.7, label="Relative gradient norm")
        colorbar.ax.yaxis.set_major_formatter("{x:g}")
    return figure
