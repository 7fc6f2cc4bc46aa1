"""The base class of the datasets: augmentation, and the construction of (lq, gt) pairs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from lfsr_plugin.data.options import DatasetOptions
from lfsr_plugin.degradations import BatchRNG, Degradation
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield import augment, color, color_tensor
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.layout import to_array, to_channels_first, to_tensor, to_unit_range

_CPU = torch.device("cpu")


class SampleKey(NamedTuple):
    """A dataset index together with the seeds that determine one training sample."""

    item: int
    """The index into the dataset."""
    seed: tuple[int, ...]
    """The seed of this sample's crop, augmentation and degradation."""
    batch_seed: tuple[int, ...]
    """The seed of the choices that the whole batch shares."""
    sample_index: int = 0
    """The number of distinct samples before this one."""


@dataclass
class Example:
    """A complete test scene. The arrays are (U, V, H, W, C), and RGB if the scene is."""

    set_name: str
    name: str
    lq: np.ndarray
    gt: np.ndarray | None
    chroma: np.ndarray | None = None
    """The upsampled CbCr channels, if the file stores them separately from luma."""
    is_flipped: bool = False
    """Whether the view columns of all arrays are reversed relative to the stored scene."""


class ExampleShape(NamedTuple):
    """What the start-up checks need to know about a test scene."""

    label: str
    size: tuple[int, ...]
    """The (U, V) of the output, and the (H, W) of the input."""
    has_gt: bool


def get_protocol_size(size: int, scale: int) -> int:
    """Round `size` down as the benchmark does: to a multiple of 4 at x2 and x4, else of `scale`."""
    return size - size % (4 if scale in (2, 4) else scale)


def get_input_views(grid: Sequence[int], input_grid: Grid | None) -> tuple[slice, ...]:
    """Return the slices of the evenly spaced `input_grid` views of `grid`; for None, of all."""
    return tuple(
        slice(None, None, max(1, (size - 1) // max(1, input_size - 1)))
        for size, input_size in zip(grid, input_grid or grid, strict=True)
    )


def _validate_input_grid(options: DatasetOptions, prefix: str) -> None:
    if not (input_grid := options.input_ang_res):
        return
    label = "option {}input_ang_res of {}x{}".format(prefix, *input_grid)
    if options.ang_res == "all":
        raise LFError(f"{label} requires a fixed ang_res, such as 7, got 'all'")
    grid_text = "{}x{}".format(*options.ang_res)
    sizes = list(zip(options.ang_res, input_grid, strict=True))
    if input_grid == options.ang_res or any(input_size > size for size, input_size in sizes):
        raise LFError(f"{label} must be smaller than ang_res, which is {grid_text}")
    if any(size > 1 and (count == 1 or (size - 1) % (count - 1)) for size, count in sizes):
        raise LFError(
            f"{label} cannot be spaced evenly between the corner views of ang_res {grid_text}; "
            "input_ang_res - 1 must divide ang_res - 1"
        )
    if options.small_grids:
        raise LFError(f"{label} cannot be combined with small_grids")


def build_degradation(options: DatasetOptions) -> Degradation:
    """Build the degradation that `options` specify."""
    return Degradation(options.scale, options.degradation, options.blur, options.noise)


def make_training_pairs(
    batch: Mapping[str, Any], options: DatasetOptions, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Degrade a batch of patches on `device`. The result is determined by the batch's seeds.

    Args:
        batch: Collated items with `gt`, `seed` and, if the dataset provides inputs, `lq`.
        options: The options of the dataset.
        device: The device to compute on.

    Returns:
        `lq` and `gt` as (B, C, U, V, H, W) float tensors with white at 1. With `input_ang_res`,
        `lq` has only the input views.
    """
    degradation, batch_rng = build_degradation(options), BatchRNG(map(int, batch["seed"]), device)
    gt = to_unit_range(batch["gt"].to(device, non_blocking=True))
    if "lq" in batch:
        lq = to_unit_range(batch["lq"].to(device, non_blocking=True))
        lq = degradation.add_noise(lq, batch_rng)
    else:
        lq, gt = degradation(gt, batch_rng)
    lq = lq[:, :, *get_input_views(lq.shape[2:4], options.input_ang_res)]
    if options.colour == "luma":
        lq, gt = color_tensor.to_luma(lq), color_tensor.to_luma(gt)
    if options.cutmib:
        input_gt = gt[:, :, *get_input_views(gt.shape[2:4], options.input_ang_res)]
        samples = [
            augment.apply_cutmib(x, y, rng) if rng.random() < options.cutmib else x
            for x, y, rng in zip(lq, input_gt, batch_rng.generators, strict=True)
        ]
        lq = torch.stack(samples)
    return lq, gt


class LFDataset(Dataset[dict[str, Any]], ABC):
    """Base class of the light-field datasets.

    An integer index gives `lq` and, if there is ground truth, `gt`, as (C, U, V, H, W) floats.
    A `SampleKey` gives an undegraded, possibly 8-bit patch and a `seed`, which
    `make_training_pairs` turns into a pair on the training device.

    Args:
        opt: The dataset's entry in the option file, which BasicSR reads.
        options: The same entry after validation.
        prefix: The path of `opt` in the option file, for error messages.
    """

    def __init__(self, opt: Mapping[str, Any], options: DatasetOptions, prefix: str = "") -> None:
        _validate_input_grid(options, prefix)
        self.opt = {**opt, "name": options.name}
        self.options = options
        self.degradation = build_degradation(options)
        self.is_training = options.phase == "train"
        if self.is_training and options.gt_size % options.scale:
            raise LFError(
                f"gt_size must be a multiple of the scale {options.scale}, got {options.gt_size}"
            )
        if self.is_training and options.ang_res == "all":
            raise LFError("ang_res must be a fixed grid for training, such as 5, got 'all'")

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample_patch(self, key: SampleKey, rng: Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """Return a random (U, V, H, W, C) `gt` patch, and its `lq` if the data provides one."""

    @abstractmethod
    def get_example(self, index: int) -> Example:
        """Return the complete scene at `index`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Describe the origin of the scenes, for score files and checkpoints."""

    def validate(self) -> list[ExampleShape]:
        """Raise `LFError` for any scene that would fail later, and return the scenes' shapes."""
        return []

    @property
    def grid(self) -> Grid | None:
        """The grid of every item, or None if each scene keeps all its views."""
        return None if self.options.ang_res == "all" else self.options.ang_res

    @property
    def input_grid(self) -> Grid | None:
        """The grid of `lq`, which differs from `grid` in angular SR."""
        return self.options.input_ang_res or self.grid

    def make_example(
        self,
        set_name: str,
        name: str,
        seed: int,
        gt: np.ndarray | None,
        lq: np.ndarray | None = None,
    ) -> Example:
        """Build an `Example`: add the configured noise to `lq`, or degrade `gt` if `lq` is None.

        This runs on the CPU, so that `seed` gives the same noise on every machine.
        """
        batch_rng = BatchRNG([seed], _CPU)
        if lq is not None:
            lq_batch = self.degradation.add_noise(to_tensor(lq)[None], batch_rng)
        else:
            assert gt is not None
            height, width = (get_protocol_size(size, self.options.scale) for size in gt.shape[2:4])
            gt = gt[:, :, :height, :width]
            gt_batch = to_tensor(gt)[None]
            lq_batch, target = self.degradation(gt_batch, batch_rng)
            gt = gt if target is gt_batch else to_array(target[0])
        rows, columns = get_input_views(lq_batch.shape[2:4], self.options.input_ang_res)
        return Example(set_name, name, to_array(lq_batch[0, :, rows, columns].contiguous()), gt)

    def get_training_pair(self, key: SampleKey) -> dict[str, Any]:
        """Return the training item for `key`, with `lq` computed on the CPU."""
        item = self._sample_item(key)
        lq, gt = make_training_pairs(default_collate([item]), self.options, _CPU)
        return item | {"lq": lq[0], "gt": gt[0]}

    def _to_item_tensor(self, lf: np.ndarray, keep_color: bool = False) -> Tensor:
        if keep_color or self.options.colour == "rgb":
            return to_channels_first(lf).expand(3, -1, -1, -1, -1)
        return to_channels_first(lf if lf.shape[4] == 1 else color.to_luma(lf))

    def _sample_orientation(self, grid: Grid, rng: Generator) -> int:
        allowed_bits = augment.HORIZONTAL_FLIP if self.options.use_hflip else 0
        if self.options.use_rot:
            allowed_bits |= augment.VERTICAL_FLIP
        input_grid = self.options.input_ang_res or grid
        if self.options.use_rot and grid[0] == grid[1] and input_grid[0] == input_grid[1]:
            allowed_bits |= augment.TRANSPOSE
        return int(rng.integers(augment.ORIENTATION_COUNT)) & allowed_bits

    def _crop_subgrid(self, lf: Tensor, key: SampleKey) -> Tensor:
        """With probability `small_grids`, crop `lf` to a random grid that its batch shares."""
        rng = np.random.default_rng(key.batch_seed) if self.options.small_grids else None
        if not rng or rng.random() >= self.options.small_grids:
            return lf
        return lf[:, *(slice(rng.integers(1, size + 1)) for size in lf.shape[1:3])]

    def _sample_item(self, key: SampleKey) -> dict[str, Any]:
        rng = np.random.default_rng(key.seed)
        gt, lq = self.sample_patch(key, rng)
        channel_order = rng.permutation(3) if self.options.shuffle_channels else None
        orientation = self._sample_orientation((gt.shape[0], gt.shape[1]), rng)

        def augment_patch(lf: np.ndarray) -> Tensor:
            if channel_order is not None and lf.shape[4] == 3:
                lf = lf.take(channel_order, axis=4)
            patch = self._to_item_tensor(lf, self.degradation.requires_color)
            patch = augment.apply_orientation(patch, orientation)
            return self._crop_subgrid(patch, key).contiguous()

        item = {"gt": augment_patch(gt), "seed": int(rng.integers(2**62)), "lq_path": str(key.item)}
        return item if lq is None else item | {"lq": augment_patch(lq)}

    def __getitem__(self, index: int | SampleKey) -> dict[str, Any]:
        if isinstance(index, SampleKey):
            return self._sample_item(index)
        if not 0 <= index < len(self):
            raise IndexError(index)
        if self.is_training:
            # A standard `DataLoader` passes integers, and reseeds its workers' RNG every epoch.
            seed = int(torch.randint(2**62, ()))
            return self.get_training_pair(SampleKey(index, (seed,), (0,), seed))
        example = self.get_example(index)
        item = {
            name: to_unit_range(self._to_item_tensor(lf))
            for name, lf in (("lq", example.lq), ("gt", example.gt))
            if lf is not None
        }
        return item | {"lq_path": f"{example.set_name}/{example.name}"}
