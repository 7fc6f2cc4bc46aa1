"""Installing BasicSR without its build isolation and dependencies.

`pip install basicsr` would download a second PyTorch to build with, require an OpenCV that needs
libGL, and then fail in `setup.py`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lfsr_plugin.errors import LFError

_BASICSR_VERSION = "1.4.2"
_CLONE_FILES = ("setup.py", "VERSION", "basicsr/__init__.py")
# BasicSR's setup.py expects `exec` to update `locals()`, which it has not done since Python 3.13.
_SITECUSTOMIZE = """
import builtins, pathlib, sys
def _get_locals():
    frame = sys._getframe(1)
    if frame.f_code.co_name == "get_version":
        return {"__version__": pathlib.Path("VERSION").read_text().strip()}
    return dict(frame.f_locals)
builtins.locals = _get_locals
"""


def install_basicsr(clone: Path | None = None) -> None:
    """Install BasicSR into the current environment with pip.

    Args:
        clone: A BasicSR clone to install in editable mode. Default: the released version.
    """
    requirement = [f"basicsr=={_BASICSR_VERSION}"]
    if clone:
        if missing := [name for name in _CLONE_FILES if not (clone / name).is_file()]:
            raise LFError(f"CLONE must be the root of a BasicSR clone; {clone} has no {missing[0]}")
        requirement = ["--editable", str(clone.resolve())]
    flags = ["--no-deps", "--no-build-isolation"]
    command = [sys.executable, "-m", "pip", "install", *flags, *requirement]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sitecustomize.py").write_text(_SITECUSTOMIZE)
        environment = os.environ | {"PYTHONPATH": directory}
        if status := subprocess.run(command, cwd=directory, env=environment).returncode:
            raise LFError(f"pip failed to install BasicSR (exit status {status}); see its output")
