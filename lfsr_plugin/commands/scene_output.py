"""Writing one result per scene, to a single file or to a copy of the input's directory tree."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from tqdm import tqdm

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import quilt, zip_archive
from lfsr_plugin.formats.base import DecodedLightField
from lfsr_plugin.formats.discovery import SceneFile
from lfsr_plugin.formats.quilt_reader import scale_aspect_ratio
from lfsr_plugin.formats.registry import FORMATS, JPEG_SUFFIXES, OUTPUT_SUFFIXES
from lfsr_plugin.formats.view_writer import ViewWriter
from lfsr_plugin.formats.writer import OutputTarget, infer_format, select_stored_dtype
from lfsr_plugin.lightfield.alpha import composite_over_white
from lfsr_plugin.lightfield.grid import Grid, get_central_window
from lfsr_plugin.lightfield.validation import reject_clipping
from lfsr_plugin.utils.filesystem import InputPaths, write_output_file

WriterFactory = Callable[[tuple[int, ...], DecodedLightField], AbstractContextManager[ViewWriter]]
"""Opens the writer of a scene's result, given its shape and the input that it is made from."""
SceneJob = Callable[[SceneFile, WriterFactory, Callable[[float], None]], None]
"""Reads a scene and writes its result. The callback takes each completed fraction of the work."""

_PROGRESS_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


@dataclass(frozen=True)
class OutputOptions:
    """The output arguments of a command that processes scenes.

    Attributes:
        path: The output file or directory.
        format: A key of `FORMATS`. Default: inferred from `path`.
        overwrite: Whether existing output files may be replaced.
        views: The grid of central views to keep. Default: all views.
        quilt_view_count: The number of views in a quilt. Default: chosen by the quilt writer.
    """

    path: Path
    format: str | None = None
    overwrite: bool = False
    views: Grid | None = None
    quilt_view_count: int | None = None

    @property
    def is_file(self) -> bool:
        return self.path.suffix.lower() in OUTPUT_SUFFIXES

    @property
    def resolved_format(self) -> str:
        """`format` if it is set, else the format that the name of `path` selects."""
        inferred_format, suffix = infer_format(self.path), self.path.suffix.lower()
        if self.format and self.is_file and suffix not in FORMATS[self.format].suffixes:
            expected = ", ".join(FORMATS[self.format].suffixes) or "a directory"
            raise LFError(f"--format {self.format} requires {expected} as OUT, got {self.path}")
        return self.format or inferred_format

    @property
    def is_archive(self) -> bool:
        return self.resolved_format == "ntire"

    def get_scene_path(self, scene: SceneFile) -> Path:
        """Return the file or directory for the result of `scene`."""
        suffixes = FORMATS[self.resolved_format].suffixes
        if self.is_file or (scene.is_root and not suffixes):
            return self.path
        return self.path / f"{scene.relative_path}{suffixes[0] if suffixes else ''}"

    def crop_views(self, lf: np.ndarray) -> np.ndarray:
        """Return the central `views` of `lf`, (U, V, H, W, C)."""
        return lf[get_central_window(lf.shape, self.views)] if self.views else lf

    def prepare_input(self, decoded: DecodedLightField) -> DecodedLightField:
        """Crop `decoded` to `views`, and apply the metadata that the output cannot hold.

        Animations are converted to sRGB, and an output without alpha is composited over white.
        """
        samples = self.crop_views(decoded.samples)
        alpha = None if decoded.alpha is None else self.crop_views(decoded.alpha)
        if decoded.color_profile and self.resolved_format in ("preview", "video"):
            reject_clipping(samples)
            samples = decoded.color_profile.convert_to_srgb(samples)
        has_alpha = FORMATS[self.resolved_format].has_alpha
        if alpha is not None and (not has_alpha or self.path.suffix.lower() in JPEG_SUFFIXES):
            samples, alpha = composite_over_white(samples, alpha), None
        return replace(decoded, samples=samples, alpha=alpha)

    def select_dtype(self, lf: np.ndarray) -> np.dtype:
        """Return the dtype in which a result that is made from `lf` is stored."""
        suffix = self.path.suffix if self.is_file else ""
        return select_stored_dtype(self.resolved_format, suffix, lf, get_image_dtype(lf))

    def select_view_indices(self, lf: np.ndarray, is_left_to_right: bool = False) -> np.ndarray:
        """Return a (rows, columns, 2) array with the (u, v) in `lf` of each output view."""
        view_indices = np.moveaxis(np.indices(lf.shape[:2]), 0, 2)
        if self.resolved_format == "centre":
            return view_indices[None, None, lf.shape[0] // 2, lf.shape[1] // 2]
        if self.resolved_format == "quilt":
            return np.array([quilt.select_quilt_views(lf, is_left_to_right)])
        return view_indices


def get_image_dtype(lf: np.ndarray) -> DTypeLike:
    """Return the dtype of images made from `lf`: uint8 for 8-bit data, else uint16."""
    return np.uint8 if lf.dtype == np.uint8 else np.uint16


def _get_submission_directory(scene: SceneFile) -> str:
    for part in reversed([*scene.path.absolute().parent.parts, *scene.relative_path.parts[:-1]]):
        if match := re.search(r"(?<![a-z])(real|synth)", part, re.IGNORECASE):
            return f"{match[1].capitalize()}/{scene.name}"
    raise LFError(
        f"{scene.path}: scenes of an NTIRE submission must be in directories named Real and Synth"
    )


def _make_writer_factory(
    output: OutputOptions, inputs: InputPaths, written_paths: list[Path], scene: SceneFile
) -> WriterFactory:
    """Validate the output path of `scene`, before any time is spent on it."""
    path, format = output.get_scene_path(scene), output.resolved_format
    if format != "quilt":  # Its file name depends on the shape, which is not known yet.
        OutputTarget(path, format, output.overwrite, inputs).validate()

    @contextmanager
    def open_writer(shape: tuple[int, ...], source: DecodedLightField) -> Iterator[ViewWriter]:
        target = OutputTarget(path, format, output.overwrite, inputs)
        if format == "quilt":
            quilt_path = quilt.get_quilt_path(path, shape, output.quilt_view_count)
            target = replace(target, path=scale_aspect_ratio(quilt_path, source.pixel_aspect_ratio))
        dtype = output.select_dtype(source.samples)
        with target.open_writer(shape, dtype, source.color_profile) as writer:
            writer.white_level = source.white_level if dtype.kind == "f" else 1
            yield writer
        written_paths.append(target.path)

    return open_writer


@contextmanager
def _open_output(
    output: OutputOptions, scenes: list[SceneFile], inputs: InputPaths, written_paths: list[Path]
) -> Iterator[Callable[[SceneFile], WriterFactory]]:
    """Yield a function that returns a scene's `WriterFactory`, which extends `written_paths`."""
    if not output.is_archive:
        if output.is_file and len(scenes) > 1:
            raise LFError(
                f"OUT must be a directory for {len(scenes)} scenes, got {output.path}; "
                "select the file type with --format"
            )
        yield partial(_make_writer_factory, output, inputs, written_paths)
        return
    directories = {scene: _get_submission_directory(scene) for scene in scenes}
    if len(set(directories.values())) < len(scenes):
        raise LFError("two scenes would have the same name in the submission; rename one")
    path = output.path if output.is_file else output.path / "submission.zip"
    with (
        write_output_file(path, output.overwrite, inputs) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):

        def open_writer(
            scene: SceneFile, shape: tuple[int, ...], source: DecodedLightField
        ) -> AbstractContextManager[ViewWriter]:
            dtype = output.select_dtype(source.samples)
            return zip_archive.open_scene_writer(archive, directories[scene], shape, dtype, None)

        yield lambda scene: partial(open_writer, scene)
    written_paths.append(path)


def write_scenes(
    scenes: list[SceneFile],
    output: OutputOptions,
    job: SceneJob,
    verb: str,
    extra_inputs: Iterable[Path] = (),
    detail: str = "",
) -> None:
    """Run `job` for each scene with a progress bar, then print a summary that names the output.

    Args:
        scenes: The input scenes. Their files are never replaced.
        output: Where and how to write the results.
        job: Processes one scene.
        verb: The first word of the summary, such as "Converted".
        extra_inputs: Other files that must not be replaced, such as the weights.
        detail: Follows the number of scenes in the summary, such as " x4".

    Raises:
        LFError: With one line per failed scene, after all other scenes are written.
    """
    errors: list[str] = []
    written_paths: list[Path] = []
    inputs = InputPaths(chain(extra_inputs, *(scene.iter_paths() for scene in scenes)))
    with (
        _open_output(output, scenes, inputs, written_paths) as get_writer_factory,
        tqdm(total=len(scenes), bar_format=_PROGRESS_BAR_FORMAT) as progress_bar,
    ):

        def report_progress(fraction: float) -> None:
            progress_bar.update(min(0.999 * fraction, len(scenes) - progress_bar.n))

        for completed_count, scene in enumerate(scenes, 1):
            progress_bar.set_description(scene.name)
            try:
                job(scene, get_writer_factory(scene), report_progress)
            except LFError as error:
                has_path = str(scene.path) in str(error)
                errors.append(str(error) if has_path else f"{scene.path}: {error}")
            progress_bar.update(completed_count - progress_bar.n)
        if len(errors) == len(scenes):  # Raising inside the block discards an empty archive.
            raise LFError(*errors)
    path = written_paths[0] if len(scenes) == 1 or output.is_archive else output.path
    print(f"{verb} {len(scenes) - len(errors)} of {len(scenes)} scenes{detail} into {path}")
    if errors:
        raise LFError(*errors)
