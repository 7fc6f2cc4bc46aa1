"""`lfsr adapt`: fine-tune on one capture, as the ground truth for downsampled copies of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import default_collate
from tqdm import tqdm

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.checkpoints.checkpoint import make_checkpoint_content, save_checkpoint
from lfsr_plugin.data.base import Example, LFDataset, make_training_pairs
from lfsr_plugin.data.loader import ResumableBatchSampler, SampleKey
from lfsr_plugin.data.options import DatasetOptions
from lfsr_plugin.data.prepare import validate_white_level
from lfsr_plugin.data.synthetic import LFSyntheticDataset
from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.discovery import find_scenes
from lfsr_plugin.geometry.alignment import estimate_alignment
from lfsr_plugin.inference.aligned_window import AlignedWindow
from lfsr_plugin.inference.api import resolve_network
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.integration.launch import require_basicsr
from lfsr_plugin.lightfield.grid import get_central_window
from lfsr_plugin.lightfield.layout import to_array
from lfsr_plugin.metrics import compute_psnr
from lfsr_plugin.training.options import TrainOptions
from lfsr_plugin.utils.allocator import reserve_heap
from lfsr_plugin.utils.device import select_device
from lfsr_plugin.utils.filesystem import InputPaths, validate_output_file

_MAX_VIEW_SIZE = 1024  # A few hundred patches cannot cover larger views.
_LQ_PATCH_SIZE = 24
_MIN_LQ_PATCH_SIZE = 8
_HOLDOUT_CAMERA_COUNT = 8  # The holdout split is scored through this many random cameras.


@dataclass(frozen=True)
class HoldoutScores:
    """The PSNR in dB before and after fine-tuning. The field names are checkpoint keys."""

    before: float
    after: float


class _CaptureDataset(LFDataset):
    """Random patches of one light field. Each test example is all of it, with another seed."""

    def __init__(self, lf: np.ndarray, opt: Mapping[str, Any]) -> None:
        super().__init__(opt, DatasetOptions.parse(opt))
        self.lf = lf

    def __len__(self) -> int:
        return _HOLDOUT_CAMERA_COUNT

    def sample_patch(self, key: SampleKey, rng: Generator) -> tuple[np.ndarray, None]:
        size = self.options.gt_size
        top, left = rng.integers(np.array(self.lf.shape[2:4]) - size + 1)
        return self.lf[:, :, top : top + size, left : left + size], None

    def get_example(self, index: int) -> Example:
        return self.make_example("capture", str(index), index, self.lf)

    def describe(self) -> dict[str, Any]:
        return {"shape": self.lf.shape}


def _align_central_views(lf: np.ndarray, network: LFNetwork) -> np.ndarray:
    """Return a central crop of the central views, aligned as `network` gets them in inference."""
    box = [
        slice(max(0, (n - _MAX_VIEW_SIZE) // 2), (n + _MAX_VIEW_SIZE) // 2) for n in lf.shape[2:4]
    ]
    lf = lf[:, :, *box]
    alignment = estimate_alignment(lf)
    lf_grid, network_grid = alignment.order.shape, network.grid or (5, 5)
    grid = min(lf_grid[0], network_grid[0]), min(lf_grid[1], network_grid[1])
    network.check_grid(grid)
    window = AlignedWindow.from_light_field(lf, alignment, get_central_window(lf_grid, grid))
    central_box = window.get_crop_box((grid[0] // 2, grid[1] // 2))
    return to_array(window.to_tensor(torch.device("cpu")))[:, :, *central_box]


def _split_holdout(lf: np.ndarray) -> list[np.ndarray]:
    """Return the training split and the holdout split, the last quarter of the longer axis."""
    axis = 2 if lf.shape[2] > lf.shape[3] else 3
    return np.split(lf, [3 * lf.shape[axis] // 4], axis)


def _measure_mean_psnr(network: LFNetwork, examples: list[Example]) -> float:
    predictor = Predictor(network, InferenceOptions(mend_parallax=False), "auto", torch.float32)
    psnrs = [float(compute_psnr(predictor(e.lq), e.gt)) for e in examples if e.gt is not None]
    return float(np.mean(psnrs))


def build_train_options(step_count: int) -> dict[str, Any]:
    """Return the `train` section of the options for fine-tuning in `step_count` steps."""
    return {
        "total_iter": step_count,
        "precision": "auto",
        "warmup_iter": step_count // 10,
        "optim_g": {"type": "Muon", "lr": 3e-4, "adam_lr": 5e-5, "momentum": 0.9},
        "scheduler": {"type": "LinearDecayLR"},
        "pixel_opt": {"type": "LumaChromaLoss"},
    }


def adapt_network(
    lf: np.ndarray, network: LFNetwork, step_count: int, degradation: str
) -> HoldoutScores:
    """Fine-tune `network` in place on three quarters of `lf`, and score it on the remainder.

    Args:
        lf: The capture, (U, V, H, W, C).
        network: The network, on the device to train on.
        step_count: The number of optimizer steps.
        degradation: How the inputs are downsampled from `lf`: "camera" or "bicubic".
    """
    require_basicsr()
    from lfsr_plugin.training.trainer import Trainer  # This imports BasicSR.

    scale, min_size = network.upscale, _MIN_LQ_PATCH_SIZE * network.upscale
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise LFError(f"{type(network).__name__} has no trainable parameters")
    if min(lf.shape[2:4]) < min_size or max(lf.shape[2:4]) < 3 * min_size:
        raise LFError(
            f"adapting at x{scale} requires views of at least {min_size}x{3 * min_size} pixels, "
            f"got {lf.shape[2]}x{lf.shape[3]}"
        )
    train_lf, holdout_lf = _split_holdout(_align_central_views(lf, network))
    opt = {
        "scale": scale,
        "degradation": degradation,
        "ang_res": train_lf.shape[:2],
        "colour": "rgb" if network.channels == 3 else "luma",
        "gt_size": min(_LQ_PATCH_SIZE, min(train_lf.shape[2:4]) // scale) * scale,
    }
    train_set = _CaptureDataset(train_lf, opt | {"phase": "train"})
    holdout_set = _CaptureDataset(holdout_lf, opt)
    example_count = len(holdout_set) if degradation == "camera" else 1
    examples = [holdout_set.get_example(index) for index in range(example_count)]
    # The downsampled capture has little parallax, and its ground truth contains sensor noise.
    # Training on it alone degrades the network at full size, so every second patch is synthetic.
    datasets = cycle([train_set, LFSyntheticDataset(opt | {"phase": "train", "pool_size": 16})])

    psnr_before = _measure_mean_psnr(network, examples)
    options = train_set.options
    trainer = Trainer(network, TrainOptions.parse(build_train_options(step_count)), options)
    sampler = ResumableBatchSampler(len(train_set), 0, options.batch_size_per_gpu, step_count)
    with reserve_heap():
        for step, keys in enumerate(tqdm(sampler, desc="Adapting", unit="step"), 1):
            trainer.update_learning_rate(step)
            batch = default_collate([next(datasets)[key] for key in keys])
            trainer.step(*make_training_pairs(batch, options, network.device))
    return HoldoutScores(psnr_before, _measure_mean_psnr(network, examples))


def run_adapt(
    source: Path,
    read_options: ReadOptions,
    output_path: Path | None,
    *,
    weights: str | None,
    scale: int | None,
    step_count: int,
    degradation: str,
    device: str | None,
    overwrite: bool,
    model_files: Sequence[str],
) -> None:
    """Fine-tune on the capture at `source`, and save the weights if the holdout PSNR improves.

    Args:
        source: The path of exactly one light field.
        read_options: How to read it.
        output_path: The checkpoint to write; None for `adapted_x<scale>.pth`.
        weights: The initial checkpoint or bundled name; None for the weights for captures.
        scale: The upscaling factor; None for that of `weights`.
        step_count: The number of optimizer steps.
        degradation: "camera" or "bicubic".
        device: The device name; None selects a GPU if there is one.
        overwrite: Whether to replace an existing `output_path`.
        model_files: The imported model files, which must not be replaced.
    """
    scenes = find_scenes(source, read_options)
    if len(scenes) > 1:
        raise LFError(f"{source} must hold 1 scene, got {len(scenes)}; use `lfsr train` for more")
    # Inference at x3 uses the x4 weights, so those are the ones to adapt.
    network = resolve_network(weights, None if scale == 3 else scale)
    output_path = output_path or Path(f"adapted_x{network.upscale}.pth")
    network_paths = [Path(path).expanduser() for path in (weights, *model_files) if path]
    inputs = InputPaths([*scenes[0].iter_paths(), *network_paths])
    validate_output_file(output_path, overwrite, inputs)
    output_path.parent.mkdir(parents=True, exist_ok=True)  # If this fails, fail before training.

    lf = scenes[0].read().samples
    validate_white_level(lf, str(source))
    scores = adapt_network(lf, network.to(select_device(device)), step_count, degradation)
    print(f"Holdout PSNR: {scores.before:.2f} dB before, {scores.after:.2f} dB after.")
    if not scores.after > scores.before:
        print("The PSNR did not improve, so no checkpoint was written. Keep the initial weights.")
        return
    validate_output_file(output_path, overwrite, inputs)
    metadata = {"recipe": {"train": build_train_options(step_count)}, "adapted": asdict(scores)}
    save_checkpoint(output_path, make_checkpoint_content(network, None, **metadata))
    print(f"Wrote {output_path}; pass it to `lfsr upscale` as --weights.")
