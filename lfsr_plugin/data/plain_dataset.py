"""An adapter for a dataset in BasicSR's `DATASET_REGISTRY` that is not an `LFDataset`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from lfsr_plugin.data.base import Example, ExampleShape, LFDataset, SampleKey
from lfsr_plugin.data.options import DatasetOptions
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.layout import to_array, to_unit_range
from lfsr_plugin.utils.rng import fork_global_rngs

# All other keys, including those for augmentation and degradation, belong to the wrapped dataset.
_LOADER_KEYS = (
    "name",
    "type",
    "phase",
    "scale",
    "colour",
    "batch_size_per_gpu",
    "num_worker_per_gpu",
)
_CPU = torch.device("cpu")
_MAX_FLOAT_VALUE = 16  # Larger values indicate a range of 0 to 255 rather than highlights.


class PlainDataset(LFDataset):
    """Wraps a dataset whose items have `lq` and `gt`, as (C, U, V, H, W) tensors with white at 1.

    The global RNGs are seeded for each item, so random crops resume exactly.

    Args:
        dataset: The dataset to wrap. It crops and augments its own training patches.
        opt: Its entry in the option file.
        prefix: The path of `opt` in the option file, for error messages.
    """

    def __init__(self, dataset: Any, opt: Mapping[str, Any], prefix: str = "") -> None:
        options = DatasetOptions.parse({k: v for k, v in opt.items() if k in _LOADER_KEYS}, prefix)
        options.use_hflip = options.use_rot = False
        options.gt_size = options.scale  # Unused, but it must be a multiple of the scale.
        super().__init__(opt, options)
        self.dataset, self._label = dataset, f"{prefix.rstrip(':')} ({type(dataset).__name__})"
        if not len(dataset):
            raise LFError(f"{self._label} has no items")
        # Training patches share one shape, so the first suffices.
        self._shapes, names = [], []
        for index in range(1 if self.is_training else len(dataset)):
            item = self._read_item(index, seed=index)
            lq, gt = item["lq"], item.get("gt")
            grid = tuple((lq if gt is None else gt).shape[1:3])
            names.append(Path(str(item.get("lq_path", ""))).stem)
            self._shapes.append(
                ExampleShape(f"item {index}", (*grid, *lq.shape[3:]), gt is not None)
            )
            if index == 0 and grid != lq.shape[1:3]:
                options.input_ang_res = lq.shape[1], lq.shape[2]
        name_counts = Counter(names)
        self._names = [
            name if name and name_counts[name] == 1 else f"{name or 'scene'}_{index:04}"
            for index, name in enumerate(names)
        ]
        grids = {(shape.size[0], shape.size[1]) for shape in self._shapes}
        options.ang_res = grids.pop() if len(grids) == 1 else "all"

    def __len__(self) -> int:
        return len(self.dataset)

    def _convert_light_field(self, value: Any, label: str) -> Tensor:
        lf = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
        if not isinstance(lf, Tensor) or lf.ndim != 5 or len(lf) not in (1, 3):
            actual = tuple(lf.shape) if isinstance(lf, Tensor) else type(lf).__name__
            raise LFError(f"{label} must be a (C, U, V, H, W) tensor with C = 1 or 3, got {actual}")
        if lf.dtype != torch.uint8 and not lf.is_floating_point():
            raise LFError(f"{label} must be floating-point or uint8, got {lf.dtype}")
        lf = to_unit_range(lf).float()
        if lf.max() > _MAX_FLOAT_VALUE:
            raise LFError(f"{label} must have white at 1, got a maximum of {lf.max():g}")
        return lf

    def _read_item(self, index: int, seed: int) -> dict[str, Any]:
        with fork_global_rngs(_CPU, seed):
            item = self.dataset[index]
        label = f"item {index} of {self._label}"
        required_keys = ["lq", "gt"] if self.is_training else ["lq"]
        if not isinstance(item, Mapping) or any(item.get(key) is None for key in required_keys):
            actual = list(item) if isinstance(item, Mapping) else type(item).__name__
            raise LFError(f"{label} must be a dict with the keys {required_keys}, got {actual}")
        pair = {
            key: self._convert_light_field(item[key], f"{key} of {label}")
            for key in ("lq", "gt")
            if item.get(key) is not None
        }
        expected_size = tuple(size * self.options.scale for size in pair["lq"].shape[3:])
        if "gt" in pair and (actual_size := tuple(pair["gt"].shape[3:])) != expected_size:
            raise LFError(
                f"gt of {label} must have views of {expected_size} pixels at scale "
                f"{self.options.scale}, got {actual_size}"
            )
        return {**item, **pair}

    def _sample_item(self, key: SampleKey) -> dict[str, Any]:
        seed = int(np.random.default_rng(key.seed).integers(2**62))
        item = self._read_item(key.item, seed)
        if self.options.colour == "rgb":
            item |= {name: item[name].expand(3, -1, -1, -1, -1) for name in ("lq", "gt")}
        return item | {"seed": seed}

    def sample_patch(self, key: SampleKey, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        item = self._sample_item(key)
        return to_array(item["gt"]), to_array(item["lq"])

    def get_example(self, index: int) -> Example:
        item = self._read_item(index, seed=index)
        gt = None if item.get("gt") is None else to_array(item["gt"])
        return Example(self.options.name, self._names[index], to_array(item["lq"]), gt)

    def validate(self) -> list[ExampleShape]:
        return self._shapes

    def describe(self) -> dict[str, Any]:
        return {"type": self.options.type, "scenes": len(self)}
