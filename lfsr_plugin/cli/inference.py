"""The arguments of `lfsr upscale`, `depth`, `refocus`, `weights` and `export`."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from lfsr_plugin.cli import arguments
from lfsr_plugin.cli.arguments import WEIGHTS_HELP, Command, parse_path, parse_positive_int
from lfsr_plugin.integration.launch import add_model_file_argument


class _WeightsAction(Action):
    """Stores `--weights`, and the number of positional arguments before it."""

    def __call__(
        self, parser: ArgumentParser, args: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        args.weights, args.weights_index = (
            values,
            (args.input is not None) + (args.output is not None),
        )


def _recover_io_paths(args: Namespace) -> None:
    """Move IN and OUT out of `--weights`, which consumes them in `--weights W IN OUT`."""
    paths = [path for path in (args.input, args.output) if path is not None]
    if missing_count := 2 - len(paths):
        if len(args.weights or ()) <= missing_count:
            args.parser.error("the following arguments are required: IN, OUT")
        paths[args.weights_index : args.weights_index] = map(
            parse_path, args.weights[-missing_count:]
        )
        args.input, args.output = paths
        del args.weights[-missing_count:]


def _add_upscale_arguments(parser: ArgumentParser) -> None:
    for action in arguments.add_light_field_io_arguments(parser):
        action.required = False  # See `_recover_io_paths`.
    parser.set_defaults(parser=parser)
    add = parser.add_argument
    add(
        "--weights",
        nargs="+",
        action=_WeightsAction,
        help=f"{WEIGHTS_HELP}; several are averaged (default: the capture weights)",
    )
    add("--scale", type=parse_positive_int, help="2, 3 or 4 for the bundled weights (default: 4)")
    add(
        "--precision",
        choices=("auto", "fp32", "bf16", "fp16"),
        default="auto",
        help="default: the fastest that the device supports",
    )
    add("--no-mending", action="store_true", help="do not reorder or align the views")
    arguments.add_inference_arguments(parser)
    arguments.add_read_arguments(parser)


def _handle_upscale(args: Namespace) -> None:
    from lfsr_plugin.commands.upscale import upscale_scenes
    from lfsr_plugin.inference.options import InferenceOptions

    _recover_io_paths(args)
    scenes, output = arguments.resolve_io(args)
    arguments.import_model_files(args)
    overrides = arguments.get_inference_overrides(args) | {"mend_parallax": not args.no_mending}
    options = InferenceOptions.parse(overrides)
    upscale_scenes(scenes, output, options, args.weights, args.scale, args.precision, args.device)


def _add_depth_arguments(parser: ArgumentParser) -> None:
    arguments.add_io_arguments(parser, "a .pfm or .npy file, or a color-mapped .png, .tif or .jpg")
    arguments.add_device_argument(parser)
    arguments.add_read_arguments(parser)


def _handle_depth(args: Namespace) -> None:
    from lfsr_plugin.commands.depth import DepthJob, write_depth

    print(write_depth(DepthJob(*arguments.resolve_io(args), args.device)))


def _add_refocus_arguments(parser: ArgumentParser) -> None:
    arguments.add_io_arguments(parser, "a .png, .tif or .jpg, or an .mp4 or .gif for a focus sweep")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--disparity", type=float, metavar="D", help="focus at D pixels per view")
    add(
        "--at",
        type=int,
        nargs=2,
        metavar=("X", "Y"),
        help="focus on this pixel of the central view (default: its center)",
    )
    add(
        "--sweep",
        type=float,
        nargs=2,
        metavar=("FROM", "TO"),
        help="the disparity range of a focus sweep (default: that of the scene)",
    )
    parser.add_argument(
        "--aperture", type=float, metavar="R", help="the radius in views (default: all views)"
    )
    arguments.add_device_argument(parser)
    arguments.add_read_arguments(parser)


def _handle_refocus(args: Namespace) -> None:
    from lfsr_plugin.commands.depth import DepthJob, FocusOptions, write_refocused

    focus = FocusOptions(args.disparity, args.at, args.sweep, args.aperture)
    print(write_refocused(DepthJob(*arguments.resolve_io(args), args.device), focus))


def _handle_weights(args: Namespace) -> None:
    from lfsr_plugin.commands.weights import print_catalog

    print_catalog()


def _add_export_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("weights", metavar="WEIGHTS", help=WEIGHTS_HELP)
    add("output", type=parse_path, metavar="OUT", help="the ONNX file to write")
    add("--views", metavar="RxC", help="the grid of views (default: the training grid)")
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add_model_file_argument(parser)


def _handle_export(args: Namespace) -> None:
    from lfsr_plugin.commands.export import run_export

    arguments.import_model_files(args)
    run_export(args.weights, args.output, args.views, args.overwrite, args.model_file)


COMMANDS = [
    Command("upscale", "upscale light fields", _handle_upscale, _add_upscale_arguments),
    Command("depth", "estimate the central view's disparity", _handle_depth, _add_depth_arguments),
    Command("refocus", "refocus, or render a focus sweep", _handle_refocus, _add_refocus_arguments),
    Command("weights", "list the bundled weights", _handle_weights),
    Command("export", "export a network to ONNX", _handle_export, _add_export_arguments),
]
