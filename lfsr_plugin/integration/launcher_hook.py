"""Patching a pipeline that BasicSR's unmodified launcher started, if it runs a light-field model.

Every BasicSR run imports this module, so heavy imports wait until `is_light_field_run` is true.
"""

import argparse
import atexit
import sys
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any

from lfsr_plugin.errors import handle_cli_errors, print_uncaught_error
from lfsr_plugin.integration.launch import parse_arguments
from lfsr_plugin.integration.yaml_loader import read_model_type

_active_patches = ExitStack()
atexit.register(_active_patches.close)


def _print_error_and_close(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """Print an uncaught error, then end the run as failed, which `atexit` could not tell."""
    print_uncaught_error(error_type, error, traceback)
    _active_patches.__exit__(error_type, error, traceback)


def is_light_field_run() -> bool:
    """Return whether the option file in `sys.argv` selects `LFSRModel` or a subclass of it."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("-opt", default="")
    try:
        model_type = str(read_model_type(parser.parse_known_args()[0].opt))
    except argparse.ArgumentError:
        return False
    if "lfsr_plugin.integration.model" not in sys.modules:  # Then no subclass exists.
        registered_models = dict(iter(sys.modules["basicsr.utils.registry"].MODEL_REGISTRY))
        return model_type == "LFSRModel" and model_type not in registered_models
    from lfsr_plugin.integration.preflight import get_model_classes

    return model_type in get_model_classes()


def parse_options_and_patch(
    pipeline_globals: dict[str, Any], root_path: str = ".", is_train: bool = True
) -> tuple[dict[str, Any], argparse.Namespace]:
    """Replace BasicSR's `parse_options`, and patch its caller until the next run or exit.

    Args:
        pipeline_globals: The globals of the module that called `parse_options`.
        root_path: The parent directory of `experiments/`, `results/` and `tb_logger/`.
        is_train: Whether the caller is the training pipeline.

    Returns:
        The options and the command-line arguments, as `parse_options` does.
    """
    from lfsr_plugin.integration.patches import patch_pipeline

    _active_patches.close()
    # `python -m basicsr.train` would otherwise write its experiments into site-packages.
    root = Path.cwd() if Path(root_path).name.endswith("-packages") else Path(root_path)
    wrapped_parse_options = pipeline_globals.get("parse_options")
    with handle_cli_errors():
        patches = patch_pipeline(pipeline_globals, parse_arguments(), root, is_train)
        context = _active_patches.enter_context(patches)
    pipeline_globals["parse_options"] = wrapped_parse_options  # The script may start another run.
    sys.excepthook = _print_error_and_close
    return context.opt, context.args
