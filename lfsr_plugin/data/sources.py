"""The scenes under a `dataroot`, which is a store or a directory, and their pairing by name."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lfsr_plugin.data.prepare import StoreEntry, validate_white_level, write_stores
from lfsr_plugin.data.store import ALL, StoredScene, is_store, open_store
from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.basiclfsr import is_basiclfsr_file
from lfsr_plugin.formats.discovery import SceneFile, find_scenes
from lfsr_plugin.geometry.tracking import has_opposite_parallax

_SCALE_OR_ROLE_SUFFIX = re.compile(
    r"([-_. ]?x[2-8]|[-_. ]([2-8]x|[lhs]r|lq|hq|gt|bicubic))$", re.IGNORECASE
)
_GT_SUFFIX = re.compile(r"[-_. ](hr|hq|gt)$", re.IGNORECASE)
_temporary_stores: list[tempfile.TemporaryDirectory[str]] = []  # Removed at interpreter exit.


@dataclass
class FileScene:
    """A scene on disk. Every `read` decodes all of it."""

    file: SceneFile

    @property
    def set_name(self) -> str:
        return self.file.set_name

    @property
    def name(self) -> str:
        return self.file.name

    @cached_property
    def has_opposite_parallax(self) -> bool:
        return has_opposite_parallax(self.read())

    def read(self, u: slice = ALL, v: slice = ALL, y: slice = ALL, x: slice = ALL) -> np.ndarray:
        """Return a (U, V, H, W, C) crop."""
        return self.file.read().samples[u, v, y, x]


@dataclass
class LoadedScene:
    """A scene in memory, with the `shape` and `read` of a `StoredScene`."""

    samples: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.samples.shape

    def read(self, u: slice = ALL, v: slice = ALL, y: slice = ALL, x: slice = ALL) -> np.ndarray:
        """Return a (U, V, H, W, C) crop."""
        return self.samples[u, v, y, x]


SceneSource = StoredScene | FileScene
CroppableScene = StoredScene | LoadedScene
"""A scene whose `read` costs only as much as the crop."""


def load_scene(scene: SceneSource) -> tuple[CroppableScene, LoadedScene | None]:
    """Return `scene` in croppable form, and the low-resolution input if its file embeds one."""
    if isinstance(scene, StoredScene):
        return scene, None
    decoded = scene.file.read()
    validate_white_level(decoded.samples, f"{scene.set_name}/{scene.name}")
    return LoadedScene(decoded.samples), None if decoded.lq is None else LoadedScene(decoded.lq)


def get_basiclfsr_path(scene: SceneSource) -> Path | None:
    """Return the path of `scene` if one of BasicLFSR's generators wrote it, otherwise None."""
    if isinstance(scene, FileScene) and is_basiclfsr_file(scene.file.path):
        return scene.file.path
    return None


def _iter_stems(name: str) -> Iterator[str]:
    """Yield `name`, then strip one scale or role suffix at a time: a_LR_x4, a_LR, a."""
    yield name
    while (stem := _SCALE_OR_ROLE_SUFFIX.sub("", name)) not in ("", name):
        yield (name := stem)


def match_scenes(
    requested: list[tuple[str, str]], available: list[SceneSource], root: str
) -> list[SceneSource]:
    """Find a distinct scene in `available` for each requested name.

    Names may differ by a suffix such as `x4` or `_LR`. The set name disambiguates duplicates.

    Args:
        requested: (set name, scene name) pairs.
        available: The scenes to search.
        root: The location of `available`, for error messages.

    Returns:
        The matching scenes, in the order of `requested`.
    """
    by_name, by_stem = defaultdict(list), defaultdict(list)
    for scene in available:
        by_name[scene.name].append(scene)
        for stem in _iter_stems(scene.name):
            by_stem[stem].append(scene)
    matches = []
    matched_labels: dict[int, str] = {}
    for set_name, name in requested:
        label, set_basename = f"{set_name}/{name}", set_name.rsplit("/")[-1]
        # Only a ground-truth suffix is stripped from both names, or box2 would match box4.
        lookups = [by_name[name], by_stem[name], by_stem[_GT_SUFFIX.sub("", name)]]
        lookups += [by_name[stem] for stem in _iter_stems(name)]
        lookups.append(by_name[name.split(".")[0]])  # BasicLFSR truncates names at the first dot.
        candidates: list[SceneSource] = next(filter(None, lookups), [])
        if len(candidates) > 1:
            candidates = [c for c in candidates if c.set_name.rsplit("/")[-1] == set_basename]
        if len(candidates) != 1:
            raise LFError(f"{root} must contain exactly one scene for {label}")
        (match,) = candidates
        if (other_label := matched_labels.setdefault(id(match), label)) != label:
            raise LFError(
                f"{root} has one scene, {match.name}, for both {other_label} and {label}; "
                "provide a separate scene for each, under its full name"
            )
        matches.append(match)
    return matches


def open_scenes(root: Path, read_options: ReadOptions, is_training: bool) -> list[SceneSource]:
    """Open the scenes of a store, a directory or a single file.

    Args:
        root: The location of the scenes.
        read_options: How to decode files.
        is_training: Selects the split if `root` has split directories. For training, files other
            than BasicLFSR's patches are first copied into a temporary store.
    """
    if is_store(root):
        return list(open_store(root))
    if root.suffix == ".lmdb":
        raise LFError(
            f"there is no store at {root}. Create it with `lfsr prepare SOURCE`, where SOURCE "
            "contains [<set>/]{training,test}/<scene>, or with `lfsr prepare --synthetic 100` from "
            "rendered scenes. The public benchmark (EPFL, HCInew, HCIold, INRIA, STFgantry) is "
            "linked from https://github.com/ZhengyuLiang24/BasicLFSR"
        )
    files = find_scenes(root, read_options)
    if any(file.split for file in files):
        split = "train" if is_training else "test"
        files = [file for file in files if file.split == split]
        if not files:
            raise LFError(
                f"{root} has no {split} split; to use the other split, specify its directory"
            )
    if not is_training or is_basiclfsr_file(files[0].path):
        return [FileScene(file) for file in files]
    # Decoding a scene for every patch would stall training, and the scenes may not fit in memory.
    _temporary_stores.append(tempfile.TemporaryDirectory(prefix="lfsr-"))
    entries = [StoreEntry.from_scene_file(file, "train") for file in files]
    (store,) = write_stores(entries, Path(_temporary_stores[-1].name))
    return list(open_store(store))
