"""The geometric model of a camera rig.

In the view at (u, v), a point of disparity d is shifted by
`d * positions[u, v] + displacements[u, v]`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Rig:
    """The positions and image offsets of the cameras, indexed by the corrected grid (U, V).

    Attributes:
        baselines: The distance between view rows and between view columns; the larger is 1.
        positions: The (y, x) of each camera in that unit, of shape (U, V, 2).
        displacements: The (dy, dx) shift of each entire view in pixels, of shape (U, V, 2).
        corners: The (y, x) of the tracked corners in the reference view, of shape (N, 2).
        disparities: Their disparities, of shape (N,).
        is_distorted: Whether a view's residual shifts vary across the image, as with a rotation or
            another focal length, of shape (U, V).
        is_tracked: Whether enough corners were tracked into a view, of shape (U, V).
    """

    baselines: np.ndarray
    positions: np.ndarray
    displacements: np.ndarray
    corners: np.ndarray
    disparities: np.ndarray
    is_distorted: np.ndarray
    is_tracked: np.ndarray

    @classmethod
    def make_regular(cls, grid: tuple[int, ...]) -> Self:
        """Return evenly spaced cameras without displacements or tracked corners."""
        positions, mask = make_view_steps(grid).astype(float), np.zeros(grid, bool)
        return cls(
            np.ones(2), positions, np.zeros((*grid, 2)), np.zeros((0, 2)), np.zeros(0), mask, mask
        )

    @property
    def disparity_range(self) -> tuple[float, float] | None:
        """The 2nd and 98th percentile of `disparities`; None without tracked corners."""
        if not len(self.disparities):
            return None
        low, high = np.percentile(self.disparities, [2, 98])
        return float(low), float(high)

    @property
    def position_errors(self) -> np.ndarray:
        """The difference of `positions` from an evenly spaced grid, of shape (U, V, 2)."""
        return self.positions - make_view_steps(self.positions.shape[:2]) * self.baselines

    def compute_shifts(self, disparities: np.ndarray) -> np.ndarray:
        """Return the (U, V, N, 2) shifts of points at (N,) `disparities`."""
        return disparities[:, None] * self.positions[:, :, None] + self.displacements[:, :, None]


def make_view_steps(grid: tuple[int, ...]) -> np.ndarray:
    """Return the integer (du, dv) of each view from the central view, of shape (U, V, 2)."""
    return np.moveaxis(np.indices(grid), 0, 2) - np.array(grid) // 2
