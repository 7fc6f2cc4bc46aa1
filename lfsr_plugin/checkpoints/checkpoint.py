"""Saving checkpoints, and building networks from them.

The plugin's checkpoints extend BasicSR's format, `params` and optionally `params_ema`, with
metadata under the key `lfsr`. For a third-party checkpoint, the network is inferred from the
state dict or the file name.
"""

import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lfsr_plugin.archs import ARCHS, LFNetwork, build_network, import_model_file
from lfsr_plugin.archs.base import is_serializable
from lfsr_plugin.archs.basiclfsr import parse_checkpoint_name
from lfsr_plugin.archs.model_files import MODEL_MODULES
from lfsr_plugin.archs.registry import infer_network_options
from lfsr_plugin.checkpoints.legacy_format import is_legacy_file, load_legacy_file
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import parse_grid
from lfsr_plugin.utils.config import get_signature
from lfsr_plugin.utils.filesystem import write_atomically
from lfsr_plugin.weights import CATALOG

FORMAT_VERSION = 1
_BUNDLED_BACKBONES = [entry.backbone for entry in CATALOG.values() if entry.backbone]
# The keys that BasicSR and BasicLFSR use, by priority. A file with none is itself the state dict.
_STATE_DICT_KEYS = ("params_ema", "params", "state_dict")

StateDict = dict[str, Tensor]
CheckpointPath = str | PathLike[str]


def _get_cpu_state_dict(network: LFNetwork) -> StateDict:
    return {key: tensor.cpu() for key, tensor in network.state_dict().items()}


def make_checkpoint_content(
    network: LFNetwork, ema: LFNetwork | None = None, **metadata: Any
) -> dict[str, Any]:
    """Return the dictionary that a checkpoint of `network` stores.

    Args:
        network: The source of `params` and of the network options.
        ema: The exponential moving average of `network`, stored as `params_ema`.
        **metadata: Serializable values to store under `lfsr`, such as the recipe and the scores.
    """
    for key, value in network.options.items():
        if not is_serializable(value):
            raise LFError(
                f"a checkpoint cannot store the argument {key}={value!r}; "
                "pass None, a number, a string, or a list, tuple or dict of those"
            )
    content: dict[str, Any] = {"params": _get_cpu_state_dict(network)}
    if ema:
        content["params_ema"] = _get_cpu_state_dict(ema)
    content["lfsr"] = {
        "format_version": FORMAT_VERSION,
        "network": network.options,
        "grid": network.grid,
        "validated": "params_ema" if ema else "params",
        **metadata,
    }
    return content


def save_checkpoint(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` to `path` atomically with `torch.save`."""
    try:
        with write_atomically(path) as temporary_path:
            torch.save(content, temporary_path)
    except (OSError, RuntimeError) as error:
        raise LFError(f"cannot save {path} (is the disk full?): {error}") from error


class _Placeholder:
    """Replaces any class, function or object that a pickle names, so that none is executed."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _load_file(path: Path) -> Any:
    if is_legacy_file(path):
        return load_legacy_file(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        # Older checkpoints of the plugin also store constructor defaults that are not serializable.
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        placeholders: list[Any] = [(type("Placeholder", (_Placeholder,), {}), n) for n in names]
        with torch.serialization.safe_globals(placeholders):
            content = torch.load(path, map_location="cpu", weights_only=True)
        if "lfsr" not in content:
            raise
        return content


def _normalize_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten the `**kwargs` and drop the non-serializable defaults that older files store."""
    options = dict(stored)
    arch = ARCHS.get(str(options.get("type")))
    if arch is None:
        return options
    for name, parameter in get_signature(arch.__init__).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            options |= options.pop(name, {})
        elif parameter.kind is parameter.VAR_POSITIONAL:
            options.pop(name, None)
    if arch.first_stage_name and options.get(arch.first_stage_name):
        options[arch.first_stage_name] = _normalize_options(options[arch.first_stage_name])
    return {key: value for key, value in options.items() if is_serializable(value)}


def _merge_options(requested: Any, stored: Any) -> Any:
    """Fill the keys missing in `requested` from `stored`, at each level where `type` agrees."""
    if not (isinstance(requested, Mapping) and isinstance(stored, Mapping)):
        return requested
    if requested.get("type") not in (None, stored.get("type")):
        return dict(requested)
    overrides = {key: _merge_options(value, stored.get(key)) for key, value in requested.items()}
    return {**stored, **overrides}


def _to_lists(value: Any) -> Any:
    """Convert nested tuples to lists, as YAML represents them."""
    return [_to_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _describe_mismatch(key: str, checkpoint_value: object, network_value: object) -> str:
    return f"{key} is {checkpoint_value} in the checkpoint and {network_value} in the network"


def _find_option_mismatches(stored: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
    mismatches = []
    for key, stored_value in stored.items():
        actual_value = actual.get(key)
        if isinstance(stored_value, Mapping) and isinstance(actual_value, Mapping):
            mismatches += _find_option_mismatches(stored_value, actual_value)
        elif _to_lists(stored_value) != _to_lists(actual_value):
            mismatches.append(_describe_mismatch(key, stored_value, actual_value))
    return mismatches


def _format_shape(state_dict: StateDict, key: str) -> str:
    return str(tuple(state_dict[key].shape)) if key in state_dict else "missing"


@dataclass
class LoadResult:
    """A network with a checkpoint's weights, and the differences between the two."""

    network: LFNetwork
    missing_keys: list[str] = field(default_factory=list)
    """Keys of the network that were not loaded and keep their initial values."""
    unexpected_keys: list[str] = field(default_factory=list)
    """Keys of the checkpoint for which the network has no tensor of the same shape."""
    option_mismatches: list[str] = field(default_factory=list)
    """A message for each network option that differs."""


@dataclass
class Checkpoint:
    """The content of a checkpoint file or a training state."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, source: CheckpointPath) -> "Checkpoint":
        """Read the file or the bundled weights that `source` names, without executing code."""
        entry = CATALOG.get(str(source))
        if entry and not entry.path:
            metadata = {"network": {"type": entry.network}}
            return cls(Path(entry.name), {"params": {}, "lfsr": metadata})
        path = (entry and entry.path) or Path(source).expanduser()
        if not path.is_file():
            raise LFError(f"checkpoint not found: {path}; bundled weights: {', '.join(CATALOG)}")
        try:
            with warnings.catch_warnings(action="ignore"):
                content = _load_file(path)
            checkpoint = cls(path, dict(content))
            version = int(checkpoint.metadata.get("format_version", FORMAT_VERSION))
        except Exception as error:  # Unpickling can raise any exception.
            raise LFError(
                f"cannot load {path}: it is corrupted or contains objects other than weights"
            ) from error
        if version > FORMAT_VERSION:
            raise LFError(
                f"{path} has format_version {version}, expected at most {FORMAT_VERSION}; "
                "upgrade lfsr_plugin to read it"
            )
        if (backbone := checkpoint.metadata.get("first_stage")) in _BUNDLED_BACKBONES:
            checkpoint._add_backbone(cls.read(backbone).get_state_dict())
        return checkpoint

    def _add_backbone(self, state_dict: StateDict) -> None:
        prefix = ARCHS[self.metadata["network"]["type"]].first_stage_name
        self.content["params"] |= {f"{prefix}.{key}": value for key, value in state_dict.items()}

    @property
    def metadata(self) -> dict[str, Any]:
        """The dictionary under `lfsr`, which is empty for a third-party checkpoint."""
        return self.content.get("lfsr", {})

    def get_state_dict(self, key: str | None = None) -> StateDict:
        """Return the state dict under `key`; by default, the one that training validated."""
        if key and key not in self.content and key not in ("params", "params_ema"):
            raise LFError(f"{self.path} has no weights under key '{key}'")
        keys = key, self.metadata.get("validated"), *_STATE_DICT_KEYS
        state_dict = next((self.content[k] for k in keys if k in self.content), self.content)
        values: list[Any] = list(state_dict.values()) if isinstance(state_dict, Mapping) else [None]
        if not all(isinstance(value, Tensor) for value in values):
            raise LFError(f"{self.path} has no weights under params, params_ema or state_dict")
        if not all(tensor.isfinite().all() for tensor in values):
            raise LFError(f"{self.path} contains NaN or infinite weights")
        if self.metadata:
            return dict(state_dict)
        # DataParallel prefixes every key of a third-party checkpoint with "module.".
        return {str(name).removeprefix("module."): tensor for name, tensor in state_dict.items()}

    def get_network_options(self) -> dict[str, Any] | None:
        """Return the stored or inferred `network_g` options, or None if they are unknown."""
        if stored := self.metadata.get("network"):
            return _normalize_options(stored)
        adapter_options = parse_checkpoint_name(self.path)
        # A user's model file may compute something else with the keys of a built-in network.
        if adapter_options and adapter_options["model"] in MODEL_MODULES:
            return adapter_options
        state_dict = self.get_state_dict()
        return infer_network_options(state_dict) or adapter_options

    def load_into(
        self, network: LFNetwork, *, key: str | None = None, strict: bool = True
    ) -> LoadResult:
        """Load the weights and the training grid into `network`.

        Args:
            network: The network to modify.
            key: The key of the state dict, as for `get_state_dict`.
            strict: Whether any difference in options, keys or shapes is an error. If false, the
                tensors that match are loaded, and it is an error only if none does.
        """
        source, target = self.get_state_dict(key), network.state_dict()
        if not self.metadata:
            source = network.convert_state_dict(source)
        matching = {k: v for k, v in source.items() if k in target and target[k].shape == v.shape}
        stored_options = _normalize_options(self.metadata.get("network", {}))
        result = LoadResult(
            network,
            missing_keys=[name for name in target if name not in matching],
            unexpected_keys=[name for name in source if name not in matching],
            option_mismatches=_find_option_mismatches(stored_options, network.options),
        )
        mismatches = result.option_mismatches + [
            _describe_mismatch(name, _format_shape(source, name), _format_shape(target, name))
            for name in result.missing_keys + result.unexpected_keys
        ]
        if mismatches and (strict or not matching):
            raise LFError(f"{self.path} does not match {type(network).__name__}: {mismatches[0]}")
        network.load_state_dict(matching, strict=False)
        if self.metadata.get("grid"):
            network.set_training_grid(parse_grid(self.metadata["grid"]))
        return result

    def build_and_load(
        self,
        options: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        strict: bool = True,
    ) -> LoadResult:
        """Build a network and load the weights into it; see `load_into` for `key` and `strict`.

        The checkpoint supplies the keys missing in `options`. If `options` describe a refiner and
        the checkpoint is of another network, the weights are loaded into the refiner's backbone.
        """
        stored, requested = self.get_network_options() or {}, dict(options or {})
        if not (stored or requested):
            raise LFError(
                f"{self.path} does not specify its network; use an option file with network_g"
            )
        backbone_name = ARCHS.get(str(requested.get("type")), LFNetwork).first_stage_name
        if not backbone_name or requested["type"] == stored.get("type"):
            network = build_network(_merge_options(requested, stored))
            return self.load_into(network, key=key, strict=strict)
        backbone = self.build_and_load(requested.get(backbone_name), key=key, strict=strict)
        refiner = build_network(requested | {backbone_name: backbone.network.options})
        refiner.get_submodule(backbone_name).load_state_dict(backbone.network.state_dict())
        prefix = f"{backbone_name}."
        missing_keys = [prefix + name for name in backbone.missing_keys]
        missing_keys += [name for name in refiner.state_dict() if not name.startswith(prefix)]
        return replace(backbone, network=refiner, missing_keys=missing_keys)

    def build_network(self, options: Mapping[str, Any] | None = None) -> LFNetwork:
        """Return the network from `build_and_load`, leaving the global RNG state unchanged."""
        with torch.random.fork_rng(devices=[]):
            return self.build_and_load(options).network


def load_network(weights: CheckpointPath, *, model_file: CheckpointPath | None = None) -> LFNetwork:
    """Load a network from a checkpoint.

    Args:
        weights: The path of a checkpoint, or the name of bundled weights.
        model_file: A Python file that defines the network. It is executed first.

    Returns:
        The network, on the CPU and in evaluation mode.
    """
    if model_file:
        import_model_file(model_file)
    return Checkpoint.read(weights).build_network().eval()
