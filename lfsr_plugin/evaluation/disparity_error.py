"""The error of the disparity estimated from an upscaled light field."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from lfsr_plugin.data.sources import FileScene, SceneSource
from lfsr_plugin.formats.disparity_maps import read_gt_disparity
from lfsr_plugin.geometry.api import DisparityEstimator

BAD_PIXEL_THRESHOLD = 0.07
"""The threshold of the 4D Light Field Benchmark, in pixels per view."""


def _get_scene_directory(scene: SceneSource) -> Path | None:
    """Return the directory that holds only this scene, if there is one."""
    if not isinstance(scene, FileScene):
        return None
    path = scene.file.path
    if path.is_dir():
        return path
    return path.parent if path.parent.name == scene.name else None


@dataclass
class DisparityReference:
    """The disparity of one scene, against which all methods are scored.

    Attributes:
        disparity: The disparity of the central view, (H, W), in pixels per view.
        is_ground_truth: True if it was read from a file, False if it was estimated from the views.
        device: The device for disparity estimation.
    """

    disparity: np.ndarray
    is_ground_truth: bool
    device: torch.device

    @classmethod
    def from_scene(cls, scene: SceneSource, gt: np.ndarray, device: torch.device) -> Self:
        """Read the scene's disparity file, or else estimate from `gt`, (U, V, H, W, C)."""
        directory = _get_scene_directory(scene)
        if directory and (gt_disparity := read_gt_disparity(directory, gt)) is not None:
            return cls(gt_disparity, True, device)
        return cls(DisparityEstimator(gt, device).estimate_disparity(), False, device)

    def estimate_disparity(self, lf: np.ndarray) -> np.ndarray:
        """Estimate the (H, W) disparity of `lf`, (U, V, H, W, C), clipping floats to [0, 1]."""
        lf = lf.clip(0, 1) if lf.dtype.kind == "f" else lf
        # A result whose views fit no rig must get a poor score rather than an error.
        return DisparityEstimator(lf, self.device, require_fit=False).estimate_disparity()

    def compute_errors(self, disparity: np.ndarray) -> dict[str, np.ndarray]:
        """Return the benchmark's metrics: the MSE times 100, and the percentage of bad pixels."""
        error = np.abs(disparity - self.disparity)
        return {
            "disparity_mse": np.asarray(100 * np.square(error).mean()),
            "bad_pixels": np.asarray(100 * (error > BAD_PIXEL_THRESHOLD).mean()),
        }
