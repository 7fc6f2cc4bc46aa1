"""The arguments that several commands share, and their conversion to options."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lfsr_plugin.formats.registry import FORMATS
from lfsr_plugin.integration.launch import add_model_file_argument

if TYPE_CHECKING:
    from lfsr_plugin.commands.scene_output import OutputOptions
    from lfsr_plugin.formats.base import ReadOptions
    from lfsr_plugin.formats.discovery import SceneFile

WEIGHTS_HELP = "a checkpoint, the name of bundled weights, or bicubic"


class Command(NamedTuple):
    """A subcommand of `lfsr`. `add_arguments` is None if it takes no arguments."""

    name: str
    summary: str
    handler: Callable[[Namespace], None]
    add_arguments: Callable[[ArgumentParser], object] | None = None


def parse_path(text: str) -> Path:
    """Parse a path, expanding a leading `~`."""
    return Path(text).expanduser()


def parse_positive_int(text: str) -> int:
    """Parse an integer of at least 1."""
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"expected a positive integer, got '{text}'")
    return int(text)


def _parse_tiling(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def add_read_arguments(parser: ArgumentParser) -> None:
    """Add `--grid`, `--layout` and `--key`."""
    add = parser.add_argument_group("options for ambiguous input files").add_argument
    add("--grid", metavar="RxC", help="rows and columns of views, such as 6x9")
    add("--layout", help="mosaic, lenslet, quilt, array axes such as cuvhw, or vu (column first)")
    add("--key", help="an array name, a scene in a ZIP file, or a substring of view file names")


def parse_read_options(args: Namespace, views: str | None = None) -> "ReadOptions":
    """Validate the arguments of `add_read_arguments`, and the grid of central `views` to use."""
    from lfsr_plugin.formats.base import ReadOptions

    return ReadOptions.from_arguments(args.grid, args.layout, args.key, views)


def add_io_arguments(parser: ArgumentParser, output_help: str) -> list[Action]:
    """Add `IN`, `OUT`, `--views` and `--overwrite`; return the actions of `IN` and `OUT`."""
    add = parser.add_argument
    positionals = [
        add("input", type=parse_path, metavar="IN", help="a light field, or a directory of them"),
        add("output", type=parse_path, metavar="OUT", help=output_help),
    ]
    add("--views", metavar="RxC", help="use only the central views, such as 5 or 7x7")
    add("--overwrite", action="store_true", help="replace existing output files")
    parser.set_defaults(format=None)
    return positionals


def add_light_field_io_arguments(parser: ArgumentParser) -> list[Action]:
    """Add the arguments of `add_io_arguments` and `--format`, for a light-field output."""
    output_help = "a directory, or a file such as .mat, .h5, .npy, .png, .zip or .mp4"
    positionals = add_io_arguments(parser, output_help)
    parser.add_argument("--format", choices=FORMATS, help="default: inferred from OUT's suffix")
    return positionals


def resolve_io(args: Namespace) -> tuple[list["SceneFile"], "OutputOptions"]:
    """Return the input scenes and the output options for the arguments of `add_io_arguments`."""
    from lfsr_plugin.commands.scene_output import OutputOptions
    from lfsr_plugin.formats.discovery import find_scenes

    read_options = parse_read_options(args, args.views)
    output = OutputOptions(args.output, args.format, args.overwrite, read_options.views)
    return find_scenes(args.input, read_options, output.path), output


def add_device_argument(parser: ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if available)")


def add_inference_arguments(parser: ArgumentParser) -> None:
    """Add `--ensemble`, `--tiling`, `--device` and `--model_file`."""
    add = parser.add_argument
    add("--ensemble", action="store_true", help="average over 8 flips and transposes")
    add("--tiling", type=_parse_tiling, help="auto, whole, basiclfsr, or a tile size in pixels")
    add_device_argument(parser)
    add_model_file_argument(parser)


def get_inference_overrides(args: Namespace) -> dict[str, object]:
    """Return the fields of `InferenceOptions` that `--tiling` and `--ensemble` set explicitly."""
    values = {"tiling": args.tiling, "self_ensemble": args.ensemble or None}
    return {key: value for key, value in values.items() if value is not None}


def import_model_files(args: Namespace) -> None:
    """Import each `--model_file`, which registers the networks and losses that it defines."""
    from lfsr_plugin.archs import import_model_file

    for path in args.model_file:
        import_model_file(path)
