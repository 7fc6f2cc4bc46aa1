"""Validating an option file and converting it to the `opt` dictionary of BasicSR's pipelines."""

import argparse
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from lfsr_plugin.errors import LFError
from lfsr_plugin.integration.yaml_loader import read_option_file
from lfsr_plugin.training.options import PathOptions, TrainOptions, ValOptions
from lfsr_plugin.utils.config import BaseOptions
from lfsr_plugin.utils.device import select_run_device
from lfsr_plugin.utils.filesystem import sanitize_file_name

_DEBUG_INTERVAL = 8  # Steps between saves and validations under --debug.
_EXTENSIBLE_SECTIONS = ("", "path", "train", "val")


class WandbOptions(BaseOptions):
    """The `logger:wandb:` section."""

    project: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    resume_id: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None


class LoggerOptions(BaseOptions):
    """The `logger:` section."""

    print_freq: PositiveInt = 100
    save_checkpoint_freq: PositiveInt = 5000
    use_tb_logger: bool = True
    wandb: dict[str, Any] | None = None


class RunOptions(BaseOptions):
    """The top level of an option file."""

    name: Annotated[str, Field(coerce_numbers_to_str=True)]
    model_type: str
    scale: PositiveInt
    num_gpu: Literal["auto"] | NonNegativeInt = "auto"
    manual_seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    datasets: dict[str, dict[str, Any] | None]
    network_g: dict[str, Any] | None = None
    path: dict[str, Any] | None = None
    train: dict[str, Any] | None = None
    val: dict[str, Any] | None = None
    logger: dict[str, Any] | None = None
    dist_params: dict[str, Any] | None = None
    find_unused_parameters: bool = False  # BasicSR's key. Ignored: they are always supported.


def _get_declared_keys(model_type: str) -> dict[str, list[str]]:
    """Return the keys that a subclass of `LFSRModel` declares, by section ("" is the top level)."""
    keys: dict[str, list[str]] = defaultdict(list)
    if model_type == "LFSRModel":
        return keys
    from basicsr.utils.registry import MODEL_REGISTRY

    for base in dict(iter(MODEL_REGISTRY)).get(model_type, object).__mro__:
        declared = vars(base).get("option_keys", ())
        for key_path in [declared] if isinstance(declared, str) else declared:
            section, _, key = key_path.rpartition(":")
            if section not in _EXTENSIBLE_SECTIONS or not key[:1].isalpha():
                raise LFError(
                    f"{base.__name__}.option_keys cannot contain '{key_path}'; expected a name at "
                    "the top level, or directly under path:, train: or val:"
                )
            keys[section].append(key)
    return keys


def _resolve_paths(options: PathOptions, name: str, root: Path, is_train: bool) -> dict[str, Any]:
    """Return `path:` with the output directories of the run `name`, under BasicSR's keys."""
    paths = options.model_dump(exclude_none=True)
    experiments_root = paths.pop("experiments_root", root / "experiments")
    results_root = paths.pop("results_root", root / "results")
    run_directory = Path(experiments_root if is_train else results_root).expanduser() / name
    paths["experiments_root" if is_train else "results_root"] = paths["log"] = str(run_directory)
    subdirectories = ["visualization", *(["models", "training_states"] if is_train else [])]
    return paths | {key: str(run_directory / key) for key in subdirectories}


def _parse_logger_options(section: dict[str, Any], is_train: bool) -> dict[str, Any]:
    logger = LoggerOptions.parse(section, "logger:")
    wandb = WandbOptions.parse(logger.wandb or {}, "logger:wandb:")
    if is_train and wandb.project and not logger.use_tb_logger:
        raise LFError("option logger:wandb requires `use_tb_logger: true`, whose log it uploads")
    if is_train and wandb.project and not find_spec("wandb"):
        raise LFError("option logger:wandb requires `pip install wandb`")
    if is_train and logger.use_tb_logger and not find_spec("tensorboard"):
        raise LFError("option logger:use_tb_logger requires `pip install tensorboard`")
    return logger.model_dump() | {"wandb": wandb.model_dump()}


def _get_dataset_phase(key: str, is_train: bool) -> str:
    if not is_train:
        return "test"
    if key != "train" and key.split("_")[0] != "val":
        raise LFError(f"unknown option datasets:{key}; training expects train, val or val_<name>")
    return key.split("_")[0]


def load_options(args: argparse.Namespace, root: Path, is_train: bool) -> dict[str, Any]:
    """Read and validate the option file of a run, and fill in its defaults.

    The entries under `network_g` and `datasets` are validated when they are built. The keys in
    the model class's `option_keys` may have any value.

    Args:
        args: The launcher's arguments.
        root: The default parent directory of `experiments/` and `results/`.
        is_train: Whether the options are for training or for testing.

    Returns:
        BasicSR's `opt` dictionary, with the additional key `device`.
    """
    content = read_option_file(args.opt, args.force_yml)
    declared_keys = _get_declared_keys(str(content.get("model_type")))
    opt = RunOptions.extend_schema(declared_keys[""]).parse(content).model_dump()

    def parse_section[Options: BaseOptions](schema: type[Options], key: str) -> Options:
        return schema.extend_schema(declared_keys[key]).parse(opt[key] or {}, f"{key}:")

    if opt["name"] != sanitize_file_name(opt["name"]):
        raise LFError(f"option name must be a valid directory name, got '{opt['name']}'")
    if args.debug and not opt["name"].startswith("debug"):
        opt["name"] = f"debug_{opt['name']}"
    opt |= {"is_train": is_train, "auto_resume": args.auto_resume, "dist": args.launcher != "none"}
    opt["device"] = select_run_device(opt["num_gpu"], opt["dist"])
    opt["num_gpu"] = int(opt["device"] == "cuda")  # BasicSR uses CUDA whenever this is nonzero.
    opt["path"] = _resolve_paths(parse_section(PathOptions, "path"), opt["name"], root, is_train)
    opt["val"] = parse_section(ValOptions, "val").model_dump()
    opt["logger"] = _parse_logger_options(opt["logger"] or {}, is_train)
    opt["datasets"] = {key: entry for key, entry in opt["datasets"].items() if entry is not None}
    if is_train:
        if "train" not in opt["datasets"] or not opt["train"]:
            raise LFError(f"{args.opt} needs `train:` and `datasets: train:` for training")
        opt["train"] = parse_section(TrainOptions, "train").model_dump()
        if opt["train"]["time_limit"]:
            opt["train"]["total_iter"] = None
        elif not opt["train"]["total_iter"]:
            raise LFError("option train:total_iter is missing; set it, or train:time_limit")
    elif "train" in opt["datasets"]:
        raise LFError(
            f"{args.opt} is for training; test with a file such as options/test_samssr_x4.yml"
        )
    elif not opt["datasets"]:
        raise LFError(f"{args.opt} needs an entry under `datasets:` for testing")
    if args.debug:
        opt["val"]["val_freq"] = opt["logger"]["save_checkpoint_freq"] = _DEBUG_INTERVAL
        opt["logger"]["print_freq"] = 1
    score_file_names = set()
    for key, dataset in opt["datasets"].items():
        name, phase = str(dataset.get("name") or key), _get_dataset_phase(key, is_train)
        dataset |= {"name": name, "phase": phase, "scale": opt["scale"]}
        if phase != "train":
            if sanitize_file_name(name) in score_file_names:
                raise LFError(f"two datasets have the same name '{name}', and so one score file")
            score_file_names.add(sanitize_file_name(name))
    return opt
