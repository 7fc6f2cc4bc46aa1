"""The arguments of `lfsr compare` and `demo`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress

from lfsr_plugin.cli import arguments
from lfsr_plugin.cli.arguments import WEIGHTS_HELP, Command, parse_path, parse_positive_int
from lfsr_plugin.errors import LFError

# torchvision's ImageNet weights, on which LPIPS was calibrated.
_LPIPS_BACKBONE = "timm/vgg16.tv_in1k"


def _make_float_parser(maximum: float) -> Callable[[str], float]:
    def parse_float(text: str) -> float:
        with suppress(ValueError):
            if 0 <= float(text) <= maximum:
                return float(text)
        raise ArgumentTypeError(f"expected a number from 0 to {maximum}, got '{text}'")

    return parse_float


def _parse_point(flag: str, tokens: list[str]) -> tuple[str, int, int]:
    if len(tokens) != 3 or not all(token.isdecimal() for token in tokens[1:]):
        raise LFError(f"{flag} takes SCENE X Y, with X and Y from 0, got '{' '.join(tokens)}'")
    return tokens[0], int(tokens[1]), int(tokens[2])


def _add_compare_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "methods",
        nargs="+",
        metavar="METHOD",
        help=f"[NAME=] a test option file, a directory of results, {WEIGHTS_HELP}; for angular SR "
        "also linear or warp. Sources with the same NAME, including the matches of a glob pattern, "
        "are runs of one method. {scale} and {views} in a source stand for each value of the flag",
    )
    add("--data", type=parse_path, required=True, metavar="PATH", help="a store, or scene files")
    add("--out", type=parse_path, required=True, metavar="DIR", help="the report directory")
    add("--overwrite", action="store_true", help="replace existing report files")
    add("--align", action="store_true", help="apply upscale's shears, shifts and gains")
    add("--force_yml", nargs="+", default=[], metavar="KEY=VALUE", help="override all option files")
    arguments.add_inference_arguments(parser)

    add = parser.add_argument_group("data selection").add_argument
    add("--scale", nargs="+", type=parse_positive_int, metavar="N", help="upscaling factors")
    add("--views", nargs="+", metavar="RxC", help="the central views to score, or all (default: 5)")
    add("--input-views", metavar="RxC", help="compare angular SR from these views, such as 2")
    add("--sets", nargs="+", metavar="SET", help="use only these sets")
    add("--scenes", nargs="+", metavar="SCENE", help="use only these scenes")
    add("--no-gt", action="store_true", help="upscale --data as it is, and compare only visually")

    add = parser.add_argument_group("input degradations (every combination is scored)").add_argument
    add("--degradation", nargs="+", metavar="NAME", help="bicubic (the default) or camera")
    add("--blur", nargs="+", type=_make_float_parser(50), metavar="SIGMA", help="in output pixels")
    add("--noise", nargs="+", type=_make_float_parser(255), metavar="LEVEL", help="from 0 to 255")

    add = parser.add_argument_group("optional metrics and figures").add_argument
    add("--rgb", action="store_true", help="add PSNR over RGB")
    add(
        "--lpips",
        nargs="?",
        const=_LPIPS_BACKBONE,
        metavar="VGG",
        help=f"add LPIPS, with VGG-16 from a directory or the hub (default: {_LPIPS_BACKBONE})",
    )
    add("--depth", action="store_true", help="add the error of each result's estimated disparity")
    add("--published", action="store_true", help="add the benchmark's published scores")
    add("--added-disparity", action="store_true", help="plot PSNR against added disparity")
    add(
        "--crop",
        nargs=3,
        action="append",
        default=[],
        metavar=("SCENE", "X", "Y"),
        help="the center of a crop; repeatable (default: where methods differ most)",
    )
    add(
        "--attribution",
        nargs="*",
        metavar="SCENE X Y",
        help="draw the input pixels that a patch depends on (default: at the first crop)",
    )
    arguments.add_read_arguments(parser)


def _handle_compare(args: Namespace) -> None:
    from lfsr_plugin.commands.compare import CompareOptions, run_compare

    dataset = {"input_ang_res": args.input_views, "sets": args.sets}
    degradations = {"degradation": args.degradation, "blur": args.blur, "noise": args.noise}
    options = CompareOptions(
        data=str(args.data),
        scales=args.scale or (),
        grids=args.views or (),
        dataset=dataset | {"grid": args.grid, "layout": args.layout, "key": args.key},
        degradations={key: values for key, values in degradations.items() if values},
        scenes=args.scenes or (),
        has_gt=not args.no_gt,
        inference=arguments.get_inference_overrides(args),
        align=args.align,
        overrides=args.force_yml,
        device=args.device,
        overwrite=args.overwrite,
        model_files=args.model_file,
        rgb=args.rgb,
        lpips_backbone=args.lpips,
        published=args.published,
        depth=args.depth,
        added_disparity=args.added_disparity,
        crops=[_parse_point("--crop", tokens) for tokens in args.crop],
        attribution=args.attribution is not None,
        attribution_patch=_parse_point("--attribution", args.attribution)
        if args.attribution
        else None,
    )
    arguments.import_model_files(args)
    run_compare(args.methods, args.out, options)


def _add_demo_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=parse_path, default="lfsr_demo", metavar="DIR", help="default: lfsr_demo")
    add("--steps", type=parse_positive_int, help="training steps (default: about two minutes)")


def _handle_demo(args: Namespace) -> None:
    from lfsr_plugin.commands.demo import run_demo

    run_demo(args.out, args.steps)


COMMANDS = [
    Command("compare", "score methods and write a report", _handle_compare, _add_compare_arguments),
    Command("demo", "render scenes, train briefly, and compare", _handle_demo, _add_demo_arguments),
]
