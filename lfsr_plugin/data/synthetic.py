"""A dataset of procedural scenes that are rendered on demand."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from lfsr_plugin.data.base import Example, ExampleShape, LFDataset, SampleKey, get_protocol_size
from lfsr_plugin.data.options import DatasetOptions, SyntheticOptions
from lfsr_plugin.data.scene_cache import SceneCache
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.shear import shear_and_crop
from lfsr_plugin.rendering import make_scene_rng, render_scene

_DEFAULT_TRAIN_LENGTH = 10_000  # Nominal: without `num_scenes`, training scenes never repeat.
_DEFAULT_TEST_LENGTH = 8
_SCENE_PADDING = 48  # The size of a cached scene minus the size of a patch, in pixels.
_SHEAR_PROBABILITY = 0.25


def _render_scene(options: SyntheticOptions, grid: Grid, size: int, index: int) -> np.ndarray:
    return render_scene(
        make_scene_rng(options.seed, options.phase, index),
        grid,
        (size, size),
        channels=1 if options.grey else 3,
        min_disparity=options.min_disparity,
        max_disparity=options.max_disparity,
        camera_artifact_probability=options.camera_faults,
    )


def _compute_gradient_magnitude(lf: np.ndarray) -> float:
    view = lf[0, 0, ::2, ::2, lf.shape[4] // 2].astype(np.float32)
    return float(np.abs(np.gradient(view)).mean()) if len(view) > 1 else 0


class LFSyntheticDataset(LFDataset):
    """Seeded procedural scenes of `gt_size` pixels. Training crops them from larger cached scenes.

    Args:
        opt: The keys of `SyntheticOptions`.
        prefix: The path of `opt` in the option file, for error messages.
    """

    options: SyntheticOptions

    def __init__(self, opt: Mapping[str, Any], prefix: str = "") -> None:
        options = SyntheticOptions.parse(opt, prefix)
        super().__init__(opt, options, prefix)
        if options.min_disparity > options.max_disparity:
            raise LFError(
                f"option {prefix}min_disparity must not exceed max_disparity "
                f"{options.max_disparity}, got {options.min_disparity}"
            )
        self.render = partial(_render_scene, options, self.grid or (5, 5))
        if self.is_training:
            render = partial(self.render, options.gt_size + _SCENE_PADDING)
            self.scene_cache = SceneCache(render, options.num_scenes or 2 * options.pool_size)

    def __len__(self) -> int:
        default_length = _DEFAULT_TRAIN_LENGTH if self.is_training else _DEFAULT_TEST_LENGTH
        return self.options.num_scenes or default_length

    def sample_patch(self, key: SampleKey, rng: Generator) -> tuple[np.ndarray, None]:
        """Return the more textured of two crops, since a flat patch gives little gradient."""
        crops = self._sample_crop(key, rng), self._sample_crop(key, rng)
        return max(crops, key=_compute_gradient_magnitude), None

    def _sample_crop(self, key: SampleKey, rng: Generator) -> np.ndarray:
        options = self.options
        # A window of `pool_size` scene indices advances by one every `patches_per_scene` samples.
        window_start = key.sample_index // options.patches_per_scene
        scene_index = window_start + int(rng.integers(options.pool_size))
        scene = self.scene_cache[key.item if options.num_scenes else scene_index]
        baselines = np.array(scene.shape[:2]) - 1
        max_shear = min(options.max_shear, _SCENE_PADDING // max(*baselines, 1))
        use_shear = not options.min_disparity and rng.random() < _SHEAR_PROBABILITY
        disparity = int(rng.integers(-max_shear, max_shear + 1)) if use_shear else 0
        top, left = rng.integers(_SCENE_PADDING - abs(disparity) * baselines + 1)
        box = np.s_[:, :, top : top + options.gt_size, left : left + options.gt_size]
        return shear_and_crop(scene, disparity)[box]

    def get_example(self, index: int) -> Example:
        scene = self.render(self.options.gt_size, index).repeat(3 if self.options.grey else 1, 4)
        return self.make_example("rendered", f"scene_{index:04}", index, scene)

    def validate(self) -> list[ExampleShape]:
        size = get_protocol_size(self.options.gt_size, self.options.scale) // self.options.scale
        return [ExampleShape("rendered scenes", (*(self.grid or (5, 5)), size, size), has_gt=True)]

    def describe(self) -> dict[str, Any]:
        keys = set(SyntheticOptions.model_fields) - set(DatasetOptions.model_fields)
        return {"rendered": self.options.model_dump(include=keys | {"gt_size"})}
