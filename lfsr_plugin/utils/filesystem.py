"""Atomic writes, file locks, and the `--overwrite` policy of all commands."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import filelock

from lfsr_plugin.errors import LFError

_TEMPORARY_PREFIX = ".partial-"
_IGNORED_FILE_NAMES = (".ds_store", "thumbs.db", "desktop.ini", ".directory")


def list_directory(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without the metadata files of file managers."""
    entries = (entry for entry in directory.iterdir() if not entry.name.startswith("._"))
    return sorted(entry for entry in entries if entry.name.lower() not in _IGNORED_FILE_NAMES)


def get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode numbers, which are equal for all paths and links to a file."""
    status = path.stat()
    return status.st_dev, status.st_ino


class InputPaths:
    """The files and directories that a command reads.

    `path in inputs` is true for any path, symbolic link or hard link to one of them.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = paths

    @cached_property
    def _file_ids(self) -> set[tuple[int, int]]:
        return {get_file_id(path) for path in self._paths if path.exists()}

    def __contains__(self, path: Path) -> bool:
        return path.exists() and get_file_id(path) in self._file_ids


def _reject_input(path: Path, inputs: InputPaths | None) -> None:
    if inputs and path in inputs:
        raise LFError(f"cannot write {path}: it is an input of this command; use another path")


def validate_output_file(path: Path, overwrite: bool, inputs: InputPaths | None = None) -> None:
    """Check that a command may write the file `path`.

    Args:
        path: The output file.
        overwrite: Whether an existing file may be replaced.
        inputs: Paths that must not be replaced, even with `overwrite`.

    Raises:
        LFError: If `path` is an input or not a regular file, or exists and `overwrite` is false.
    """
    if not path.exists():
        return
    _reject_input(path, inputs)
    if not path.is_file():
        actual = "a directory" if path.is_dir() else "a special file"
        raise LFError(f"cannot write {path}: expected a file, got {actual}; use another path")
    if not overwrite:
        raise LFError(f"{path} already exists; use another output path or set --overwrite")


def validate_output_directory(path: Path, inputs: InputPaths | None = None) -> None:
    """Check that a command may create files in the directory `path`, which need not exist.

    The caller checks each file that it writes there with `validate_output_file`.

    Raises:
        LFError: If `path` is one of `inputs`, or is a file.
    """
    _reject_input(path, inputs)
    if path.exists() and not path.is_dir():
        raise LFError(f"cannot write {path}: expected a directory, got a file; use another path")


def _get_staging_lock(staging_directory: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(staging_directory / staging_directory.name, blocking=False)


def _remove_abandoned_staging_directories(parent: Path) -> None:
    """Remove the staging directories in `parent` whose lock no running process holds."""
    for directory in parent.glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):  # Includes `filelock.Timeout`.
            lock = _get_staging_lock(directory)
            if not Path(lock.lock_file).exists():
                directory.rmdir()  # Fails unless it is empty.
                continue
            with lock:
                shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _open_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, with a lock that marks it as in use."""
    while True:
        with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=parent) as name:
            lock = _get_staging_lock(Path(name))
            try:
                # Another process may remove the directory until the lock is held.
                try:
                    lock.acquire()
                    is_removed = not Path(lock.lock_file).exists()
                except (filelock.Timeout, FileNotFoundError):
                    is_removed = True
                except OSError:  # The file system has no locks.
                    is_removed = False
                if not is_removed:
                    yield Path(name)
                    return
            finally:
                lock.release()


def _replace_file(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY or not source.is_file():
            raise
        shutil.copyfile(source, target)  # `target` is a bind-mounted file.


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and move what is written there to `path` if the block succeeds.

    The block may create a file or a directory. An existing directory is not replaced, because it
    may hold other files or be a shell's working directory: the new files are moved into it.
    Staging directories that killed processes left in the same directory are removed.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # An existing directory may be a mount point, or have a read-only parent.
    parent = path if path.is_dir() else path.parent
    for directory in {parent, path.parent}:
        _remove_abandoned_staging_directories(directory)
    with _open_staging_directory(parent) as staging_directory:
        temporary_path = staging_directory / path.name
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        elif path.is_dir():
            for entry in temporary_path.iterdir():
                _replace_file(entry, path / entry.name)
            return
        _replace_file(temporary_path, path)


@contextmanager
def write_output_file(
    path: Path, overwrite: bool, inputs: InputPaths | None = None
) -> Iterator[Path]:
    """Combine `validate_output_file` and `write_atomically`; yield the temporary path."""
    validate_output_file(path, overwrite, inputs)
    with write_atomically(path) as temporary_path:
        yield temporary_path
        validate_output_file(path, overwrite, inputs)  # The file may have been created meanwhile.


@contextmanager
def acquire_lock(lock_path: Path, busy_message: str) -> Iterator[None]:
    """Hold a file lock, which the operating system releases if the process dies.

    Raises:
        LFError: With `busy_message`, if another process holds the lock.
    """
    lock = filelock.FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise LFError(busy_message) from None
    try:
        yield
    finally:
        lock.release()


def remove_temporary_files(directory: Path) -> None:
    """Remove what `write_atomically` left in `directory` when its process was killed."""
    for temporary_directory in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        shutil.rmtree(temporary_directory, ignore_errors=True)


def sanitize_file_name(name: str) -> str:
    """Replace path separators, reserved characters and a leading dot with underscores."""
    return re.sub(r'[/\\:*?"<>|\x00-\x1f]|^\.', "_", name) or "_"


def decode_file_name(name: str) -> str:
    """Return `name` as valid Unicode, decoding its bytes that are not UTF-8 as Latin-1.

    Python represents such bytes as lone surrogates, which cannot be written to a text file.
    """
    return re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) - 0xDC00), name)
