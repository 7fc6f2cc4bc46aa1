"""Finding the scenes in a directory tree."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from zipfile import BadZipFile

from natsort import natsorted

from lfsr_plugin.errors import LFError, format_list
from lfsr_plugin.formats import images, mosaic, mpo, zip_archive
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.detection.file_names import (
    find_views,
    has_stereo_names,
    is_auxiliary_name,
    list_view_names,
)
from lfsr_plugin.formats.detection.grid import detect_parallax_direction
from lfsr_plugin.formats.quilt_reader import parse_quilt_name
from lfsr_plugin.formats.reader import CONTAINER_READERS, LYTRO_SUFFIXES, decode_light_field
from lfsr_plugin.formats.registry import IMAGE_SUFFIXES
from lfsr_plugin.utils.filesystem import decode_file_name

_SPLITS = {"training": "train", "train": "train", "test": "test", "inference": "test"}
_GENERIC_STEMS = ("lf", "scene")  # HCI uses these file names, with one directory per scene.
_UNSUPPORTED_SUFFIXES = (*LYTRO_SUFFIXES, ".npz", ".exr", ".dng", ".heic", ".avif", ".jxl", ".mpo")


@dataclass(frozen=True)
class SceneFile:
    """A scene on disk that has not been read yet.

    Attributes:
        path: Its file, or its directory of views.
        read_options: How to read it.
        relative_path: Its path under the search root, without a suffix.
        root_name: The set name to use if `relative_path` has none.
        is_root: Whether the search root is this scene.
    """

    path: Path
    read_options: ReadOptions
    relative_path: PurePosixPath
    root_name: str
    is_root: bool

    def read(self) -> DecodedLightField:
        """Read and decode the scene."""
        return decode_light_field(self.path, self.read_options)

    def iter_paths(self) -> Iterator[Path]:
        """Yield `path` and, for a directory, the paths of its views."""
        yield self.path
        if self.path.is_dir():
            with suppress(LFError):
                entry_names = (entry.name for entry in self.path.iterdir())
                view_names = list_view_names(entry_names, self.read_options.key)
                yield from (self.path / name for name in view_names)

    @property
    def name(self) -> str:
        """The last part of `relative_path`, as valid Unicode."""
        return decode_file_name(self.relative_path.name)

    @property
    def split(self) -> str | None:
        """The split, "train" or "test", of the innermost parent directory that names one."""
        parents = (part.lower() for part in reversed(self.relative_path.parts[:-1]))
        return next((_SPLITS[parent] for parent in parents if parent in _SPLITS), None)

    @property
    def set_name(self) -> str:
        """The parent directories in `relative_path`, without those that name a split."""
        parents = [part for part in self.relative_path.parts[:-1] if part.lower() not in _SPLITS]
        return decode_file_name("/".join(parents) or self.root_name)


class _Candidate(NamedTuple):
    path: Path
    read_options: ReadOptions
    relative_path: PurePosixPath


def _list_file_scenes(
    path: Path, relative_path: PurePosixPath, read_options: ReadOptions
) -> list[_Candidate]:
    if path.suffix.lower() == ".zip" and not read_options.key:
        with suppress(BadZipFile):  # Reported when the file is read, so other scenes proceed.
            keys = zip_archive.list_zip_scenes(path)
            if len(keys) > 1:
                options = {key: replace(read_options, key=key) for key in keys}
                return [_Candidate(path, options[key], relative_path / key) for key in keys]
    return [_Candidate(path, read_options, relative_path)]


def _is_scene_file(path: Path, read_options: ReadOptions) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return read_options.layout in mosaic.READ_LAYOUTS or mosaic.is_light_field_image(path)
    return path.suffix.lower() in CONTAINER_READERS or mpo.is_mpo_file(path)


def _has_parallax(image_files: list[Path]) -> bool:
    middle_files = image_files[max(0, len(image_files) // 2 - 1) :][:3]
    try:
        views = [images.decode_image(path.read_bytes()) for path in middle_files]
        return bool(detect_parallax_direction(views))
    except Exception:  # The images are corrupted or differ in size.
        return False


def _select_view_files(
    image_files: list[Path], read_options: ReadOptions, scene_count: int
) -> list[Path]:
    """Return the images that are views, as opposed to figures of `scene_count` adjacent scenes."""
    try:
        names, grid = find_views((path.name for path in image_files), read_options)
        views = [image_files[0].with_name(name) for name in names]
    except LFError:
        # An invalid directory of views is still a scene, so that reading it reports the error.
        views, grid = image_files if len(image_files) > 1 else [], None
    if not scene_count:
        return views
    return views if len(views) > 3 * scene_count and (grid or _has_parallax(views)) else []


@dataclass
class _SceneSearch:
    read_options: ReadOptions
    output_path: Path | None
    skipped_paths: list[Path] = field(default_factory=list)

    def search_directory(
        self, directory: Path, relative_path: PurePosixPath, ancestors: set[Path]
    ) -> list[_Candidate]:
        if directory.resolve() in ancestors:  # A cycle of symbolic links.
            return []
        ancestors = ancestors | {directory.resolve()}
        candidates: list[_Candidate] = []
        image_files, unsupported_files = [], []
        for entry in natsorted(directory.iterdir()):
            if entry.name.startswith((".", "__MACOSX")):
                continue
            if self.output_path and entry.exists() and entry.samefile(self.output_path):
                self.skipped_paths.append(entry)
            elif entry.is_dir():
                # BasicLFSR saves the results of a scene in <scene>/views.
                child_path = relative_path if entry.name == "views" else relative_path / entry.name
                candidates += self.search_directory(entry, child_path, ancestors)
            elif _is_scene_file(entry, self.read_options):
                child_path = relative_path / entry.stem
                candidates += _list_file_scenes(entry, child_path, self.read_options)
            elif entry.suffix.lower() in IMAGE_SUFFIXES:
                image_files.append(entry)
            elif entry.suffix.lower() in _UNSUPPORTED_SUFFIXES:
                unsupported_files.append(entry)
        if not (candidates or image_files):  # Reading these raises an error that explains the fix.
            return [
                _Candidate(path, self.read_options, relative_path / path.stem)
                for path in unsupported_files
            ]
        scenes, used_paths = self._select_scenes(directory, relative_path, candidates, image_files)
        paths = [candidate.path for candidate in candidates]
        paths += [p for p in (*image_files, *unsupported_files) if not is_auxiliary_name(p.name)]
        self.skipped_paths += [path for path in paths if path not in used_paths]
        return scenes

    def _select_scenes(
        self,
        directory: Path,
        relative_path: PurePosixPath,
        candidates: list[_Candidate],
        image_files: list[Path],
    ) -> tuple[list[_Candidate], set[Path]]:
        """Return `directory` as one scene, or else `candidates`; and the paths that this uses."""
        scene_paths = [
            path
            for path, _, child_path in candidates
            if not any(map(is_auxiliary_name, child_path.relative_to(relative_path).parts))
        ]
        generic_files = sorted(
            path
            for path in scene_paths
            if path.stem.lower() in _GENERIC_STEMS and path.parent == directory and path.is_file()
        )
        # Quilts beside a stereo pair were made from it, although they may outnumber its views.
        is_pair = has_stereo_names(path.name for path in image_files) and all(
            parse_quilt_name(candidate.path) for candidate in candidates
        )
        views = _select_view_files(
            image_files, self.read_options, 0 if is_pair else len(scene_paths)
        )
        if is_pair or len(views) > len(candidates):
            return [_Candidate(directory, self.read_options, relative_path)], set(views)
        if generic_files and len(generic_files) == len(scene_paths):
            path = generic_files[0]
            return [_Candidate(path, self.read_options, relative_path)], {path}
        return candidates, {candidate.path for candidate in candidates}


def find_scenes(
    root: Path, read_options: ReadOptions, output_path: Path | None = None
) -> list[SceneFile]:
    """Find the scenes under `root`, and list skipped files that may be light fields on stderr.

    Args:
        root: One scene, or a directory with scenes at any depth.
        read_options: Applies to all scenes.
        output_path: The command's output, which is excluded from the search.

    Returns:
        At least one scene, in natural sort order.
    """
    empty_path, root = PurePosixPath(), root.expanduser()
    if not root.exists():
        raise LFError(f"{root}: no such file or directory")
    output_path = output_path if output_path and output_path.exists() else None
    search = _SceneSearch(read_options, output_path)
    if root.is_dir():
        candidates = search.search_directory(root, empty_path, set())
    else:
        candidates = _list_file_scenes(root, empty_path, read_options)
    if skipped := [str(path.relative_to(root)) for path in dict.fromkeys(search.skipped_paths)]:
        print(f"Skipped in {root}: {format_list(skipped, limit=20)}", file=sys.stderr)
    if not candidates:
        raise LFError(f"{root}: no light fields found (directories of views, .mat, .h5, .npy)")
    resolved = root.resolve()
    name = resolved.name
    if not root.is_dir():
        name = resolved.parent.name if resolved.stem.lower() in _GENERIC_STEMS else resolved.stem
    # The set is named after the innermost directory that is neither the scene nor a split.
    parents = [resolved, *resolved.parents][candidates[0].relative_path == empty_path :]
    root_name = next((p.name for p in parents if p.name and p.name.lower() not in _SPLITS), name)
    scenes: dict[str, SceneFile] = {}
    for path, scene_options, relative_path in candidates:
        is_root = relative_path == empty_path
        relative_path = PurePosixPath(name) if is_root else relative_path
        if (key := decode_file_name(str(relative_path))) in scenes:
            raise LFError(f"{scenes[key].path} and {path} are both the scene {key}; remove one")
        scenes[key] = SceneFile(path, scene_options, relative_path, root_name, is_root)
    return list(scenes.values())
