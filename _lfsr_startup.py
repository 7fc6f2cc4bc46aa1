"""An import hook that adds lfsr_plugin to BasicSR, which has no plugin discovery.

A `.pth` file runs this module at every interpreter start, so it imports only modules that are
already loaded. The plugin is imported, by name, when a registry lookup or an option file needs it.
Many projects vendor a package named `basicsr`; one without BasicSR's layout is not patched.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

REGISTRY_NAMES = {
    "ARCH_REGISTRY": (
        "BasicLFSRNet",
        "CaptureNet",
        "DistgASR",
        "DistgSSR",
        "EPIResNet",
        "EPIT",
        "LFBicubic",
        "LFInterNet",
        "LFT",
        "LumaEDSR",
        "PerView",
        "SAMSSR",
        "ShearAttention",
    ),
    "DATASET_REGISTRY": ("LFPairedImageDataset", "LFSyntheticDataset"),
    "METRIC_REGISTRY": ("calculate_lf_epi_ssim", "calculate_lf_psnr", "calculate_lf_ssim"),
    "MODEL_REGISTRY": ("LFSRModel",),
}
"""The names that `lfsr_plugin.integration.registry` adds to each of BasicSR's registries."""
_REQUIRED_FILES = ("train.py", "test.py", "utils/options.py", "utils/registry.py")
_MODULES_WITH_PARSE_OPTIONS = ("basicsr.utils.options", "basicsr.train", "basicsr.test")


def is_basicsr_loaded() -> bool:
    """Return whether a compatible `basicsr` package has been imported."""
    registries = sys.modules.get("basicsr.utils.registry")
    has_registries = all(hasattr(registries, name) for name in REGISTRY_NAMES)
    return has_registries and hasattr(sys.modules.get("basicsr.utils.options"), "parse_options")


def _patch_registry(registry: Any, registry_name: str) -> None:
    """Make lookups in `registry` register the plugin's entries on demand."""
    base = type(registry)

    def register_entries(requested_name: str | None = None) -> None:
        is_plugin_name = requested_name in REGISTRY_NAMES[registry_name]
        if is_plugin_name and requested_name not in dict(base.__iter__(registry)):
            __import__("lfsr_plugin.integration.registry")
        if registry_name == "ARCH_REGISTRY":  # Users add networks with `archs.register`.
            archs = getattr(sys.modules.get("lfsr_plugin.archs.registry"), "ARCHS", {})
            for name in sorted(archs.keys() - dict(base.__iter__(registry)).keys()):
                registry.register(archs[name])

    class Registry(base):  # type: ignore[misc, valid-type]
        def __contains__(self, name: str) -> bool:
            register_entries(name)
            return super().__contains__(name)

        def get(self, name: str, *args: Any, **kwargs: Any) -> Any:
            register_entries(name)
            return super().get(name, *args, **kwargs)

        def __iter__(self) -> Iterator[tuple[str, Any]]:
            register_entries()
            return super().__iter__()

        def keys(self) -> Any:
            register_entries()
            return super().keys()

    registry.__class__ = Registry


def _wrap_parse_options(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the first call of both pipelines, so that BasicSR's unmodified launchers work."""
    from functools import wraps
    from importlib import import_module

    @wraps(original)
    def parse_options(*args: Any, **kwargs: Any) -> Any:
        hook = import_module("lfsr_plugin.integration.launcher_hook")
        if hook.is_light_field_run():
            return hook.parse_options_and_patch(sys._getframe(1).f_globals, *args, **kwargs)
        return original(*args, **kwargs)

    parse_options.is_lfsr_wrapper = True  # type: ignore[attr-defined]
    return parse_options


def _patch_basicsr() -> None:
    if not is_basicsr_loaded():
        return
    original = sys.modules["basicsr.utils.options"].parse_options
    if hasattr(original, "is_lfsr_wrapper"):
        return
    wrapped = _wrap_parse_options(original)
    for module in map(sys.modules.get, _MODULES_WITH_PARSE_OPTIONS):
        if getattr(module, "parse_options", None) is original:
            vars(module)["parse_options"] = wrapped
    for name in REGISTRY_NAMES:
        _patch_registry(getattr(sys.modules["basicsr.utils.registry"], name), name)


def _restore_functional_tensor_module() -> None:
    """Provide a module that torchvision has removed, from which BasicSR 1.4.2 imports."""
    from torchvision.transforms import functional

    sys.modules.setdefault("torchvision.transforms.functional_tensor", functional)


def _has_path(spec: ModuleSpec, relative_path: str) -> bool:
    roots = spec.submodule_search_locations or ()
    return any(os.path.exists(f"{root}/{relative_path}") for root in roots)  # noqa: PTH110


class _BasicSRFinder:
    """A meta path finder that patches `basicsr` immediately after its import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "basicsr":
            return None
        finders = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        specs = filter(None, (finder.find_spec(name, path, target) for finder in finders))
        # A `basicsr/` directory that contains only launchers must not shadow the real package.
        spec = next((spec for spec in specs if spec.origin or _has_path(spec, "utils")), None)
        if not (spec and spec.origin and spec.loader):
            return None
        if not all(_has_path(spec, file) for file in _REQUIRED_FILES):
            return None
        exec_module = spec.loader.exec_module

        def exec_and_patch_module(module: ModuleType) -> None:
            if _has_path(spec, "data/degradations.py"):
                _restore_functional_tensor_module()
            exec_module(module)
            _patch_basicsr()

        spec.loader.exec_module = exec_and_patch_module  # type: ignore[method-assign]
        return spec


def install() -> None:
    """Install the import hook once, and patch BasicSR now if it is already imported."""
    if not any(isinstance(finder, _BasicSRFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _BasicSRFinder())
        _patch_basicsr()
