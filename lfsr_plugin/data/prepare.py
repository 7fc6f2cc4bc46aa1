"""Writing the training and test stores, from files or from rendered scenes."""

import hashlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from lfsr_plugin.data.store import is_store, open_store, open_store_writer, validate_store_path
from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.discovery import SceneFile, find_scenes
from lfsr_plugin.geometry.tracking import has_opposite_parallax
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.validation import reject_clipping
from lfsr_plugin.rendering import make_scene_rng, render_scene
from lfsr_plugin.utils.filesystem import acquire_lock

_PREFETCH_COUNT = 2  # The number of scenes decoded concurrently. Each may take a gigabyte.
_LOCK_FILE_NAME = ".prepare.lock"


@dataclass(frozen=True)
class StoreEntry:
    """A scene to write to the store of `split`. `load` returns its (U, V, H, W, C) samples."""

    split: str
    set_name: str
    name: str
    load: Callable[[], np.ndarray]

    @classmethod
    def from_scene_file(cls, scene: SceneFile, split: str) -> Self:
        return cls(split, scene.set_name, scene.name, lambda: scene.read().samples)


def compute_scene_digest(samples: np.ndarray) -> str:
    """Hash the central view in 8 bits, which identifies a scene at any bit depth and grid size."""
    central_view = convert_dtype(samples[samples.shape[0] // 2, samples.shape[1] // 2], np.uint8)
    return hashlib.sha256(central_view.tobytes()).hexdigest()


def validate_white_level(samples: np.ndarray, label: str) -> None:
    """Raise `LFError` if the scene `label` is too bright for stores and scores, which end at 1."""
    try:
        reject_clipping(samples)
    except LFError as error:
        raise LFError(
            f"{label} has samples of up to {samples.max():g}, expected white at 1; "
            "divide them by the white level"
        ) from error


def _decode_entry(entry: StoreEntry) -> tuple[np.ndarray, bool, str]:
    samples = entry.load()
    validate_white_level(samples, f"{entry.set_name}/{entry.name}")
    samples = np.ascontiguousarray(
        samples if samples.dtype == np.uint8 else convert_dtype(samples, np.uint16)
    )
    return samples, has_opposite_parallax(samples), compute_scene_digest(samples)


def _prefetch_entries(entries: Iterable[StoreEntry]) -> Iterator[tuple[np.ndarray, bool, str]]:
    with ThreadPoolExecutor(_PREFETCH_COUNT) as executor:
        pending: deque[Future[tuple[np.ndarray, bool, str]]] = deque()
        for entry in entries:
            pending.append(executor.submit(_decode_entry, entry))
            if len(pending) > _PREFETCH_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _reject_split_leak(seen: dict[str, StoreEntry], key: str, entry: StoreEntry) -> None:
    """Record `entry` in `seen` under `key`, and raise if the other split has that key."""
    other = seen.setdefault(key, entry)
    if other.split != entry.split:
        raise LFError(
            f"the same scene is in both splits, as {other.set_name}/{other.name} ({other.split}) "
            f"and {entry.set_name}/{entry.name} ({entry.split}); remove one"
        )


def write_stores(
    entries: Sequence[StoreEntry], output_directory: Path, overwrite: bool = True
) -> dict[Path, int]:
    """Write `<output_directory>/<split>.lmdb` for each split in `entries`.

    A scene that is in both splits, by name or by content, raises `LFError`. That includes an
    existing store of the other split.

    Returns:
        The number of scenes in each store, by path.
    """
    # One lock covers both stores, since each is checked against the other.
    lock_path = output_directory / _LOCK_FILE_NAME
    message = f"another `lfsr prepare` is writing into {output_directory}; wait until it exits"
    with acquire_lock(lock_path, message):
        try:
            return _write_stores(entries, output_directory, overwrite)
        finally:
            with suppress(OSError):  # Windows removes the file only when the lock is released.
                lock_path.unlink()


def _write_stores(
    entries: Sequence[StoreEntry], directory: Path, overwrite: bool
) -> dict[Path, int]:
    seen: dict[str, StoreEntry] = {}
    for entry in entries:
        _reject_split_leak(seen, f"{entry.set_name}/{entry.name}", entry)
    scene_counts = Counter(entry.split for entry in entries)
    paths = {split: directory / f"{split}.lmdb" for split in scene_counts}
    for path in paths.values():
        validate_store_path(path, overwrite)
    for split in ("train", "test"):
        if split not in paths and is_store(path := directory / f"{split}.lmdb"):
            for scene in open_store(path):
                seen[scene.digest] = StoreEntry(split, scene.set_name, scene.name, scene.read)
    with ExitStack() as stack:
        writers = {split: stack.enter_context(open_store_writer(paths[split])) for split in paths}
        progress_bar = stack.enter_context(tqdm(entries, desc="Storing", unit="scene"))
        decoded_entries = zip(progress_bar, _prefetch_entries(entries), strict=True)
        for entry, (samples, is_opposite, digest) in decoded_entries:
            _reject_split_leak(seen, digest, entry)
            writers[entry.split].add_scene(entry.set_name, entry.name, samples, is_opposite, digest)
    return {paths[split]: count for split, count in scene_counts.items()}


def list_file_entries(
    source: Path, read_options: ReadOptions, split: str | None = None
) -> tuple[list[StoreEntry], list[SceneFile]]:
    """List the scenes under `source`. Those outside a split directory go to `split`.

    Returns:
        The entries to store, and the scenes that were skipped because they have no split.
    """
    scenes = find_scenes(source, read_options)
    entries = [
        StoreEntry.from_scene_file(scene, scene_split)
        for scene in scenes
        if (scene_split := scene.split or split)
    ]
    if not entries:
        raise LFError(
            f"{source} has no scenes under [<set>/]training/ or [<set>/]test/; "
            "move them there, or set --split train or --split test"
        )
    return entries, [scene for scene in scenes if not (scene.split or split)]


def list_rendered_entries(count: int, grid: Grid = (5, 5), size: int = 192) -> list[StoreEntry]:
    """List `count` procedural training scenes of `size` pixels, and a fifth as many test scenes."""

    def render(split: str, index: int) -> np.ndarray:
        scene = render_scene(make_scene_rng(0, split, index), grid, (size, size))
        return convert_dtype(scene, np.uint8)

    return [
        StoreEntry(split, "rendered", f"{split}_{index:04}", partial(render, split, index))
        for split, scene_count in (("train", count), ("test", max(1, count // 5)))
        for index in range(scene_count)
    ]
