"""Argument parsing for the `lfsr` command. The commands are implemented in `lfsr_plugin.commands`.

Each handler imports its implementation when it runs, so that `lfsr --help` starts quickly and
commands that do not need PyTorch do not load it.
"""

import argparse
from collections.abc import Sequence

from lfsr_plugin import __version__
from lfsr_plugin.cli import data, evaluation, inference, training
from lfsr_plugin.errors import handle_cli_errors


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of all commands. Each sets `args.handler` to the function that runs it."""
    parser = argparse.ArgumentParser("lfsr", description="Light-field super-resolution on BasicSR.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (inference, data, training, evaluation):
        for name, summary, handler, add_arguments in module.COMMANDS:
            subparser = subparsers.add_parser(name, help=summary, description=summary)
            subparser.set_defaults(handler=handler)
            if add_arguments:
                add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command in `argv`, which defaults to `sys.argv[1:]`."""
    args = build_parser().parse_args(argv)
    with handle_cli_errors():
        args.handler(args)
