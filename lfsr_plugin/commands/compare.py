"""`lfsr compare`: resolve the methods and datasets, score them, and write the report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from pathlib import Path
from typing import Any

from lfsr_plugin.commands.compare_methods import MethodLoader, MethodSpec
from lfsr_plugin.data.options import PairedOptions
from lfsr_plugin.data.paired import LFPairedImageDataset
from lfsr_plugin.data.sources import FileScene
from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.evaluation.attribution import compute_attribution
from lfsr_plugin.evaluation.comparison import Experiment, OptionalMetrics, run_comparison
from lfsr_plugin.evaluation.methods import SavedResults
from lfsr_plugin.metrics.lpips import LPIPS
from lfsr_plugin.report.table_formats import to_text
from lfsr_plugin.report.tables import build_table
from lfsr_plugin.report.writer import PAGE_FILE, validate_report_directory, write_report
from lfsr_plugin.utils.device import select_device
from lfsr_plugin.utils.filesystem import InputPaths, decode_file_name

# The dataset keys that are taken from option files.
_DEGRADATION_KEYS = ("degradation", "blur", "noise", "dataroot_lq")
_SHARED_KEYS = {
    "ang_res": "--views",
    "input_ang_res": "--input-views",
    "grid": "--grid",
    "layout": "--layout",
    "key": "--key",
    "mend_parallax": "it with --force_yml",
}
# These apply only if the option file's data is the data that is being compared.
_DATAROOT_SPECIFIC_KEYS = ("dataroot_lq", "grid", "layout", "key")
_ANGULAR_GRID = (7, 7)

ScenePoint = tuple[str, int, int]
"""A scene's name or label, and an x and y in pixels of its views."""


@dataclass(frozen=True)
class CompareOptions:
    """The options of `lfsr compare`.

    Attributes:
        data: The path of the store or scenes.
        scales: The upscaling factors. Angular SR needs none.
        grids: Values of `ang_res`. Every combination with `scales` is a block of the table.
        dataset: Other options of `LFPairedImageDataset`. Option files supply missing ones.
        degradations: Values of `degradation`, `blur` and `noise`; every combination is scored.
        scenes: The names or labels of the scenes to use; empty for all.
        has_gt: False if `data` holds inputs, whose results are compared only visually.
        inference: Fields of `InferenceOptions`. They override the `val` section of option files.
        align: Whether to align the views for every network, even if no option file asks for it.
        overrides: `--force_yml` entries for every option file.
        device: The device name; None selects a GPU if there is one.
        overwrite: Whether to replace existing report files.
        model_files: The imported model files, which must not be replaced.
        rgb: Whether to add the PSNR over RGB.
        lpips_backbone: The directory or hub name of VGG-16; None omits LPIPS.
        published: Whether to add published scores. The tiles and view order then default to theirs.
        depth: Whether to add disparity errors.
        added_disparity: Whether to plot the PSNR against added disparity.
        crops: The centers of the crops in figures; empty for where methods differ most.
        attribution: Whether to add attribution maps.
        attribution_patch: The center of their patch; None for that of the first crop.
    """

    data: str
    scales: Sequence[int] = ()
    grids: Sequence[str] = ()
    dataset: Mapping[str, Any] = field(default_factory=dict)
    degradations: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    scenes: Sequence[str] = ()
    has_gt: bool = True
    inference: Mapping[str, Any] = field(default_factory=dict)
    align: bool = False
    overrides: Sequence[str] = ()
    device: str | None = None
    overwrite: bool = False
    model_files: Sequence[str] = ()
    rgb: bool = False
    lpips_backbone: str | None = None
    published: bool = False
    depth: bool = False
    added_disparity: bool = False
    crops: Sequence[ScenePoint] = ()
    attribution: bool = False
    attribution_patch: ScenePoint | None = None

    @property
    def dataroot_key(self) -> str:
        """The dataset key whose value is `data`."""
        return "dataroot_gt" if self.has_gt else "dataroot_lq"


def _reject_flags(mode: str, values_by_flag: Mapping[str, object]) -> None:
    for flag, value in values_by_flag.items():
        if value:
            raise LFError(f"{flag} cannot be combined with {mode}")


def _validate_mode(options: CompareOptions, is_angular: bool) -> None:
    flags = {"--published": options.published, "--attribution": options.attribution}
    if is_angular:
        _reject_flags("angular SR", flags | {"--align": options.align})
    elif not options.scales:
        raise LFError("--scale is required, except for angular SR")
    if not options.has_gt:
        flags |= {"--rgb": options.rgb, "--depth": options.depth, "angular SR": is_angular}
        flags |= {"--lpips": bool(options.lpips_backbone)}
        flags |= {"--added-disparity": options.added_disparity}
        _reject_flags("--no-gt", flags | {f"--{key}": True for key in options.degradations})


def _select_dataset_options(section: Mapping[str, Any], options: CompareOptions) -> dict[str, Any]:
    """Return the validated options of an option file's dataset that apply to `options.data`."""
    keys = [*_SHARED_KEYS, *(_DEGRADATION_KEYS if options.has_gt else ())]
    dataroot = section.get(options.dataroot_key)
    if not dataroot or Path(dataroot).expanduser().resolve() != Path(options.data).resolve():
        keys = [key for key in keys if key not in _DATAROOT_SPECIFIC_KEYS]
    values = {key: section[key] for key in keys if section.get(key) is not None}
    parsed = PairedOptions.parse(values | {"scale": section["scale"]}, "datasets:")
    # Only an explicit `mend_parallax` overrides the default, which depends on `--published`.
    return {key: getattr(parsed, key) for key in keys if key != "mend_parallax" or key in values}


def _build_datasets(
    specs: Sequence[MethodSpec], options: CompareOptions, scale: int, views: str | None
) -> list[LFPairedImageDataset]:
    """Build one dataset per distinct degradation. Flags take precedence over option files."""
    flags = {**options.dataset, options.dataroot_key: options.data, "ang_res": views}
    shared = {key: value for key, value in flags.items() if value is not None} | {"scale": scale}
    files = [spec.file_options for spec in specs if spec.file_options]
    sections = [
        _select_dataset_options(section, options)
        for file in [file for file in files if file["scale"] == scale] or files
        for section in file["datasets"].values()
    ]
    networks = [spec.network for spec in specs if spec.network and spec.network.output_grid]
    grids = [{"input_ang_res": n.grid, "ang_res": n.output_grid} for n in networks]
    for key, flag in _SHARED_KEYS.items():
        values = {section.get(key) for section in sections + grids} - {None}
        if key not in shared and len(values) > 1:
            raise LFError(f"the methods must agree on {key}, got {values}; set {flag}")
        if key not in shared and values:
            shared[key] = values.pop()
    _validate_mode(options, is_angular="input_ang_res" in shared)
    shared.setdefault("mend_parallax", not options.published)
    if "input_ang_res" in shared:
        shared.setdefault("ang_res", _ANGULAR_GRID)
    datasets: list[LFPairedImageDataset] = []
    for section, combination in product(sections or [{}], product(*options.degradations.values())):
        from_file = {key: section[key] for key in _DEGRADATION_KEYS if key in section}
        merged = shared | from_file | dict(zip(options.degradations, combination, strict=True))
        if PairedOptions.parse(merged) not in [dataset.options for dataset in datasets]:
            datasets.append(LFPairedImageDataset(merged))
    for spec in specs:
        if spec.is_saved_results and len(datasets) > 1:
            raise LFError(f"the results in {spec.source} allow 1 degradation, got {len(datasets)}")
    return datasets


def _find_scenes(flag: str, name: str, dataset: LFPairedImageDataset) -> list[int]:
    """Return the indices of the scenes whose name or "<set>/<name>" label is `name`."""
    name = decode_file_name(name)
    labels = [f"{scene.set_name}/{scene.name}" for scene in dataset.scenes]
    indices = [i for i, label in enumerate(labels) if name in (label, dataset.scenes[i].name)]
    if not indices:
        raise LFError(f"{flag}: '{name}' matches no scene; {suggest_name(name, labels)}")
    return indices


def _locate_point(
    flag: str, point: ScenePoint, experiment: Experiment
) -> tuple[int, tuple[int, int]]:
    """Validate `point`; return its scene's index and its (y, x) in pixels of the results."""
    (name, x, y), dataset = point, experiment.dataset
    indices = [i for i in _find_scenes(flag, name, dataset) if i in experiment.scene_indices]
    if len(indices) != 1:
        raise LFError(f"{flag}: '{name}' must match exactly one selected scene, got {len(indices)}")
    example = dataset.get_example(indices[0])
    height, width = (example.lq if example.gt is None else example.gt).shape[2:4]
    if not (y < height and x < width):
        size = f"width {width}, height {height}"
        raise LFError(f"{flag}: x={x}, y={y} is outside scene {name} ({size})")
    scale = dataset.options.scale if example.gt is None else 1
    return indices[0], (y * scale, x * scale)


def _plan_experiments(loader: MethodLoader, options: CompareOptions) -> list[Experiment]:
    """Return one experiment for each combination of scale, grid and degradation."""
    grids: list[str | None] = [*options.grids] or [None]
    settings = list(product(dict.fromkeys(options.scales or [1]), grids))
    specs_by_setting = {
        (scale, views): loader.parse_specs(scale=scale, views=views) for scale, views in settings
    }
    files = [spec.file_options for spec in loader.specs.values() if spec.file_options]
    align = options.align or any(file["val"]["mend_parallax"] for file in files)
    defaults = {"tiling": "basiclfsr"} if options.published else {}
    experiments, directories = [], []
    for (scale, views), specs in specs_by_setting.items():
        datasets = _build_datasets(specs, options, scale, views)
        dataset = datasets[0]
        matches = [i for name in options.scenes for i in _find_scenes("--scenes", name, dataset)]
        indices = sorted(set(matches or range(len(dataset))))
        scene_keys = [(dataset.scenes[i].set_name, dataset.scenes[i].name) for i in indices]
        is_aligned = align and not dataset.options.input_ang_res
        inference = {**defaults, **options.inference, "mend_parallax": is_aligned}
        methods = loader.load_methods(specs, dataset, scene_keys, inference)
        directories += [spec for spec in specs if spec.is_saved_results]
        experiments += [Experiment(methods, dataset, indices) for dataset in datasets]
    loader.validate_usage()
    for spec in directories:
        if directories.count(spec) > 1:
            raise LFError(
                f"the results in {spec.source} are for 1 scale and grid, but several are compared; "
                "put {scale} or {views} in the path"
            )
    for experiment in experiments:
        experiment.crop_centers = [_locate_point("--crop", p, experiment) for p in options.crops]
    return experiments


def _iter_input_paths(loader: MethodLoader, experiments: Sequence[Experiment]) -> Iterator[Path]:
    for spec in loader.specs.values():
        yield spec.path
        if spec.file_options and (weights := spec.file_options["path"].get("pretrain_network_g")):
            yield Path(weights).expanduser()
    for experiment in experiments:
        scenes = [*experiment.dataset.scenes, *(experiment.dataset.lq_scenes or ())]
        for run in (run for method in experiment.methods for run in method.runs):
            scenes += run.scenes.values() if isinstance(run, SavedResults) else ()
        for scene in scenes:
            if isinstance(scene, FileScene):
                yield from scene.file.iter_paths()


def run_compare(arguments: Sequence[str], output_directory: Path, options: CompareOptions) -> None:
    """Score the methods, write the report, and print its table.

    Args:
        arguments: The methods, each as `[NAME=]SOURCE`.
        output_directory: The directory of the report.
        options: The data, the inference settings and the optional metrics.
    """
    device = select_device(options.device)
    loader = MethodLoader(arguments, options.overrides, device)
    experiments = _plan_experiments(loader, options)
    first = experiments[0]
    model_paths = [Path(path).expanduser() for path in options.model_files]
    inputs = InputPaths(chain(model_paths, _iter_input_paths(loader, experiments)))
    validate_report_directory(output_directory, options.overwrite, inputs)
    point = options.attribution_patch
    patch = point and _locate_point("--attribution", point, first)
    metrics = OptionalMetrics(
        rgb=options.rgb,
        lpips=LPIPS(options.lpips_backbone, device) if options.lpips_backbone else None,
        published=options.published,
        disparity_device=device if options.depth else None,
    )
    comparisons = [
        run_comparison(e, metrics, sweep_disparity=options.added_disparity and e is first)
        for e in experiments
    ]
    if options.attribution:
        crops = comparisons[0].crops[0]
        scene_index, center = patch or (crops.scene_index, crops.center)
        example = first.dataset.get_example(scene_index)
        comparisons[0].attribution = compute_attribution(first.methods, example, center)
    table = build_table(comparisons)
    write_report(comparisons, table, output_directory, options.overwrite, inputs)
    print(f"{to_text(table)}\n\nReport: {decode_file_name(str(output_directory / PAGE_FILE))}")
