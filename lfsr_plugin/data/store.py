"""The LMDB store, which holds each scene once with all its views and channels.

A scene is serialized as strips of 32 columns, each (U, V, H, 32, C), so that a patch's rows of one
view and strip are contiguous. The bytes are split into chunks of four pages, because the LMDB
binding touches every page of a value that it returns. The key `index` lists the scenes in JSON.
"""

import json
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from lfsr_plugin.errors import LFError
from lfsr_plugin.utils import filesystem
from lfsr_plugin.utils.allocator import release_pages

FORMAT_VERSION = 1
ALL = slice(None)

_STRIP_WIDTH = 32
_CHUNK_KEY = struct.Struct(">II")  # The scene index and the chunk index.
_PAGE_HEADER_BYTES = 32
_DATA_FILE_NAME = "data.mdb"
_DTYPES: dict[int, np.dtype] = {8: np.dtype("u1"), 16: np.dtype("<u2")}
_REBUILD_HINT = "remove it and run `lfsr prepare` again"

# Maps a file ID to (process ID, path, environment). LMDB allows one open environment per file and
# process, by any path, so datasets cannot each hold their own.
_environments: dict[tuple[int, int], tuple[int, Path, Any]] = {}


def is_store(path: Path) -> bool:
    """Return whether `path` is an LMDB directory, of this package or of another tool."""
    return (path / _DATA_FILE_NAME).is_file()


def _get_environment(path: Path, file_id: tuple[int, int]) -> Any:
    if file_id in _environments and _environments[file_id][0] == os.getpid():
        return _environments[file_id][2]
    # Close an environment that was inherited from the parent process, or whose file was replaced.
    for cached_id, (_, cached_path, _) in list(_environments.items()):
        if cached_id == file_id or cached_path == path:
            _environments.pop(cached_id)[2].close()
    if filesystem.get_file_id(path / _DATA_FILE_NAME) != file_id:
        raise LFError(f"{path} was rebuilt while it was in use; restart the command")
    environment = lmdb.open(str(path), readonly=True, lock=False)
    # Reading past the end of a mapped file raises SIGBUS.
    expected_bytes = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    if expected_bytes > (path / _DATA_FILE_NAME).stat().st_size:
        environment.close()
        raise LFError(f"{path} is truncated; copy it again, or {_REBUILD_HINT}")
    _environments[file_id] = os.getpid(), path, environment
    return environment


@dataclass(frozen=True)
class StoredScene:
    """A picklable reference to one scene of a store."""

    store: Path
    file_id: tuple[int, int]
    chunk_bytes: int
    index: int
    set_name: str
    name: str
    shape: tuple[int, ...]
    """(U, V, H, W, C)."""
    bits: int
    digest: str
    has_opposite_parallax: bool

    def read(self, u: slice = ALL, v: slice = ALL, y: slice = ALL, x: slice = ALL) -> np.ndarray:
        """Return a (U, V, H, W, C) crop as uint8 or uint16. `y` and `x` must have a step of 1."""
        rows, columns, height, width, channels = self.shape
        views = np.arange(rows * columns).reshape(rows, columns)[u, v]
        (top, bottom, _), (left, right, _) = y.indices(height), x.indices(width)
        crop = np.empty((*views.shape, bottom - top, right - left, channels), _DTYPES[self.bits])
        pixel_bytes = channels * crop.itemsize
        with _get_environment(self.store, self.file_id).begin(buffers=True) as transaction:
            for strip_left in range(left - left % _STRIP_WIDTH, right, _STRIP_WIDTH):
                row_bytes = min(_STRIP_WIDTH, width - strip_left) * pixel_bytes
                strip_offset = rows * columns * height * strip_left * pixel_bytes
                offsets = (strip_offset + (views * height + top) * row_bytes).ravel().tolist()
                data = self._read_ranges(transaction, offsets, (bottom - top) * row_bytes)
                strip = np.frombuffer(data, crop.dtype).reshape(*crop.shape[:3], -1, channels)
                start, stop = max(strip_left, left), min(strip_left + _STRIP_WIDTH, right)
                overlap = strip[..., start - strip_left : stop - strip_left, :]
                crop[..., start - left : stop - left, :] = overlap
            last_chunk = (math.prod(self.shape) * crop.itemsize - 1) // self.chunk_bytes
            release_pages(self._get_chunk(transaction, 0), self._get_chunk(transaction, last_chunk))
        return crop

    def _get_chunk(self, transaction: Any, chunk_index: int) -> memoryview:
        chunk = transaction.get(_CHUNK_KEY.pack(self.index, chunk_index))
        if chunk is None:
            raise LFError(f"{self.store} is corrupted; {_REBUILD_HINT}")
        return chunk

    def _read_ranges(self, transaction: Any, offsets: list[int], length: int) -> bytes:
        """Concatenate the `length` bytes at each of `offsets` into the serialized scene."""
        parts = []
        for offset in offsets:
            chunk_index, start = divmod(offset, self.chunk_bytes)
            for stop in range(start + length, 0, -self.chunk_bytes):
                parts.append(self._get_chunk(transaction, chunk_index)[start:stop])
                chunk_index, start = chunk_index + 1, 0
        return b"".join(parts)


def open_store(path: Path) -> list[StoredScene]:
    """Return the scenes of the store at `path`, without reading their samples."""
    path = path.resolve()
    file_id = filesystem.get_file_id(path / _DATA_FILE_NAME)
    try:
        with _get_environment(path, file_id).begin() as transaction:
            index = json.loads(transaction.get(b"index"))
        version = index["format_version"]
    except (lmdb.Error, TypeError, KeyError, json.JSONDecodeError, UnicodeDecodeError) as error:
        if file_id in _environments:  # The tool that wrote it may open it in this process.
            _environments.pop(file_id)[2].close()
        if (path / "meta_info.txt").is_file():
            raise LFError(
                f"{path} is one of BasicSR's LMDBs, which hold single images instead of light "
                "fields; run `lfsr prepare` on the light fields"
            ) from error
        raise LFError(f"{path} is corrupted, or was not written by `lfsr prepare`") from error
    if version > FORMAT_VERSION:
        raise LFError(f"{path} has format version {version}; upgrade lfsr_plugin to read it")
    scenes = []
    for scene_index, entry in enumerate(index["scenes"]):
        entry.update(shape=tuple(entry["shape"]), has_opposite_parallax=entry.pop("opposed"))
        scenes.append(StoredScene(path, file_id, index["chunk_bytes"], scene_index, **entry))
    return scenes


class StoreWriter:
    """Appends scenes to an empty LMDB environment. Use it through `open_store_writer`."""

    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._chunk_bytes = 4 * environment.stat()["psize"] - _PAGE_HEADER_BYTES
        self._scenes: list[dict[str, Any]] = []

    def add_scene(
        self,
        set_name: str,
        name: str,
        samples: np.ndarray,
        has_opposite_parallax: bool,
        digest: str,
    ) -> None:
        """Append a scene whose `samples` are a (U, V, H, W, C) uint8 or uint16 array."""
        map_size = self._environment.info()["map_size"] + samples.nbytes * 1.1 + (1 << 20)
        self._environment.set_mapsize(int(map_size))
        bits = 8 * samples.itemsize
        strips = np.split(samples, range(_STRIP_WIDTH, samples.shape[3], _STRIP_WIDTH), axis=3)
        data = np.concatenate(strips, axis=None, dtype=_DTYPES[bits]).data.cast("B")
        with self._environment.begin(write=True) as transaction:
            for chunk_index, start in enumerate(range(0, len(data), self._chunk_bytes)):
                key = _CHUNK_KEY.pack(len(self._scenes), chunk_index)
                transaction.put(key, data[start : start + self._chunk_bytes], append=True)
        entry = {"set_name": set_name, "name": name, "shape": samples.shape, "bits": bits}
        self._scenes.append(entry | {"opposed": has_opposite_parallax, "digest": digest})

    def write_index(self) -> None:
        """Write the `index` key, which completes the store."""
        index = {
            "format_version": FORMAT_VERSION,
            "chunk_bytes": self._chunk_bytes,
            "sets": sorted({scene["set_name"] for scene in self._scenes}),
            "scenes": self._scenes,
        }
        with self._environment.begin(write=True) as transaction:
            transaction.put(b"index", json.dumps(index).encode())


def validate_store_path(path: Path, overwrite: bool) -> None:
    """Raise `LFError` unless a store may be written at `path`.

    An existing store requires `overwrite`. Another tool's LMDB store is never replaced.
    """
    filesystem.validate_output_directory(path)
    if is_store(path):
        open_store(path)
    filesystem.validate_output_file(path / _DATA_FILE_NAME, overwrite)


@contextmanager
def open_store_writer(path: Path) -> Iterator[StoreWriter]:
    """Yield a writer whose store atomically replaces the one at `path` if the block succeeds."""
    path_existed = path.exists()
    filesystem.remove_temporary_files(path)
    try:
        with (
            filesystem.write_atomically(path / _DATA_FILE_NAME) as temporary_path,
            lmdb.open(str(temporary_path), subdir=False, lock=False, sync=False) as environment,
        ):
            writer = StoreWriter(environment)
            yield writer
            writer.write_index()
    except lmdb.Error as error:
        raise LFError(f"cannot write {path}: {error}") from error
    finally:
        if not path_existed and path.is_dir() and not any(path.iterdir()):
            path.rmdir()
