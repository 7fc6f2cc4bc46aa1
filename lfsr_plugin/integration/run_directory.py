"""A run's directories: resuming from them, locking them, and archiving instead of overwriting."""

import filecmp
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from lfsr_plugin.checkpoints.checkpoint import Checkpoint
from lfsr_plugin.errors import LFError
from lfsr_plugin.training import distributed
from lfsr_plugin.utils.filesystem import acquire_lock, remove_temporary_files, write_atomically

_OPTIONS_FILE, _MODEL_FILES_DIRECTORY = "options_as_run.yml", "model_files"
_CHECKPOINT_PATTERN, _STATE_PATTERN = "models/net_*.pth", "training_states/*.state"
# A directory that contains a match for any of these is an earlier run.
_TRAINING_RUN_PATTERNS = (_OPTIONS_FILE, "train_*.log", "training_states", _CHECKPOINT_PATTERN)
_TEST_RUN_PATTERNS = ("test_*.log",)
# Outputs whose names end in their iteration. States come last, so a killed rollback can be rerun.
_ITERATION_PATTERNS = (_CHECKPOINT_PATTERN, "scores/*.json", "visualization/*", _STATE_PATTERN)


def _find_resume_path(opt: dict[str, Any]) -> str | None:
    paths = Path(opt["path"]["training_states"]).glob("*.state")
    paths_by_iteration = {int(path.stem): path for path in paths if path.stem.isdecimal()}
    if opt["auto_resume"] and paths_by_iteration:
        return str(paths_by_iteration[max(paths_by_iteration)])
    return opt["path"].get("resume_state")


def load_resume_state(opt: dict[str, Any]) -> dict[str, Any] | None:
    """Load the training state that `--auto_resume` or `path:resume_state` selects.

    Args:
        opt: The run's options, updated in place to take the weights and the seed from the state.

    Returns:
        The state, or None for a new run.
    """
    path, train = _find_resume_path(opt), opt["train"]
    names = {Path(rank_path or "none").name for rank_path in distributed.all_gather_objects(path)}
    if len(names) > 1:
        raise LFError(
            f"the nodes found different training states ({', '.join(sorted(names))}); "
            "they must share the experiments directory"
        )
    if not path:
        return None
    checkpoint = Checkpoint.read(path)
    state = checkpoint.content
    if not checkpoint.metadata or "optimizers" not in state:
        raise LFError(
            f"{path} is not a training state of LFSRModel; weights go in path:pretrain_network_g"
        )
    recipe = checkpoint.metadata["recipe"]
    if train["time_limit"] and recipe["train"]["total_iter"]:
        train |= {key: recipe["train"][key] for key in ("total_iter", "scheduler")}
    if (total_iter := train["total_iter"]) and state["iter"] > total_iter:
        raise LFError(f"{path} is at iteration {state['iter']}, past total_iter={total_iter}")
    if (expected := recipe["train"]["optim_g"]["type"]) != (actual := train["optim_g"].get("type")):
        raise LFError(f"option train:optim_g:type must be {expected} as in {path}, got {actual}")
    if (expected := recipe["train"].get("quick_start", False)) != train["quick_start"]:
        raise LFError(
            f"option train:quick_start selects the trainable layers, so it must be {expected} "
            f"as in {path}, got {train['quick_start']}"
        )
    opt["path"] |= {
        "resume_state": str(checkpoint.path),
        "pretrain_network_g": str(checkpoint.path),
        "param_key_g": "params",
        "strict_load_g": True,
    }
    if opt["manual_seed"] is None:
        opt["manual_seed"] = recipe["manual_seed"]
    return state


def _get_archive_path(directory: Path) -> Path:
    name = f"{directory.name}_archived_{time.strftime('%Y%m%d_%H%M%S')}"
    candidates = (directory.with_name(f"{name}_{n}" if n > 1 else name) for n in count(1))
    return next(path for path in candidates if not path.exists())


def _has_files(directory: Path) -> bool:
    return any(path.is_file() for path in directory.rglob("[!.]*"))


def _get_iteration(path: Path) -> int:
    """Return the iteration at which a run wrote `path`, or 0 if it is not a run's output."""
    if path.name.endswith(("_latest.pth", "_best.pth")):
        return Checkpoint.read(path).metadata.get("iter", 0)
    match = re.search(r"(?:^|_)(\d+)(?:\.pth|\.json|\.state)?$", path.name)
    return int(match[1]) if match else 0


def _is_inside(path: Path, directory: Path) -> bool:
    """Return whether renaming `directory` would break `path`, also through symbolic links."""
    prefixes = (path.absolute(), *path.absolute().parents) if ".." not in path.parts else (path,)
    return any(prefix.resolve().is_relative_to(directory.resolve()) for prefix in prefixes)


class RunDirectory:
    """The output directory of a run, together with its TensorBoard directory.

    Args:
        opt: The run's options.
        root: The parent directory of `tb_logger/`.
        start_iter: The iteration of the resumed state, or 0.

    Attributes:
        is_continuation: Whether the resumed state belongs to the run in this directory.
    """

    def __init__(self, opt: Mapping[str, Any], root: Path, start_iter: int) -> None:
        self.opt, self.start_iter = opt, start_iter
        self.path = Path(opt["path"]["log"])
        self.directories = [self.path]
        if opt["is_train"] and opt["logger"]["use_tb_logger"] and "debug" not in opt["name"]:
            self.directories.append(root / "tb_logger" / opt["name"])
        state_path = self.path / "training_states" / f"{start_iter}.state"
        self.is_continuation = (
            start_iter > 0
            and state_path.is_file()
            and filecmp.cmp(state_path, opt["path"]["resume_state"], shallow=False)
        )

    def validate(self) -> None:
        """Raise unless all that would be archived is an earlier run of the same phase."""
        if self.is_continuation:
            return
        input_paths = [v for k, v in self.opt["path"].items() if k.startswith("pretrain_network")]
        for entry in self.opt["datasets"].values():
            input_paths += [entry.get("dataroot_gt"), entry.get("dataroot_lq")]
        for path in filter(None, input_paths):
            if any(_is_inside(Path(str(path)).expanduser(), d) for d in self.directories):
                raise LFError(
                    f"{path} is inside this run's directory, which would be archived; change `name`"
                )
        patterns = _TRAINING_RUN_PATTERNS if self.opt["is_train"] else _TEST_RUN_PATTERNS
        is_run = any(any(self.path.glob(pattern)) for pattern in patterns)
        if self.path.is_file() or (not is_run and _has_files(self.path)):
            phase = "training" if self.opt["is_train"] else "test"
            raise LFError(f"{self.path} exists, and is not an earlier {phase} run; change `name`")

    @contextmanager
    def lock_and_prepare(self) -> Iterator[None]:
        """Lock the directories, archive what the run would overwrite, and create subdirectories."""
        with ExitStack() as locks:
            for directory in self.directories:
                directory.parent.mkdir(parents=True, exist_ok=True)
                message = f"another run is writing to {directory}; wait for it, or change `name`"
                # Lock files are siblings, since archiving renames the directory.
                for path in {directory.parent.resolve() / directory.name, directory.resolve()}:
                    locks.enter_context(acquire_lock(path.with_name(f".{path.name}.lock"), message))
            if self.is_continuation:
                self._archive_later_iterations()
            else:
                for directory in filter(_has_files, self.directories):
                    archive = directory.rename(_get_archive_path(directory))
                    print(f"Moved the earlier run to {archive}")
            for key in {"models", "training_states", "visualization"} & self.opt["path"].keys():
                Path(self.opt["path"][key]).mkdir(parents=True, exist_ok=True)
                remove_temporary_files(Path(self.opt["path"][key]))
            remove_temporary_files(self.path)
            yield

    def _archive_later_iterations(self) -> None:
        """After a rollback, archive later outputs, so that they are not overwritten or mixed in."""
        # A kill can leave scores and a best checkpoint after the last state. They remain valid.
        paths = [*self.path.glob(_STATE_PATTERN), *self.path.glob(_CHECKPOINT_PATTERN)]
        if all(_get_iteration(p) <= self.start_iter for p in paths if p.name != "net_g_best.pth"):
            return
        archive = _get_archive_path(self.path)
        archive.mkdir()
        if (self.path / _OPTIONS_FILE).exists():
            shutil.copy(self.path / _OPTIONS_FILE, archive)
        if (self.path / _MODEL_FILES_DIRECTORY).exists():
            shutil.copytree(self.path / _MODEL_FILES_DIRECTORY, archive / _MODEL_FILES_DIRECTORY)
        for pattern in _ITERATION_PATTERNS:
            for path in list(self.path.glob(pattern)):
                if _get_iteration(path) > self.start_iter:
                    (archive / path.parent.name).mkdir(exist_ok=True)
                    shutil.move(path, archive / path.parent.name)
        print(f"Moved the outputs after iteration {self.start_iter} to {archive}")

    def save_inputs(
        self, options: Mapping[str, Any], model_files: Sequence[tuple[str, bytes]]
    ) -> None:
        """Save the command line, the options, and each model file, given as (name, content)."""
        command = " ".join(shlex.join(sys.argv).splitlines())
        text = f"# {command}\n{yaml.safe_dump(options, sort_keys=False)}"
        self._write_versioned_file(self.path / _OPTIONS_FILE, text.encode(errors="replace"))
        names = [name for name, _ in model_files]
        for number, (name, code) in enumerate(model_files, 1):
            relative_path = Path(str(number) if names.count(name) > 1 else "", name)
            self._write_versioned_file(self.path / _MODEL_FILES_DIRECTORY / relative_path, code)

    def _write_versioned_file(self, path: Path, content: bytes) -> None:
        """Write `path`. A different old version moves to `until_<iteration>/`, as its record."""
        backup_path = self.path / f"until_{self.start_iter}" / path.relative_to(self.path)
        if path.exists() and path.read_bytes() != content and not backup_path.exists():
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            path.rename(backup_path)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
