"""Schemas of the entries under `datasets:`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from lfsr_plugin.degradations import DegradationType
from lfsr_plugin.lightfield.grid import Grid, parse_grid
from lfsr_plugin.utils.config import BaseOptions

Probability = Annotated[float, Field(ge=0, le=1)]
GridOption = Annotated[Grid, BeforeValidator(parse_grid)]
Range = Annotated[
    tuple[NonNegativeFloat, NonNegativeFloat],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value, value)),
]


class DatasetOptions(BaseOptions):
    """The options that all datasets share."""

    name: str = "light fields"
    type: str = ""
    phase: Literal["train", "val", "test"] = "test"
    scale: PositiveInt
    ang_res: GridOption | Literal["all"] = (5, 5)
    input_ang_res: GridOption | None = None
    """For angular SR: the grid of evenly spaced views, including the corners, that `lq` keeps."""
    gt_size: PositiveInt = 128
    colour: Literal["luma", "rgb"] = "luma"  # Checkpoints store the key in this spelling.
    degradation: DegradationType = "bicubic"
    blur: Range = (0, 0)
    noise: Range = (0, 0)

    use_hflip: bool = True
    use_rot: bool = True
    shuffle_channels: bool = False
    cutmib: Probability = 0
    small_grids: Probability = 0  # The probability that a batch is cropped to a random subgrid.

    batch_size_per_gpu: PositiveInt = 4
    num_worker_per_gpu: NonNegativeInt = 0
    pin_memory: bool = False
    prefetch_mode: Literal["cpu", "cuda"] | None = None
    reuse: PositiveInt = 1  # `repeat_count` of `ResumableBatchSampler`.
    reuse_pool: PositiveInt = 128  # `cache_size` of `ResumableBatchSampler`.

    # Common in BasicSR's option files; accepted and ignored.
    io_backend: Any = None
    use_shuffle: Any = None
    dataset_enlarge_ratio: Any = None
    persistent_workers: Any = None
    num_prefetch_queue: Any = None


class PairedOptions(DatasetOptions):
    """The options of `LFPairedImageDataset`."""

    dataroot_gt: str | None = None
    dataroot_lq: str | None = None
    sets: list[str] | None = None
    view_window: Literal["central", "random"] = "central"
    max_view_stride: PositiveInt = 1
    mend_parallax: bool = True
    grid: GridOption | None = None
    layout: str | None = None
    key: str | None = None


class SyntheticOptions(DatasetOptions):
    """The options of `LFSyntheticDataset`."""

    num_scenes: PositiveInt | None = None
    seed: NonNegativeInt = 0
    min_disparity: NonNegativeFloat = 0
    max_disparity: NonNegativeFloat = 8
    camera_faults: Probability = 0.5
    grey: bool = False
    patches_per_scene: PositiveInt = 16
    pool_size: PositiveInt = 128
    max_shear: NonNegativeInt = 2
