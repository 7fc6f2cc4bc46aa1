"""The argument and result types that all readers share."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.lightfield.alpha import append_alpha, split_alpha
from lfsr_plugin.lightfield.color import convert_dtype, to_float
from lfsr_plugin.lightfield.grid import Grid, GridLike, parse_grid
from lfsr_plugin.lightfield.validation import (
    has_highlights,
    infer_white_level,
    normalize_samples,
    validate_shape,
)


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices for a file with several interpretations. They override detection.

    Attributes:
        grid: The number of view rows and columns.
        layout: "mosaic", "lenslet" or "quilt" for an image, "uv" or "vu" for a directory, or one
            letter per axis for an array.
        key: The name of an array, a scene in a ZIP archive, or a part of the views' file names.
        views: The grid of central views that the caller uses. A directory that lacks other views
            is read as only these; any other light field is read whole.
    """

    grid: Grid | None = None
    layout: str | None = None
    key: str | None = None
    views: Grid | None = None

    @classmethod
    def from_arguments(
        cls,
        grid: GridLike | None = None,
        layout: str | None = None,
        key: str | None = None,
        views: GridLike | None = None,
    ) -> Self:
        """Parse and validate the values of `--grid`, `--layout`, `--key` and `--views`."""
        parsed_grid = None if grid is None else parse_grid(grid)
        if parsed_grid:
            validate_shape(parsed_grid)
        parsed_views = None if views is None else parse_grid(views)
        return cls(parsed_grid, layout.lower() if layout else None, key, parsed_views)


def _normalize_alpha(channel: np.ndarray) -> np.ndarray | None:
    """Return None if `channel` is opaque, unused (all zero), or out of range, as depth is."""
    with suppress(LFError):
        alpha = normalize_samples(channel)
        if alpha.any() and to_float(alpha.min()) < 1 and not has_highlights(alpha):
            return alpha
    return None


@dataclass
class DecodedLightField:
    """The samples and metadata of a light-field file.

    Attributes:
        samples: (U, V, H, W, C) with C = 1 or 3; uint8, uint16, or float32 with white at 1.
        format: A description of the file format, for display.
        view_names: The views' file names in row-major order, if each view has a file.
        lq: The low-resolution input that a BasicLFSR file stores with its ground truth.
        color_profile: The color profile of the images.
        is_left_to_right: Whether the file shows that the columns run from the left camera to the
            right one, as `left` and `right` in file names do. False means unknown.
        alpha: (U, V, H, W, 1) straight alpha with the dtype of `samples`, unless all is opaque.
        white_level: The value by which float `samples` were divided. Float outputs restore it.
        pixel_aspect_ratio: The displayed width of a pixel over its height.
    """

    samples: np.ndarray
    format: str
    view_names: list[str] = field(default_factory=list)
    lq: np.ndarray | None = None
    color_profile: ColorProfile | None = None
    is_left_to_right: bool = False
    alpha: np.ndarray | None = None
    white_level: int = 1
    pixel_aspect_ratio: float = 1

    @classmethod
    def from_stored(cls, values: np.ndarray, format: str, **metadata: Any) -> Self:
        """Normalize (U, V, H, W, C) `values` of any real dtype, with alpha last if C is 2 or 4."""
        color, alpha = split_alpha(values)
        samples = normalize_samples(color if alpha is None else color.copy("K"))
        white_level = infer_white_level(color) if samples.dtype.kind == "f" else 1
        if alpha is not None and (alpha := _normalize_alpha(alpha)) is not None:
            dtype = np.result_type(samples, alpha)
            samples, alpha = convert_dtype(samples, dtype), convert_dtype(alpha, dtype).copy()
        return cls(samples, format, alpha=alpha, white_level=white_level, **metadata)

    def stack_alpha(self) -> np.ndarray:
        """Return `samples`, with `alpha` as an additional channel if there is one."""
        return append_alpha(self.samples, self.alpha)
