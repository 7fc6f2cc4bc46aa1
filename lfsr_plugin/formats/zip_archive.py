"""ZIP archives of view directories, the submission format of NTIRE's light-field challenge."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import DTypeLike

from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.registry import IMAGE_SUFFIXES
from lfsr_plugin.formats.view_directory import open_directory_writer, read_view_directory
from lfsr_plugin.formats.view_writer import ViewWriter
from lfsr_plugin.lightfield.validation import MAX_SAMPLE_COUNT
from lfsr_plugin.utils.filesystem import decode_file_name

_VIEW_NAME_TEMPLATE = "View_{}_{}.bmp"
_MAX_SCENE_BYTES = 2 * MAX_SAMPLE_COUNT


def list_zip_scenes(path: Path) -> list[str]:
    """Return the sorted directories in the archive that contain images."""
    with zipfile.ZipFile(path) as archive:
        members = [PurePosixPath(name) for name in archive.namelist()]
    image_files = (m for m in members if m.suffix.lower() in IMAGE_SUFFIXES and m.name[0] != ".")
    return sorted({str(image_file.parent) for image_file in image_files})


def read_zip(path: Path, read_options: ReadOptions) -> DecodedLightField:
    """Read the archive's only scene, or the one that `read_options.key` names."""
    scenes, key = list_zip_scenes(path), read_options.key
    if not scenes:
        raise LFError("the archive contains no images")
    matches = [scene for scene in scenes if key in (None, scene, PurePosixPath(scene).name)]
    if len(matches) != 1:
        suggestion = suggest_name(key, scenes)
        raise LFError(f"the archive has {len(scenes)} scenes: select one with --key; {suggestion}")
    with zipfile.ZipFile(path) as archive:
        prefix = "" if matches[0] == "." else f"{matches[0]}/"
        size = sum(m.file_size for m in archive.infolist() if m.filename.startswith(prefix))
        if size > _MAX_SCENE_BYTES:
            raise LFError(f"{size:,} uncompressed bytes exceed the limit of {_MAX_SCENE_BYTES:,}")
        directory = zipfile.Path(archive, prefix)
        decoded = read_view_directory(directory, replace(read_options, key=None))
    return replace(decoded, format="ZIP of views")


@contextmanager
def open_scene_writer(
    archive: zipfile.ZipFile,
    scene_directory: str,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    color_profile: ColorProfile | None,
) -> Iterator[ViewWriter]:
    """Yield a writer that adds a scene to an open archive, under `scene_directory`.

    The views are 8-bit BMP files, so `dtype` and `color_profile` are ignored.
    """
    # Members cannot be removed from an archive, so the views are added only once all exist.
    with tempfile.TemporaryDirectory(dir=Path(archive.filename or "").parent) as temporary_path:
        directory = Path(temporary_path, "views")
        with open_directory_writer(directory, shape, np.uint8, None, _VIEW_NAME_TEMPLATE) as writer:
            yield writer
        for u, v in np.ndindex(shape[:2]):
            name = _VIEW_NAME_TEMPLATE.format(u, v)
            member, data = f"{scene_directory}/{name}", (directory / name).read_bytes()
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=1)


@contextmanager
def open_zip_writer(
    path: Path, shape: tuple[int, ...], dtype: DTypeLike, color_profile: ColorProfile | None
) -> Iterator[ViewWriter]:
    """Yield a writer for a new archive with one scene, which is named after the file."""
    with (
        zipfile.ZipFile(path, "w") as archive,
        open_scene_writer(
            archive, decode_file_name(path.stem), shape, dtype, color_profile
        ) as writer,
    ):
        yield writer
