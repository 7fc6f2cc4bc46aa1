"""Cropping the region of a scene where the methods differ most, or a chosen one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from lfsr_plugin.data.base import Example
from lfsr_plugin.evaluation.scoring import (
    ANGULAR_BORDER,
    get_scene_label,
    get_synthesized_mask,
    is_angular,
    to_display_view,
)
from lfsr_plugin.lightfield.color import to_luma
from lfsr_plugin.metrics import score_views

_CROP_SIZE = 64
_SLIDER_CROP_SIZE = 320

Box = tuple[slice, slice]


def get_crop_box(shape: Sequence[int], center: Sequence[int], size: int | Sequence[int]) -> Box:
    """Return the row and column slices of a box, shifted and then clipped to fit an image.

    Args:
        shape: The shape of the image, (H, W, ...).
        center: The (y, x) center of the box.
        size: The (height, width) of the box, or one integer for a square.
    """
    height, width = (size, size) if isinstance(size, int) else size
    top = max(0, min(center[0] - height // 2, shape[0] - height))
    left = max(0, min(center[1] - width // 2, shape[1] - width))
    return slice(top, min(top + height, shape[0])), slice(left, min(left + width, shape[1]))


def _select_view_index(input_count: int, count: int) -> int:
    """Return the central index of a view axis; in angular SR, the nearest synthesized one."""
    indices = np.flatnonzero(get_synthesized_mask((input_count, 1), (count, 1)))
    return int(min(indices, key=lambda index: abs(index - count // 2), default=count // 2))


@dataclass
class CentralViews:
    """The part of a light field that stays in memory until every method has run.

    Attributes:
        row: The central row of views, (V, H, W, C), uint8.
        view_index: The (u, v) of the central view; in angular SR, of the nearest synthesized one.
        luma: The luma of that view as it is scored, (H, W, 1).
        disparity: The disparity of the central view, (H, W), if disparity is scored.
    """

    row: np.ndarray
    view_index: tuple[int, int]
    luma: np.ndarray
    disparity: np.ndarray | None

    @classmethod
    def from_light_field(
        cls, example: Example, lf: np.ndarray, disparity: np.ndarray | None = None
    ) -> Self:
        """Copy from `lf`, (U, V, H, W, C), a result for `example` or its ground truth."""
        u, v = map(_select_view_index, example.lq.shape[:2], lf.shape[:2])
        row = [to_display_view(example, lf, (u, column)) for column in range(lf.shape[1])]
        return cls(np.stack(row), (u, v), to_luma(lf[u, v]).copy(), disparity)

    @classmethod
    def from_input(cls, example: Example, scale: int) -> Self:
        """Upsample the input of `example` by `scale` with nearest-neighbor interpolation."""
        views = cls.from_light_field(example, example.lq)
        row, luma = (a.repeat(scale, -3).repeat(scale, -2) for a in (views.row, views.luma))
        return cls(row, views.view_index, luma, None)

    @property
    def view(self) -> np.ndarray:
        """The view at `view_index`, (H, W, C), uint8."""
        return self.row[self.view_index[1]]


@dataclass
class Panel:
    """The images of one method, or of the reference, for one scene.

    Attributes:
        name: The name of the method.
        crop: The crop of the central view, (h, w, C), uint8.
        epipolar_slice: The horizontal epipolar slice through the crop, (V, w, C), uint8.
        slider_crop: A larger crop with the same center, for the slider in `report.html`.
        scores: The (PSNR, benchmark SSIM) of `crop`, or None if it has no ground truth.
        error: In angular SR, the absolute luma error of the view without its border, (h, w).
        disparity: The disparity of the full view, (H, W), if disparity is scored.
    """

    name: str
    crop: np.ndarray
    epipolar_slice: np.ndarray
    slider_crop: np.ndarray
    scores: tuple[float, float] | None
    error: np.ndarray | None
    disparity: np.ndarray | None


@dataclass
class SceneCrops:
    """The crops of all methods for one scene.

    Attributes:
        label: "<set>/<scene>".
        scene_index: The index of the scene in its dataset.
        variance: The local variance of luma across methods at `center`.
        view_index: The (u, v) index of the cropped view.
        reference_view: That view of the ground truth, or else of the input, (H, W, C), uint8.
        center: The (y, x) center of the crops.
        box: The position of the crops in `reference_view`.
        panels: One per method, followed by the ground truth or the input.
    """

    label: str
    scene_index: int
    variance: float
    view_index: tuple[int, int]
    reference_view: np.ndarray
    center: tuple[int, int]
    box: Box
    panels: list[Panel]


def select_crops(
    example: Example,
    scene_index: int,
    views_by_method: Mapping[str, CentralViews],
    reference: CentralViews,
    center: tuple[int, int] | None = None,
) -> SceneCrops:
    """Crop the same region from every method's central view.

    Args:
        example: The scene.
        scene_index: Its index in the dataset.
        views_by_method: The results, by method name.
        reference: The ground truth or, if there is none, the input.
        center: The (y, x) center of the crops. Default: where the local variance across methods
            is highest. A single method is compared with `reference`.
    """
    has_gt, has_border = example.gt is not None, is_angular(example, example.gt)
    inner = (slice(ANGULAR_BORDER, -ANGULAR_BORDER) if has_border else slice(None),) * 2
    compared = [*views_by_method.values()] + ([] if len(views_by_method) > 1 else [reference])
    pixel_variance = np.zeros(reference.luma.shape[:2], np.float32)
    pixel_variance[inner] = np.var([views.luma[*inner, 0] for views in compared], axis=0)
    variance = cv2.blur(pixel_variance, (_CROP_SIZE // 2,) * 2, borderType=cv2.BORDER_CONSTANT)
    y, x = map(int, center or np.unravel_index(variance.argmax(), variance.shape))
    box = get_crop_box(variance.shape, (y, x), _CROP_SIZE)
    slider_box = get_crop_box(variance.shape, (y, x), _SLIDER_CROP_SIZE)

    def make_panel(name: str, views: CentralViews) -> Panel:
        images = views.view[box], views.row[:, y, box[1]], views.view[slider_box]
        crop, epipolar_slice, slider_crop = (image.copy() for image in images)
        panel = Panel(name, crop, epipolar_slice, slider_crop, None, None, views.disparity)
        if has_gt and views is not reference:
            scores = score_views(views.luma[box][None, None], reference.luma[box][None, None])
            panel.scores = scores["psnr"].item(), scores["ssim_benchmark"].item()
            panel.error = np.abs(views.luma - reference.luma)[*inner, 0] if has_border else None
        return panel

    panels = [make_panel(*item) for item in views_by_method.items()]
    return SceneCrops(
        label=get_scene_label(example),
        scene_index=scene_index,
        variance=float(variance[y, x]),
        view_index=reference.view_index,
        reference_view=reference.view.copy(),
        center=(y, x),
        box=box,
        panels=[*panels, make_panel("ground truth" if has_gt else "input", reference)],
    )
