"""The methods of a comparison. Their runs are networks, angular baselines or saved results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from lfsr_plugin.data.base import Example
from lfsr_plugin.data.sources import match_scenes, open_scenes
from lfsr_plugin.errors import LFError
from lfsr_plugin.evaluation.flops import Cost, measure_cost
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.geometry.synthesis import blend_views, warp_views
from lfsr_plugin.geometry.tracking import flip_view_columns
from lfsr_plugin.inference.predictor import Predictor, ProgressCallback
from lfsr_plugin.inference.progress import ignore_progress
from lfsr_plugin.inference.rescale import RescaledNetwork
from lfsr_plugin.inference.tiling import Tile
from lfsr_plugin.lightfield.grid import Grid, get_central_window

ANGULAR_BASELINES = {
    "linear": "linear blending of the input views",
    "warp": "disparity estimation and warping, without weights",
}
"""The description of each angular baseline, by its name on the command line."""
_MAX_SIZE_DIFFERENCE = 3  # The protocol crops the ground truth to a multiple of 4 pixels.


class SavedResults:
    """A directory of light fields that another tool has computed.

    Args:
        directory: It holds one result per scene, under the scene's name.
        scene_keys: The (set name, scene name) of each scene to find in `directory`.
        scale: The upscaling factor of the results.
    """

    def __init__(self, directory: Path, scene_keys: list[tuple[str, str]], scale: int) -> None:
        available = open_scenes(directory, ReadOptions(), is_training=False)
        matches = match_scenes(scene_keys, available, str(directory))
        self.directory, self.scale = directory, scale
        self.scenes = dict(zip(scene_keys, matches, strict=True))

    def read(self, example: Example) -> np.ndarray:
        """Read the result for `example`, with the size and view order of its ground truth."""
        sr = self.scenes[example.set_name, example.name].read()
        rows, columns = (example.lq if example.gt is None else example.gt).shape[:2]
        height, width = (size * self.scale for size in example.lq.shape[2:4])
        size_differences = sr.shape[2] - height, sr.shape[3] - width
        if min(size_differences) < 0 or max(size_differences) > _MAX_SIZE_DIFFERENCE:
            raise LFError(
                f"{self.directory}: views of {example.name} must have {height}x{width} pixels, "
                f"got {sr.shape[2]}x{sr.shape[3]}"
            )
        sr = sr[get_central_window(sr.shape, (rows, columns))][:, :, :height, :width]
        return flip_view_columns(sr, example.is_flipped)


@dataclass(frozen=True)
class AngularBaseline:
    """The method `name` of `ANGULAR_BASELINES`, which synthesizes `grid` views on `device`."""

    name: str
    grid: Grid
    device: torch.device

    def __call__(self, lf: np.ndarray) -> np.ndarray:
        """Synthesize the views from `lf`, (U, V, H, W, C)."""
        if self.name == "linear":
            return blend_views(lf, self.grid)
        return warp_views(lf, self.grid, self.device)


MethodRun = Predictor | AngularBaseline | SavedResults


@dataclass
class Method:
    """One row of a comparison.

    Attributes:
        name: The label in tables and figures.
        runs: Runs that differ only in their weights. Figures show the first.
        sources: The path or bundled name of each run.
    """

    name: str
    runs: Sequence[MethodRun]
    sources: Sequence[str]

    @property
    def predictor(self) -> Predictor | None:
        """The predictor of the first run, or None if the method is not a network."""
        return self.runs[0] if isinstance(self.runs[0], Predictor) else None

    @cached_property
    def cost(self) -> Cost | None:
        """The cost, or None if the method is not a network. The first access runs the network."""
        if not self.predictor:
            return None
        return measure_cost(self.predictor.network, self.predictor.options.self_ensemble)


@dataclass
class InferenceLog:
    """Runs a method, and records the tiles, windows and rounding that captions must state.

    Attributes:
        tile_sizes: The (height, width) of each tile, with its margin; None for a whole view.
        window_grids: The grid of each window that covered only a part of a scene's views.
        bit_depths: The bits per sample of saved results in an integer format.
    """

    tile_sizes: set[tuple[int, int] | None] = field(default_factory=set)
    window_grids: set[Grid] = field(default_factory=set)
    bit_depths: set[int] = field(default_factory=set)

    def compute_result(
        self, run: MethodRun, example: Example, progress: ProgressCallback = ignore_progress
    ) -> np.ndarray:
        """Return the (U, V, H, W, C) result of `run` for `example`."""

        def record_window(grid: Grid, batches: list[list[Tile]]) -> None:
            sizes = [(len(y.indices), len(x.indices)) for tiles in batches for y, x in tiles]
            self.tile_sizes.update(sizes if len(sizes) > 1 else [None])
            if tuple(grid) != example.lq.shape[:2]:
                self.window_grids.add(grid)

        if isinstance(run, Predictor):
            return replace(run, progress=progress, on_window=record_window)(example.lq)
        sr = run.read(example) if isinstance(run, SavedResults) else run(example.lq)
        if sr.dtype.kind == "u":
            self.bit_depths.add(8 * sr.itemsize)
        progress(1)
        return sr

    def _describe_tiles(self, predictor: Predictor) -> str:
        tiling, network = predictor.options.tiling, predictor.network
        if tiling == "basiclfsr" or (tiling == "auto" and network.published_tiles):
            return "BasicLFSR's 32x32 tiles"
        parts = ["whole views"] if None in self.tile_sizes else []
        if sizes := [size for size in self.tile_sizes if size]:
            parts.append("tiles of up to {}x{} input pixels".format(*np.max(sizes, axis=0)))
        padding = network.mirror_padding
        return " or ".join(parts) + (f", mirror-padded by {padding} pixels" if padding else "")

    def describe(self, run: MethodRun) -> str:
        """Describe how `run` computed its results so far, such as "whole views, aligned"."""
        if isinstance(run, AngularBaseline):
            return ANGULAR_BASELINES[run.name]
        if isinstance(run, SavedResults):
            text = "saved results with unknown inference settings"
            if self.bit_depths:
                text += f", clipped and rounded to {min(self.bit_depths)} bits"
            return text
        parts, network = [self._describe_tiles(run)], run.network
        if self.window_grids and not network.per_view:
            parts.append("in windows of up to {}x{} views".format(*max(self.window_grids)))
        if run.options.aligns_views and not network.per_view:
            parts.append("aligned")
        if run.options.self_ensemble:
            parts.append("self-ensemble of 8 orientations")
        if isinstance(network, RescaledNetwork):
            parts.append(f"downsampled from x{network.network.upscale}")
        return ", ".join(parts)
