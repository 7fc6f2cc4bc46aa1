"""The arguments and entry point shared by `basicsr/*.py`, `lfsr train` and `lfsr test`."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

from _lfsr_startup import is_basicsr_loaded
from lfsr_plugin.errors import LFError, handle_cli_errors


def add_model_file_argument(parser: argparse.ArgumentParser) -> None:
    """Add the repeatable `--model_file` option to `parser`."""
    parser.add_argument(
        "--model_file",
        "--model-file",
        action="append",
        default=[],
        metavar="FILE",
        help="import this Python file first: a BasicLFSR model, a network or a loss; repeatable",
    )


def add_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Add BasicSR's launcher options and `--model_file` to `parser`, and return it."""
    add = parser.add_argument
    add("-opt", required=True, metavar="FILE", help="an option file, or the name of a bundled one")
    add(
        "--launcher",
        choices=["none", "pytorch", "slurm"],
        default="none",
        help="pytorch under torchrun, slurm under srun",
    )
    add("--auto_resume", action="store_true", help="resume from the run's latest training state")
    add(
        "--force_yml",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override options, such as train:total_iter=100",
    )
    add("--debug", action="store_true", help="log every step; save and validate every 8 steps")
    add("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)
    add_model_file_argument(parser)
    return parser


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse a launcher's command line, by default `sys.argv`."""
    return add_arguments(argparse.ArgumentParser()).parse_args(argv)


def require_basicsr() -> None:
    """Raise `LFError` unless BasicSR is installed. This does not import it."""
    spec = importlib.util.find_spec("basicsr")
    if not (spec and spec.origin):
        raise LFError("BasicSR is not installed; run `lfsr setup`")


def run_pipeline(phase: str, args: argparse.Namespace, root: Path) -> None:
    """Run BasicSR's `train_pipeline` or `test_pipeline` with the plugin's patches.

    Args:
        phase: "train" or "test".
        args: The result of `parse_arguments`.
        root: The parent directory of `experiments/`, `results/` and `tb_logger/`.
    """
    require_basicsr()
    basicsr = importlib.import_module("basicsr")
    pipeline_globals = vars(sys.modules.get(f"basicsr.{phase}", basicsr))
    if not (is_basicsr_loaded() and f"{phase}_pipeline" in pipeline_globals):
        raise LFError(
            f"{basicsr.__file__} is not a compatible BasicSR; run `lfsr setup` to install 1.4.2"
        )
    from lfsr_plugin.integration.patches import patch_pipeline

    with patch_pipeline(pipeline_globals, args, root, is_train=phase == "train"):
        pipeline_globals[f"{phase}_pipeline"](str(root))


def main(phase: str, script: str) -> None:
    """Run the "train" or "test" `phase` for the launcher at `script`, `<root>/basicsr/*.py`."""
    with handle_cli_errors():
        run_pipeline(phase, parse_arguments(), Path(script).resolve().parents[1])
