"""The arguments of `lfsr train`, `test`, `adapt` and `setup`."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from lfsr_plugin.cli import arguments
from lfsr_plugin.cli.arguments import Command, parse_path, parse_positive_int
from lfsr_plugin.integration import launch


def _handle_phase(phase: str, args: Namespace) -> None:
    launch.run_pipeline(phase, args, Path.cwd())


def _add_adapt_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=parse_path, metavar="CAPTURE", help="one light field; needs no ground truth")
    add("--out", type=parse_path, metavar="PTH", help="default: adapted_x<scale>.pth")
    add("--weights", help="the initial weights (default: the capture weights)")
    add("--scale", type=parse_positive_int, help="2 or 4 for the bundled weights (default: 4)")
    add("--steps", type=parse_positive_int, default=200, help="training steps (default: 200)")
    add(
        "--degradation",
        choices=("camera", "bicubic"),
        default="camera",
        help="how the training inputs are downsampled (default: camera)",
    )
    add("--overwrite", action="store_true", help="replace the output file if it exists")
    arguments.add_device_argument(parser)
    launch.add_model_file_argument(parser)
    arguments.add_read_arguments(parser)


def _handle_adapt(args: Namespace) -> None:
    from lfsr_plugin.commands.adapt import run_adapt

    arguments.import_model_files(args)
    run_adapt(
        args.input,
        arguments.parse_read_options(args),
        args.out,
        weights=args.weights,
        scale=args.scale,
        step_count=args.steps,
        degradation=args.degradation,
        device=args.device,
        overwrite=args.overwrite,
        model_files=args.model_file,
    )


def _add_setup_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "clone",
        nargs="?",
        type=parse_path,
        metavar="CLONE",
        help="a BasicSR clone to install in editable mode (default: the released BasicSR 1.4.2)",
    )


def _handle_setup(args: Namespace) -> None:
    from lfsr_plugin.integration.install import install_basicsr

    install_basicsr(args.clone)


COMMANDS = [
    Command("train", "train with BasicSR", partial(_handle_phase, "train"), launch.add_arguments),
    Command("test", "test with BasicSR", partial(_handle_phase, "test"), launch.add_arguments),
    Command("adapt", "fine-tune weights on one capture", _handle_adapt, _add_adapt_arguments),
    Command("setup", "install BasicSR, or a clone of it", _handle_setup, _add_setup_arguments),
]
