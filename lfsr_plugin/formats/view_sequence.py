"""Continuous sequences of views for quilts and previews, with synthesized views in between."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.color import convert_dtype

if TYPE_CHECKING:
    from lfsr_plugin.geometry.synthesis import ViewSynthesizer
    from lfsr_plugin.geometry.view_grid import Position

_MIN_PREVIEW_STEP_COUNT, _MAX_PREVIEW_STEP_COUNT = 24, 160


def _build_synthesizer(lf: np.ndarray, is_left_to_right: bool = False) -> "ViewSynthesizer | None":
    """Return None if `lf` cannot be calibrated, as with hand-held photos or a single view."""
    from lfsr_plugin.geometry.synthesis import ViewSynthesizer  # PyTorch is slow to import.

    try:
        return ViewSynthesizer(lf, "cpu", is_left_to_right=is_left_to_right, is_rectified=True)
    except LFError:
        return None


def _render_views(
    synthesizer: "ViewSynthesizer", positions: Sequence["Position"], lf: np.ndarray
) -> np.ndarray:
    """Return the (N, H, W, C) views at `positions`, in the dtype of `lf`."""
    views = np.empty((len(positions), *lf.shape[2:]), lf.dtype)
    with tqdm(positions, "Synthesizing views", leave=False, disable=None, delay=1) as progress_bar:
        for index, view in enumerate(synthesizer.iter_views(progress_bar)):
            views[index] = convert_dtype(view, lf.dtype)
    return views


def resample_row(lf: np.ndarray, view_count: int) -> np.ndarray:
    """Return `view_count` evenly spaced views, (N, H, W, C), of `lf`, (1, V, H, W, C).

    `lf` runs from the left camera to the right one. If it cannot be calibrated, its views are
    repeated.
    """
    if view_count == lf.shape[1]:
        return lf[0]
    step = Fraction(lf.shape[1] - 1, view_count - 1)
    if not (synthesizer := _build_synthesizer(lf, is_left_to_right=True)):
        return lf[0, [round(index * step) for index in range(view_count)]]
    return _render_views(synthesizer, [(Fraction(), i * step) for i in range(view_count)], lf)


def make_preview_frames(lf: np.ndarray) -> np.ndarray:
    """Return (N, H, W, C) frames along a snake path through all views of `lf`, (U, V, H, W, C).

    Frames are inserted until points move at most a pixel per frame, within a limit on N.
    """
    rows, columns = lf.shape[:2]
    path = [(u, v) for u in range(rows) for v in range(columns)[:: -1 if u % 2 else 1]]
    if not (synthesizer := _build_synthesizer(lf)):
        return np.stack([lf[view] for view in path])
    max_shift = max(map(abs, synthesizer.alignment.rig.disparity_range or [0]))
    subdivision = 1
    if max_shift > 1:
        subdivision = math.ceil(max(max_shift, _MIN_PREVIEW_STEP_COUNT / (len(path) - 1)))
        subdivision = max(1, min(subdivision, _MAX_PREVIEW_STEP_COUNT // (len(path) - 1)))
    positions = [
        (u + fraction * (next_u - u), v + fraction * (next_v - v))
        for (u, v), (next_u, next_v) in pairwise(path)
        for fraction in (Fraction(index, subdivision) for index in range(subdivision))
    ]
    positions.append((Fraction(path[-1][0]), Fraction(path[-1][1])))
    return _render_views(synthesizer, positions, lf)
