"""Start-up checks that find configuration errors before a run writes any file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from basicsr.utils.registry import DATASET_REGISTRY, MODEL_REGISTRY

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.archs.model_files import convert_model_error
from lfsr_plugin.data.base import ExampleShape, LFDataset
from lfsr_plugin.data.plain_dataset import PlainDataset
from lfsr_plugin.data.prepare import compute_scene_digest
from lfsr_plugin.data.sources import SceneSource, get_basiclfsr_path
from lfsr_plugin.data.store import StoredScene
from lfsr_plugin.errors import LFError
from lfsr_plugin.inference.predictor import use_eval_mode
from lfsr_plugin.integration.model import LFSRModel
from lfsr_plugin.integration.val_metrics import validate_metrics
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.training.lr_scheduler import LRSchedule
from lfsr_plugin.training.objective import Objective, list_outputs, validate_output_shape
from lfsr_plugin.utils.config import get_registry_entries, get_signature, resolve_type
from lfsr_plugin.utils.rng import fork_global_rngs

_SINGLE_IMAGE_DATASETS = ("PairedImageDataset", "SingleImageDataset", "RealESRGANDataset")
_TEST_INPUT_SIZE = 32  # The size of the field's tiles, which every network accepts.


def get_model_classes() -> dict[str, Any]:
    """Return `LFSRModel` and its subclasses in BasicSR's registry, by name."""
    return {
        name: cls
        for name, cls in MODEL_REGISTRY
        if isinstance(cls, type) and issubclass(cls, LFSRModel)
    }


def _construct_dataset(entry: dict[str, Any], prefix: str) -> LFDataset:
    dataset_class = resolve_type(get_registry_entries(DATASET_REGISTRY), entry, prefix)
    if issubclass(dataset_class, LFDataset):
        takes_prefix = len(get_signature(dataset_class).parameters) > 1
        return dataset_class(entry, prefix) if takes_prefix else dataset_class(entry)
    if entry["type"] in _SINGLE_IMAGE_DATASETS:
        raise LFError(
            f"option {prefix}type cannot be {entry['type']}, which reads single images; "
            "use LFPairedImageDataset"
        )
    return PlainDataset(dataset_class(dict(entry)), entry, prefix)


def _format_grid(grid: Grid | None) -> str:
    return f"{grid[0]}x{grid[1]}" if grid else "all"


def _validate_grids(dataset: LFDataset, network: LFNetwork, prefix: str) -> None:
    name, grid, input_grid = network.options["type"], dataset.grid, dataset.input_grid
    if network.output_grid:
        if grid != network.output_grid or input_grid != (network.grid or input_grid):
            raise LFError(
                f"{name} maps {_format_grid(network.grid)} to {_format_grid(network.output_grid)} "
                f"views, but {prefix}input_ang_res and ang_res select {_format_grid(input_grid)} "
                f"and {_format_grid(grid)}"
            )
    elif dataset.options.input_ang_res:
        raise LFError(
            f"option {prefix}input_ang_res requires a network for angular SR, such as DistgASR, "
            f"but {name} keeps the grid of its input"
        )
    elif grid:
        window = grid if dataset.is_training else network.grid or grid
        network.check_grid((min(grid[0], window[0]), min(grid[1], window[1])))
    if dataset.options.small_grids and (network.fixed_grid or network.first_stage_name):
        raise LFError(f"option {prefix}small_grids is not supported by {name}")


def _build_dataset(key: str, entry: dict[str, Any], network: LFNetwork) -> LFDataset:
    entry["colour"] = "rgb" if network.channels == 3 else "luma"
    dataset = _construct_dataset(entry, f"datasets:{key}:")
    _validate_grids(dataset, network, f"datasets:{key}:")
    return dataset


@contextmanager
def _preserve_buffers(network: LFNetwork) -> Iterator[None]:
    backups = [(buffer, buffer.clone()) for buffer in network.buffers()]
    yield
    with torch.no_grad():
        for buffer, backup in backups:
            buffer.copy_(backup)


def _validate_training(model: LFSRModel, dataset: LFDataset, shape: ExampleShape | None) -> None:
    """Run the network, temporary losses and a temporary schedule once."""
    network, trainer = model.net_g, model.trainer
    assert dataset.grid and dataset.input_grid
    lq_size: tuple[int, ...] = (dataset.options.gt_size // network.upscale,) * 2
    if isinstance(dataset, PlainDataset) and shape:
        lq_size = shape.size[2:]
    # Batch normalization of a pooled feature requires two samples.
    batch_shape = min(dataset.options.batch_size_per_gpu, 2), network.channels
    gt_shape = *batch_shape, *dataset.grid, *(size * network.upscale for size in lq_size)
    lq = torch.rand(*batch_shape, *dataset.input_grid, *lq_size, device=model.device)
    with _preserve_buffers(network), torch.no_grad():
        outputs = list_outputs(network.forward_trainable(*network.forward_frozen(lq)))
    # A model with its own `compute_losses` may expect auxiliary outputs of any shape.
    for output in outputs[-1:] if trainer.extension else outputs:
        validate_output_shape(output, gt_shape)
    Objective(trainer.options).validate_shape((1, *gt_shape[1:]))
    total_iter = trainer.options.total_iter
    LRSchedule(trainer.optimizers, trainer.options).advance_to(min(2, total_iter or 2))


def _validate_inference(network: LFNetwork, grid: Grid) -> None:
    grid = (1, 1) if network.per_view else network.grid or grid
    lq = torch.rand(1, network.channels, *grid, *(_TEST_INPUT_SIZE,) * 2, device=network.device)
    with use_eval_mode(network), torch.no_grad():
        (sr,) = list_outputs(network(lq))
    view_size = (_TEST_INPUT_SIZE * network.upscale,) * 2
    validate_output_shape(sr, (1, network.channels, *(network.output_grid or grid), *view_size))


def _get_scene_id(scene: SceneSource) -> str:
    if isinstance(scene, StoredScene):
        return scene.digest
    if path := get_basiclfsr_path(scene):  # These are thousands of patches, too many to hash.
        return str(path.resolve())
    return compute_scene_digest(scene.read())


def _validate_no_data_leakage(datasets: Mapping[str, LFDataset]) -> None:
    """Raise if a validation scene is also a training scene, in any storage format.

    Synthetic datasets have no scenes to compare: each phase renders from different seeds.
    """
    scenes = {key: getattr(dataset, "scenes", []) for key, dataset in datasets.items()}
    train_scenes = {_get_scene_id(scene): scene for scene in scenes.pop("train")}
    for key, val_scenes in scenes.items() if train_scenes else ():
        for scene in val_scenes:
            if duplicate := train_scenes.get(_get_scene_id(scene)):
                raise LFError(
                    f"{scene.set_name}/{scene.name} of datasets:{key} is the training scene "
                    f"{duplicate.set_name}/{duplicate.name}; remove one, or set datasets:{key} to ~"
                )


def _run_checks(model: LFSRModel, resume_state: dict[str, Any] | None) -> dict[str, LFDataset]:
    network, entries = model.net_g, model.opt["datasets"]
    if not isinstance(network, LFNetwork):
        raise LFError(
            f"net_g must be an LFNetwork, got {type(network).__name__}; to replace it, edit "
            "opt['network_g'] before super().__init__"
        )
    with fork_global_rngs(model.device):
        datasets = {key: _build_dataset(key, entry, network) for key, entry in entries.items()}
        shapes = {key: dataset.validate() for key, dataset in datasets.items()}
        val_scenes = [(d, s) for k, d in datasets.items() if not d.is_training for s in shapes[k]]
        validate_metrics(model.val_options, val_scenes)
    if model.is_train:
        model.prepare_training(datasets["train"])
    with fork_global_rngs(model.device):
        if model.is_train:
            _validate_training(model, datasets["train"], next(iter(shapes["train"]), None))
            _validate_no_data_leakage(datasets)
        if resume_state:
            model.load_optimization_state(resume_state)
        for dataset, shape in val_scenes[:1]:
            _validate_inference(network, dataset.input_grid or (shape.size[0], shape.size[1]))
    return datasets


def run_preflight_checks(
    model: LFSRModel, resume_state: dict[str, Any] | None
) -> dict[str, LFDataset]:
    """Build the datasets of a run, prepare its model, and raise `LFError` if anything is invalid.

    The checks change neither the weights nor the global RNG states, so they do not affect a seeded
    run.

    Args:
        model: The run's model. Each dataset entry of its options gets the key `colour`.
        resume_state: The training state to resume from, if any.

    Returns:
        The datasets, by their keys under `datasets:`, for the run to reuse.
    """
    try:
        return _run_checks(model, resume_state)
    except Exception as error:
        raise convert_model_error(error)  # noqa: B904
