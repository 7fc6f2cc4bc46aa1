"""The arguments of `lfsr convert`, `synthesize`, `inspect` and `prepare`."""

from argparse import ArgumentParser, Namespace

from lfsr_plugin.cli import arguments
from lfsr_plugin.cli.arguments import Command, parse_path, parse_positive_int
from lfsr_plugin.errors import LFError
from lfsr_plugin.integration.launch import add_model_file_argument


def _add_convert_arguments(parser: ArgumentParser) -> None:
    arguments.add_light_field_io_arguments(parser)
    arguments.add_read_arguments(parser)


def _handle_convert(args: Namespace) -> None:
    from lfsr_plugin.commands.convert import run_convert

    run_convert(*arguments.resolve_io(args))


def _add_synthesize_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--to", required=True, metavar="RxC", help="the output's grid, such as 9x9 or 1x48")
    add("--weights", help="a checkpoint of an angular network (default: warp by depth)")
    arguments.add_device_argument(parser)
    add_model_file_argument(parser)
    _add_convert_arguments(parser)


def _handle_synthesize(args: Namespace) -> None:
    from lfsr_plugin.commands.synthesize import synthesize_scenes
    from lfsr_plugin.lightfield.grid import parse_grid

    grid = parse_grid(args.to)
    arguments.import_model_files(args)
    synthesize_scenes(*arguments.resolve_io(args), grid, args.weights, args.device)


def _add_inspect_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=parse_path, metavar="PATH", help="light fields, or a store")
    add("--save", type=parse_path, metavar="PNG", help="save the views and both epipolar slices")
    add("--overwrite", action="store_true", help="replace the --save image if it exists")
    arguments.add_read_arguments(parser)


def _handle_inspect(args: Namespace) -> None:
    from lfsr_plugin.commands.inspect import inspect_path

    read_options = arguments.parse_read_options(args)
    if errors := inspect_path(args.input, read_options, args.save, args.overwrite):
        raise LFError(*errors)


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add(
        "source",
        nargs="?",
        type=parse_path,
        metavar="SOURCE",
        help="a directory that contains [<set>/]{training,test}/<scene>",
    )
    add(
        "--synthetic",
        type=parse_positive_int,
        metavar="N",
        help="render N training scenes and N/5 test scenes",
    )
    add = parser.add_argument
    add("--out", type=parse_path, default="datasets", metavar="DIR", help="default: datasets")
    add("--split", choices=("train", "test"), help="for scenes outside training/ and test/")
    add("--overwrite", action="store_true", help="replace existing stores")
    arguments.add_read_arguments(parser)


def _handle_prepare(args: Namespace) -> None:
    from lfsr_plugin.commands.prepare import run_prepare

    read_options = arguments.parse_read_options(args)
    run_prepare(args.source or args.synthetic, read_options, args.split, args.out, args.overwrite)


COMMANDS = [
    Command("synthesize", "add views", _handle_synthesize, _add_synthesize_arguments),
    Command("convert", "convert to another format", _handle_convert, _add_convert_arguments),
    Command("inspect", "describe light fields or a store", _handle_inspect, _add_inspect_arguments),
    Command("prepare", "write training and test stores", _handle_prepare, _add_prepare_arguments),
]
