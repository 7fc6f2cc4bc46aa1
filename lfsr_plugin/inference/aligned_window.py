"""A window of views with an `Alignment` applied: reordered, shifted and gain-corrected."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.geometry.alignment import Alignment
from lfsr_plugin.lightfield.grid import View
from lfsr_plugin.lightfield.layout import to_tensor


@dataclass
class AlignedWindow:
    """Views at integer offsets in a common frame, which is padded so that no pixel is cropped."""

    samples: np.ndarray
    """The (U, V, H, W, C) views, reordered but otherwise unchanged."""
    offsets: np.ndarray
    """(U, V, 2): the (y, x) position of each view's top-left pixel in the frame."""
    gains: np.ndarray
    """(U, V, C): the gain of each view in each channel; all are 0 for a blank view."""

    @classmethod
    def from_light_field(
        cls, lf: np.ndarray, alignment: Alignment, window: tuple[slice, slice]
    ) -> Self:
        """Select `window` of the aligned grid from `lf`, (U, V, H, W, C) in its stored order."""
        shifts = alignment.shifts[window]
        samples = lf[np.divmod(alignment.order[window], lf.shape[1])]
        return cls(samples, shifts.max((0, 1)) - shifts, alignment.gains[window])

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the frame."""
        height, width = self.offsets.max((0, 1)) + self.samples.shape[2:4]
        return int(height), int(width)

    def get_crop_box(self, view: View, scale: int = 1) -> tuple[slice, slice]:
        """Return the rows and columns that `view` occupies in the frame upscaled by `scale`."""
        top, left = self.offsets[view] * scale
        height, width = self.samples.shape[2:4]
        return slice(top, top + height * scale), slice(left, left + width * scale)

    def to_tensor(self, device: torch.device) -> Tensor:
        """Return the aligned views as a (C, U, V, H, W) tensor with the size of the frame.

        Padding and blank views are filled with the mean of the views that cover each pixel.
        """
        lf = to_tensor(self.samples, device)
        if not self.offsets.any() and (self.gains == 1).all():
            return lf
        grid, gains = self.gains.shape[:2], lf.new_tensor(self.gains)[..., None, None]
        valid_views = [view for view in np.ndindex(grid) if self.gains[view].any()]
        images = {view: lf[:, *view] / gains[view] for view in valid_views}
        total, count = lf.new_zeros(len(lf), *self.size), lf.new_zeros(self.size)
        for view, image in images.items():
            total[:, *self.get_crop_box(view)] += image
            count[self.get_crop_box(view)] += 1
        aligned = (total / count.clamp(min=1))[:, None, None].repeat(1, *grid, 1, 1)
        for view, image in images.items():
            aligned[:, *view, *self.get_crop_box(view)] = image
        return aligned
