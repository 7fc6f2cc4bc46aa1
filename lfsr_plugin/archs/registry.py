"""The registry of light-field networks.

It is independent of BasicSR. The start-up hook copies its entries to BasicSR's `ARCH_REGISTRY`,
which is searched only for other names.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from torch import Tensor

from lfsr_plugin.archs.base import LFNetwork, is_serializable
from lfsr_plugin.archs.model_files import convert_model_error
from lfsr_plugin.archs.plain_module import PlainModule
from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.utils.config import call_with_options

ARCHS: dict[str, type[LFNetwork]] = {}


def register[Arch: type[LFNetwork]](arch: Arch) -> Arch:
    """Register a network class under its name, for option files, checkpoints and BasicSR."""
    ARCHS[arch.__name__] = arch
    return arch


def _find_arch(name: str, prefix: str) -> Any:
    if name in ARCHS:
        return ARCHS[name]
    from basicsr.utils.registry import ARCH_REGISTRY

    if name not in ARCH_REGISTRY:
        raise LFError(
            f"{prefix}type '{name}' is not a registered network; {suggest_name(name, ARCHS)} "
            "(import a custom one with --model_file)"
        )
    return ARCH_REGISTRY.get(name)


def build_network(options: Mapping[str, Any], prefix: str = "network_g:") -> LFNetwork:
    """Construct a network from `ARCHS` or from BasicSR's `ARCH_REGISTRY`.

    Args:
        options: The class name under `type`, and the constructor's arguments.
        prefix: The path of `options` in the option file, for error messages.

    Returns:
        The network. A module that is not an `LFNetwork` is wrapped in `PlainModule`.
    """
    arch = _find_arch(str(options.get("type")), prefix)
    try:
        network = call_with_options(arch, deepcopy(dict(options)), prefix, check_types=True)
    except Exception as error:
        raise convert_model_error(error)  # noqa: B904
    if not isinstance(network, LFNetwork):
        return PlainModule(network, dict(options))
    for key in options.keys() & network.arguments.keys():
        # Validation may convert a string to a Path or an Enum, which a checkpoint cannot store.
        if not is_serializable(network.arguments[key]):
            network.arguments[key] = options[key]
    return network


def infer_network_options(state_dict: dict[str, Tensor]) -> dict[str, Any] | None:
    """Return the `network_g` options for a third-party `state_dict`, or None if it is unknown."""
    for name, arch in ARCHS.items():
        # An inherited `infer_arguments` describes the base class.
        if "infer_arguments" in vars(arch):
            with suppress(LookupError, ValueError, ZeroDivisionError):
                if (arguments := arch.infer_arguments(state_dict)) is not None:
                    return {"type": name, **arguments}
    return None
