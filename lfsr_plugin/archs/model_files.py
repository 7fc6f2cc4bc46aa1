"""Importing a user's model files, and reporting the failures of the code in them."""

import importlib.util
import sys
import traceback
from os import PathLike
from pathlib import Path
from types import ModuleType

from lfsr_plugin.errors import LFError, is_out_of_memory

MODEL_MODULES: dict[str, ModuleType] = {}
"""The imported model files, by file stem."""


def describe_exception(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def convert_model_error(error: Exception) -> Exception:
    """Return a one-line `LFError` for an `error` that was raised inside a model file.

    Any other error is returned unchanged, as is an out-of-memory error, after which inference
    retries with smaller tiles.
    """
    paths = {module.__file__ for module in MODEL_MODULES.values()}
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in paths]
    if not frames or isinstance(error, LFError) or is_out_of_memory(error):
        return error
    frame = frames[-1]
    converted = LFError(
        f"{frame.filename} failed in line {frame.lineno}, `{frame.line}`: "
        f"{describe_exception(error)}"
    )
    converted.__cause__ = error
    return converted


def import_model_file(path: str | PathLike[str]) -> None:
    """Execute the Python file at `path`, which defines networks or losses.

    Call this only with a path that the user passed explicitly. Option files and checkpoints store
    the name of a model and never a path, so that loading them cannot execute code.
    """
    path = Path(path).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"lfsr_model_file_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise LFError(f"model file not found: {path} (expected a Python file)")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Models of BasicLFSR-plus import `utils` from their checkout, which parses sys.argv. The script
    # directory of a BasicSR clone would shadow that package with its own `utils`.
    checkouts = [str(parent) for parent in path.parents[:3] if (parent / "option.py").exists()]
    original_path, original_argv = sys.path, sys.argv
    sys.path = checkouts + [entry for entry in sys.path if Path(entry).name != "basicsr"]
    sys.argv = sys.argv[:1]
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # User code can raise any exception.
        raise LFError(f"{path} failed to import: {describe_exception(error)}") from error
    finally:
        sys.path, sys.argv = original_path, original_argv
    MODEL_MODULES[path.stem] = module
