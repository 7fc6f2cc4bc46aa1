"""The methods of `lfsr compare`: parsing them, and loading those that fit a scale and grid."""

import glob
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from natsort import natsorted

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.data.base import LFDataset
from lfsr_plugin.errors import LFError
from lfsr_plugin.evaluation.methods import (
    ANGULAR_BASELINES,
    AngularBaseline,
    Method,
    MethodRun,
    SavedResults,
)
from lfsr_plugin.inference.api import resolve_network
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.integration import launch
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.utils.filesystem import decode_file_name
from lfsr_plugin.weights import CATALOG


@dataclass(eq=False)
class MethodSpec:
    """One run of a method, as specified on the command line.

    Attributes:
        source: A checkpoint, a bundled name, a baseline, a test option file or a directory.
        label: The NAME in `NAME=SOURCE`; empty if there is none.
        overrides: The `--force_yml` entries, for an option file.
    """

    source: str
    label: str
    overrides: Sequence[str] = ()

    @property
    def path(self) -> Path:
        """The source as a path."""
        return Path(self.source).expanduser()

    @property
    def is_saved_results(self) -> bool:
        """Whether the source is a directory of results."""
        return self.path.is_dir() and self.source not in (*CATALOG, *ANGULAR_BASELINES)

    @cached_property
    def file_options(self) -> dict[str, Any] | None:
        """The parsed options if the source is an option file, otherwise None."""
        if self.is_saved_results or self.path.suffix.lower() not in (".yml", ".yaml"):
            return None
        launch.require_basicsr()
        from lfsr_plugin.integration.options import load_options

        argv = ["-opt", self.source, "--force_yml", *self.overrides, "num_gpu=auto"]
        with self.prefix_errors():
            return load_options(launch.parse_arguments(argv), Path(), is_train=False)

    @cached_property
    def network(self) -> LFNetwork | None:
        """The network at its own scale, or None for saved results and angular baselines."""
        if self.is_saved_results or self.source in ANGULAR_BASELINES:
            return None
        with self.prefix_errors():
            if not self.file_options:
                return resolve_network(self.source, None)
            from lfsr_plugin.training.network_builder import build_network_from_options

            return build_network_from_options(self.file_options)

    @property
    def name(self) -> str:
        """The method name: the label, or else a name derived from the source."""
        if self.label:
            return self.label
        if self.file_options:
            return self.file_options["name"]
        path = self.path.absolute()
        if self.is_saved_results:
            return path.resolve().name
        if path.parent.name != "models":
            return Path(path.name.removesuffix(".tar")).stem
        # All training runs use the same checkpoint file names, so use the run directory's name.
        run_name, iteration = path.parents[1].name, path.stem.removeprefix("net_g_")
        return run_name if iteration == "latest" else f"{run_name} {iteration}"

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        """Add the source to the message of an `LFError`."""
        try:
            yield
        except LFError as error:
            message = str(error) if self.source in str(error) else f"{self.source}: {error}"
            raise LFError(message) from error


def _describe_task(input_grid: Grid | None, grid: Grid | None) -> str:
    if not (input_grid and grid):
        return "spatial SR"
    return "angular SR from {}x{} to {}x{} views".format(*input_grid, *grid)


def _adapt_network(spec: MethodSpec, dataset: LFDataset) -> LFNetwork | None:
    """Return the network of `spec` at the scale of `dataset`; raise `LFError` if it cannot run."""
    scale, input_grid = dataset.options.scale, dataset.options.input_ang_res
    if spec.source in ANGULAR_BASELINES and not (input_grid and scale == 1):
        raise LFError(f"the angular baseline {spec.source} requires --input-views and scale 1")
    if not (network := spec.network):
        return None
    expected = _describe_task(input_grid, dataset.grid)
    actual = _describe_task(network.grid, network.output_grid)
    if actual != expected:
        raise LFError(f"the comparison is of {expected}, but this method is for {actual}")
    if network.fixed_grid and network.grid and (grid := dataset.input_grid):
        network.check_grid((min(grid[0], network.grid[0]), min(grid[1], network.grid[1])))
    has_any_scale = spec.source in CATALOG and not CATALOG[spec.source].scale
    return resolve_network(spec.source if has_any_scale else network, scale)


def _get_configuration(run: MethodRun) -> object:
    return (run.network.options, run.options) if isinstance(run, Predictor) else type(run)


def _validate_runs(name: str, specs: list[MethodSpec], runs: list[MethodRun]) -> None:
    for index, (spec, run) in enumerate(zip(specs, runs, strict=True)):
        if spec.path.resolve() in [previous.path.resolve() for previous in specs[:index]]:
            raise LFError(f"method '{name}' has the duplicate run {spec.source}")
        if _get_configuration(run) != _get_configuration(runs[0]):
            raise LFError(
                f"runs of method '{name}' must have the same network and inference options, but "
                f"{specs[0].source} and {spec.source} differ; give them different names"
            )


@dataclass
class MethodLoader:
    """Assigns the sources on the command line to the scales and grids of a comparison.

    Attributes:
        arguments: The methods, each as `[NAME=]SOURCE`.
        overrides: The `--force_yml` entries, which apply to every option file.
        device: The device of the networks.
        specs: Every spec parsed so far, by (argument index, source), so that it is loaded once.
    """

    arguments: Sequence[str]
    overrides: Sequence[str]
    device: torch.device
    specs: dict[tuple[int, str], MethodSpec] = field(default_factory=dict)
    _used_specs: set[MethodSpec] = field(default_factory=set)
    _errors: dict[MethodSpec, LFError] = field(default_factory=dict)

    def parse_specs(self, **placeholders: object) -> list[MethodSpec]:
        """Parse the arguments, replacing each `{key}` of `placeholders` and expanding patterns."""
        specs = []
        for index, argument in enumerate(self.arguments):
            has_label = "=" in argument and not Path(argument).exists()
            label, source = argument.split("=", 1) if has_label else ("", argument)
            for key, value in placeholders.items():
                source = source if value is None else source.replace(f"{{{key}}}", str(value))
            path, sources = Path(source).expanduser(), [source]
            if glob.has_magic(source) and not path.exists():
                matches = glob.glob(str(path))  # noqa: PTH207 (the pattern may be absolute)
                # Restarting a run renames its previous directory to `<name>_archived_<time>`.
                sources = natsorted(match for match in matches if "_archived_" not in match)
                if not sources:
                    raise LFError(f"no file matches the pattern {source}")
            for source in sources:
                spec = MethodSpec(source, label, self.overrides)
                specs.append(self.specs.setdefault((index, source), spec))
        return specs

    def _select_networks(
        self, specs: Sequence[MethodSpec], dataset: LFDataset
    ) -> dict[MethodSpec, LFNetwork | None]:
        """Keep the specs that can run, preferring those trained for this scale and grid."""
        networks, ranks = {}, {}
        for spec in specs:
            own = spec.network  # A file that fails to load is an error at every scale.
            try:
                with spec.prefix_errors():
                    networks[spec] = _adapt_network(spec, dataset)
            except LFError as error:
                self._errors.setdefault(spec, error)
                continue
            has_scale = not own or own.upscale == dataset.options.scale
            ranks[spec] = has_scale, not own or own.grid == dataset.input_grid
        return {spec: networks[spec] for spec in ranks if ranks[spec] == max(ranks.values())}

    def load_methods(
        self,
        specs: Sequence[MethodSpec],
        dataset: LFDataset,
        scene_keys: list[tuple[str, str]],
        inference: Mapping[str, Any],
    ) -> list[Method]:
        """Load the specs that fit `dataset`, and group those with the same label into one method.

        Args:
            specs: The result of `parse_specs`.
            dataset: It determines the scale and the grids.
            scene_keys: The (set name, scene name) of the scenes that saved results must have.
            inference: Fields of `InferenceOptions`, which override those of option files.
        """

        def make_run(spec: MethodSpec, network: LFNetwork | None) -> MethodRun:
            if spec.is_saved_results:
                return SavedResults(spec.path, scene_keys, dataset.options.scale)
            if not network:
                assert dataset.grid
                return AngularBaseline(spec.source, dataset.grid, self.device)
            val = spec.file_options["val"] if spec.file_options else {}
            defaults = {key: val[key] for key in InferenceOptions.model_fields if key in val}
            options = InferenceOptions.parse({**defaults, **inference})
            if options.mend_parallax and not options.aligns_views:
                raise LFError(
                    f"{spec.source} has tiling basiclfsr, which never aligns views, but alignment "
                    "applies to all methods; set --tiling auto, or remove --align and "
                    "val:mend_parallax"
                )
            return Predictor(network.to(self.device), options)

        specs_by_name, methods = defaultdict(list), []
        for spec in specs:
            specs_by_name[spec.name].append(spec)
        for name, group in specs_by_name.items():
            networks = self._select_networks(group, dataset)
            selected = list(networks)
            if len(selected) > 1 and not all(spec.label for spec in selected):
                source = selected[0].source
                raise LFError(f"duplicate method name '{name}'; set names with NAME={source}")
            runs = [make_run(*item) for item in networks.items()]
            _validate_runs(name, selected, runs)
            self._used_specs.update(selected)
            if runs:
                sources = [decode_file_name(spec.source) for spec in selected]
                methods.append(Method(decode_file_name(name), runs, sources))
        if not methods:
            raise self._errors[specs[0]]
        return methods

    def validate_usage(self) -> None:
        """Raise `LFError` if a source is in no method, or `--force_yml` has no option file."""
        for spec in self.specs.values():
            if spec not in self._used_specs:
                raise self._errors.get(spec) or LFError(
                    f"runs of method '{spec.name}' must have the same network, but {spec.source} "
                    "is trained for another scale or grid; give it a different name"
                )
        if self.overrides and not any(spec.file_options for spec in self.specs.values()):
            raise LFError("--force_yml requires an option file among the methods, got none")
