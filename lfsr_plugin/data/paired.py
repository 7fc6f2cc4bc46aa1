"""A dataset of scenes on disk, with inputs that are either provided or computed by degradation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from lfsr_plugin.data import sources
from lfsr_plugin.data.base import Example, ExampleShape, LFDataset, SampleKey, get_protocol_size
from lfsr_plugin.data.options import PairedOptions
from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.basiclfsr import read_chroma
from lfsr_plugin.geometry.tracking import flip_view_columns, has_opposite_parallax
from lfsr_plugin.lightfield.grid import Grid, get_central_window, sample_window
from lfsr_plugin.metrics.psnr_ssim import SSIM_WINDOW_SIZE


@dataclass
class _ScenePair:
    """A scene's ground truth and its provided input. One of the two may be None."""

    gt: sources.CroppableScene | None
    lq: sources.CroppableScene | None
    scale: int

    @property
    def grid(self) -> Grid:
        scene = self.gt or self.lq
        assert scene
        return scene.shape[0], scene.shape[1]

    @property
    def size(self) -> tuple[int, int]:
        """The height and width that both cover, in `lq` pixels."""
        scenes = ((self.gt, self.scale), (self.lq, 1))
        height, width = (
            min(scene.shape[axis] // scale for scene, scale in scenes if scene) for axis in (2, 3)
        )
        return height, width

    def has_matching_shapes(self) -> bool:
        """Compare shapes, allowing for the benchmark's crop of up to three rows and columns."""
        if not (self.gt and self.lq):
            return True
        difference = np.array(self.gt.shape[2:4]) - self.scale * np.array(self.lq.shape[2:4])
        is_close = -self.scale < difference.min() and difference.max() < max(4, self.scale)
        return is_close and self.lq.shape[:2] == self.grid

    def read(
        self, views: tuple[slice, slice], offset: Sequence[int], size: Sequence[int]
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Read the same region of `gt` and `lq`. `offset` and `size` are (y, x) in `lq` pixels."""

        def get_crop_box(scale: int) -> list[slice]:
            return [slice(i * scale, (i + n) * scale) for i, n in zip(offset, size, strict=True)]

        gt = self.gt.read(*views, *get_crop_box(self.scale)) if self.gt else None
        return gt, self.lq.read(*views, *get_crop_box(1)) if self.lq else None


class LFPairedImageDataset(LFDataset):
    """Scenes from a store or a directory.

    With only `dataroot_gt`, inputs are computed by degradation. With both roots, scenes are paired
    by name. With only `dataroot_lq`, the dataset serves tests without ground truth.

    Args:
        opt: The keys of `PairedOptions`.
        prefix: The path of `opt` in the option file, for error messages.
    """

    options: PairedOptions

    def __init__(self, opt: Mapping[str, Any], prefix: str = "") -> None:
        options = PairedOptions.parse(opt, prefix)
        super().__init__(opt, options, prefix)
        gt_root, lq_root = options.dataroot_gt, options.dataroot_lq
        root = gt_root or (None if self.is_training else lq_root)
        if not root:
            raise LFError(f"option {prefix}dataroot_gt is missing")
        if lq_root and (max(options.blur) or options.degradation != "bicubic"):
            key = "blur" if max(options.blur) else "degradation"
            raise LFError(
                f"option {prefix}{key} applies only to inputs computed from dataroot_gt, "
                f"but dataroot_lq is {lq_root}"
            )
        if options.max_view_stride > 1 and options.view_window != "random":
            raise LFError(f"option {prefix}max_view_stride requires `view_window: random`")
        scenes = self._open_scenes(root)
        set_names = {scene.set_name for scene in scenes}
        for name in set(options.sets or ()) - set_names:
            raise LFError(f"{root} has no set '{name}'; {suggest_name(name, set_names)}")
        self.scenes = [scene for scene in scenes if scene.set_name in (options.sets or set_names)]
        self.lq_scenes = None
        if gt_root and lq_root:
            self.lq_scenes = self._open_scenes(lq_root)
            # A single scene in each root is a pair regardless of the names.
            if not len(self.lq_scenes) == len(self.scenes) == 1:
                names = [(scene.set_name, scene.name) for scene in self.scenes]
                self.lq_scenes = sources.match_scenes(names, self.lq_scenes, lq_root)

    def _open_scenes(self, root: str) -> list[sources.SceneSource]:
        options = self.options
        read_options = ReadOptions.from_arguments(
            options.grid, options.layout, options.key, self.grid
        )
        return sources.open_scenes(Path(root).expanduser(), read_options, self.is_training)

    def __len__(self) -> int:
        return len(self.scenes)

    def _load_pair(self, index: int) -> _ScenePair:
        scene, options = self.scenes[index], self.options
        samples, embedded_lq = sources.load_scene(scene)
        lq = sources.load_scene(self.lq_scenes[index])[0] if self.lq_scenes else embedded_lq
        # The files that BasicLFSR generates for inference hold no ground truth.
        is_inference_file = not (lq or options.key) and sources.get_basiclfsr_path(scene)
        if is_inference_file or not options.dataroot_gt:
            pair = _ScenePair(None, embedded_lq or samples, options.scale)
        else:
            pair = _ScenePair(samples, lq, options.scale)
        self._validate_pair(pair, f"{scene.set_name}/{scene.name}")
        return pair

    def _get_window(self, pair: _ScenePair) -> Grid:
        """Return the grid to read. A scene without ground truth may have only the input views."""
        has_only_inputs = not pair.gt and pair.grid == self.input_grid
        return pair.grid if has_only_inputs else self.grid or pair.grid

    def _validate_pair(self, pair: _ScenePair, label: str) -> None:
        options, (rows, columns), window = self.options, pair.grid, self._get_window(pair)
        if window[0] > rows or window[1] > columns:
            expected = f"{window[0]}x{window[1]}"
            raise LFError(f"ang_res requires {expected} views, but {label} has {rows}x{columns}")
        if not pair.gt:
            if self.is_training:
                raise LFError(f"{label} has no ground truth, which training requires")
            return
        if pair.lq and (max(options.blur) or options.degradation != "bicubic"):
            raise LFError(f"{label} provides its own input, so blur and degradation cannot apply")
        if pair.lq and not pair.has_matching_shapes():
            raise LFError(
                f"{label}: lq of shape {pair.lq.shape[:4]} does not match "
                f"gt of shape {pair.gt.shape[:4]} at scale {options.scale}"
            )
        min_size, actual = min(pair.size) * options.scale, "{}x{}".format(*pair.gt.shape[2:4])
        if self.is_training and min_size < options.gt_size:
            raise LFError(f"gt_size is {options.gt_size}, but {label} has only {actual} pixels")
        if not self.is_training and get_protocol_size(min_size, options.scale) < SSIM_WINDOW_SIZE:
            raise LFError(f"{label} is too small to score: its views have {actual} pixels")

    def validate(self) -> list[ExampleShape]:
        # BasicLFSR's thousands of training patches come from one generator run, so one suffices.
        is_uniform = self.is_training and sources.get_basiclfsr_path(self.scenes[0])
        shapes, scale = [], self.options.scale
        for index, scene in enumerate(self.scenes[:1] if is_uniform else self.scenes):
            pair = self._load_pair(index)
            size = [
                n if pair.lq else get_protocol_size(n * scale, scale) // scale for n in pair.size
            ]
            label, grid = f"{scene.set_name}/{scene.name}", self.grid or pair.grid
            shapes.append(ExampleShape(label, (*grid, *size), has_gt=bool(pair.gt)))
        return shapes

    def sample_patch(self, key: SampleKey, rng: Generator) -> tuple[np.ndarray, np.ndarray | None]:
        options, pair = self.options, self._load_pair(key.item)
        assert self.grid
        if options.view_window == "random":
            views = sample_window(pair.grid, self.grid, options.max_view_stride, rng)
        else:
            views = get_central_window(pair.grid, self.grid)
        lq_size = options.gt_size // options.scale
        offset = [int(rng.integers(size - lq_size + 1)) for size in pair.size]
        gt, lq = pair.read(views, offset, (lq_size, lq_size))
        assert gt is not None
        flip = options.mend_parallax and self.scenes[key.item].has_opposite_parallax
        return flip_view_columns(gt, flip), None if lq is None else flip_view_columns(lq, flip)

    def get_example(self, index: int) -> Example:
        scene, pair = self.scenes[index], self._load_pair(index)
        views = get_central_window(pair.grid, self._get_window(pair))
        loaded = pair.gt or pair.lq
        flip = self.options.mend_parallax and (
            has_opposite_parallax(loaded.samples)  # Avoids decoding the file again.
            if isinstance(loaded, sources.LoadedScene)
            else scene.has_opposite_parallax
        )
        gt, lq = (
            None if lf is None else flip_view_columns(lf, flip)
            for lf in pair.read(views, (0, 0), pair.size)
        )
        example = self.make_example(scene.set_name, scene.name, index, gt, lq)
        example.is_flipped = flip
        path = sources.get_basiclfsr_path(scene)
        if path and (chroma := read_chroma(path, pair.grid)) is not None and lq is not None:
            example.chroma = flip_view_columns(chroma[views], flip)
        return example

    def describe(self) -> dict[str, Any]:
        keys = {"dataroot_gt", "dataroot_lq", "sets"}
        return self.options.model_dump(include=keys, exclude_none=True) | {"scenes": len(self)}
