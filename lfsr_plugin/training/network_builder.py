"""Building the network of an option file and loading its pretrained weights."""

import logging
from collections.abc import Mapping
from typing import Any

from torch import nn

from lfsr_plugin.archs import ARCHS, LFNetwork, build_network
from lfsr_plugin.checkpoints.checkpoint import Checkpoint, LoadResult
from lfsr_plugin.errors import LFError, format_list
from lfsr_plugin.utils.config import call_with_options, get_registry_entries, resolve_type

_LOGGER = logging.getLogger("basicsr")
_MAX_LISTED_KEYS = 8


def _validate_missing_keys(result: LoadResult, source: str | None, is_train: bool) -> None:
    """Raise if randomly initialized weights would be evaluated, or frozen in a backbone."""
    backbone_name = result.network.first_stage_name
    backbone_keys = [key for key in result.missing_keys if key.split(".")[0] == backbone_name]
    required_keys = backbone_keys if is_train else result.missing_keys
    if not required_keys:
        return
    if not source:
        expected = "the backbone's weights" if is_train else "the weights to test"
        raise LFError(f"option path:pretrain_network_g is missing; it must name {expected}")
    if backbone_name and not (backbone_keys or result.unexpected_keys):
        raise LFError(f"{source} contains only the backbone; train the refiner before testing it")
    raise LFError(
        f"{source} has no weights that match {format_list(required_keys, limit=_MAX_LISTED_KEYS)}, "
        f"which would be {'frozen' if is_train else 'evaluated'} with random values"
    )


def _init_missing_weights(result: LoadResult) -> None:
    """Run the network's `init_weights`, keeping the weights that the checkpoint provided."""
    state_dict = result.network.state_dict()
    loaded = {key: state_dict[key].clone() for key in state_dict.keys() - set(result.missing_keys)}
    result.network.init_weights()
    result.network.load_state_dict(loaded, strict=False)


def build_network_from_options(opt: Mapping[str, Any]) -> LFNetwork:
    """Build `network_g` and load `path:pretrain_network_g` into it, if that is set.

    Args:
        opt: The options of a training or test run. Mismatches that `strict_load_g: false` allows
            are logged.

    Returns:
        The network, on the CPU.
    """
    path_options, network_options = opt["path"], opt.get("network_g")
    if source := path_options.get("pretrain_network_g"):
        key, strict = path_options.get("param_key_g"), path_options.get("strict_load_g", True)
        result = Checkpoint.read(source).build_and_load(network_options, key=key, strict=strict)
    elif network_options:
        network = build_network(network_options)
        result = LoadResult(network, missing_keys=[name for name, _ in network.named_parameters()])
    else:
        raise LFError("option network_g is missing")
    if result.network.upscale != opt["scale"]:
        raise LFError(
            f"option scale is {opt['scale']}, but the network has upscale={result.network.upscale}"
        )
    _validate_missing_keys(result, source, opt["is_train"])
    if opt["is_train"] and opt["train"].get("quick_start"):
        _init_missing_weights(result)
    if result.option_mismatches:
        _LOGGER.warning(
            f"{source} has other network options: {'; '.join(result.option_mismatches)}"
        )
    if keys := format_list(result.unexpected_keys, limit=_MAX_LISTED_KEYS):
        _LOGGER.warning(f"Skipped keys in {source} (unexpected name or shape): {keys}")
    if source and (keys := format_list(result.missing_keys, limit=_MAX_LISTED_KEYS)):
        _LOGGER.warning(f"Keys not loaded from {source} (initial values kept): {keys}")
    return result.network


def build_extra_network(opt: Mapping[str, Any], name: str) -> nn.Module:
    """Build `network_<name>` and load `path:pretrain_network_<name>` into it, if that is set.

    A class in BasicSR's `ARCH_REGISTRY`, such as a discriminator, may have any input and output.

    Args:
        opt: The options of a run. `path:strict_load_<name>` and `path:param_key_<name>` apply too.
        name: The suffix of the option keys, such as "d".
    """
    from basicsr.utils.registry import ARCH_REGISTRY

    paths, options, prefix = opt["path"], opt.get(f"network_{name}"), f"network_{name}:"
    source, key = paths.get(f"pretrain_network_{name}"), paths.get(f"param_key_{name}")
    strict = paths.get(f"strict_load_{name}") is not False
    if not (options or source):
        raise LFError(f"option network_{name} or path:pretrain_network_{name} is missing")
    if not isinstance(options, Mapping | None):
        raise LFError(f"option network_{name} must be a mapping, got {options!r}")
    if source and (not options or "type" not in options or options["type"] in ARCHS):
        return Checkpoint.read(source).build_and_load(options, key=key, strict=strict).network
    assert options
    arch = resolve_type(get_registry_entries(ARCH_REGISTRY) | ARCHS, options, prefix)
    network: nn.Module = call_with_options(arch, options, prefix, check_types=True)
    if source:
        saved, current = Checkpoint.read(source).get_state_dict(key), network.state_dict()
        matching = {k: v for k, v in saved.items() if k in current and current[k].shape == v.shape}
        if keys := format_list(sorted({*saved, *current} - {*matching}), limit=_MAX_LISTED_KEYS):
            if strict or not matching:
                raise LFError(f"{source} does not match network_{name} in the keys {keys}")
            _LOGGER.warning(f"Keys not loaded from {source}: {keys}")
        network.load_state_dict(matching, strict=False)
    return network
