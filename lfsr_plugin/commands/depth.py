"""`lfsr depth` and `lfsr refocus`: read one scene and write one file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lfsr_plugin.commands.scene_output import OutputOptions
from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import registry, video
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.discovery import SceneFile
from lfsr_plugin.formats.disparity_maps import write_disparity
from lfsr_plugin.formats.images import encode_image
from lfsr_plugin.geometry.api import DisparityEstimator
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.utils.filesystem import InputPaths, validate_output_file, write_output_file

_SWEEP_FRAME_COUNT = 30


@dataclass(frozen=True)
class DepthJob:
    """The input, output and device of a command. `scenes` must contain exactly one scene."""

    scenes: list[SceneFile]
    output: OutputOptions
    device: str | None = None

    @contextmanager
    def open_files(
        self, suffixes: Sequence[str]
    ) -> Iterator[tuple[DisparityEstimator, ColorProfile | None, Path]]:
        """Validate the output path, which must end in one of `suffixes`, and read the scene.

        Yields:
            The scene's estimator, its color profile, and a temporary path that is renamed to the
            output path on success.
        """
        path, scene = self.output.path, self.scenes[0]
        if path.suffix.lower() not in suffixes:
            raise LFError(f"OUT must end in one of {', '.join(suffixes)}, got {path}")
        if (count := len(self.scenes)) > 1:
            raise LFError(f"IN must be one scene, such as {scene.path}, got {count} scenes")
        video.require_encoder(path)
        inputs = InputPaths(scene.iter_paths())
        validate_output_file(path, self.output.overwrite, inputs)
        decoded = scene.read()
        if path.suffix.lower() in registry.VIDEO_SUFFIXES:
            lf = self.output.prepare_input(decoded).samples
            self.output.select_dtype(lf)  # Rejects samples that 8 bits would clip.
        else:
            lf = self.output.crop_views(decoded.samples)
        estimator = DisparityEstimator(lf, self.device, decoded.is_left_to_right)
        with write_output_file(path, self.output.overwrite, inputs) as temporary_path:
            yield estimator, decoded.color_profile, temporary_path


@dataclass(frozen=True)
class FocusOptions:
    """The options of `lfsr refocus`.

    Attributes:
        disparity: The focal plane of an image, in pixels per view.
        pixel: The (x, y) to focus on if `disparity` is None. Defaults to the image center.
        sweep: The first and last disparity of a video. Defaults to the scene's range.
        aperture: Radius in views. Defaults to all views.
    """

    disparity: float | None = None
    pixel: Sequence[int] | None = None
    sweep: Sequence[float] | None = None
    aperture: float | None = None


def write_depth(job: DepthJob) -> str:
    """Write the disparity map of the central view and return a one-line summary."""
    with job.open_files(registry.DISPARITY_SUFFIXES) as (estimator, _, temporary_path):
        disparity = estimator.estimate_disparity()
        near_sign = estimator.estimate_near_sign(disparity)
        write_disparity(temporary_path, disparity, near_sign)
    low, high = np.percentile(disparity, [1, 99])
    direction = {1: "; higher is nearer", -1: "; lower is nearer", 0: ""}[near_sign]
    return f"Wrote {job.output.path}: {low:+.2f} to {high:+.2f} pixels per view{direction}"


def _write_focus_sweep(job: DepthJob, focus: FocusOptions) -> str:
    if focus.pixel or focus.disparity is not None:
        raise LFError(
            f"--at and --disparity require an image output, got {job.output.path}; "
            "for a video, use --sweep FROM TO"
        )
    with job.open_files(registry.VIDEO_SUFFIXES) as (estimator, _, temporary_path):
        first, last = focus.sweep or np.percentile(estimator.estimate_disparity(), [1, 99])
        frames = [
            convert_dtype(estimator.refocus(disparity, focus.aperture), np.uint8)
            for disparity in np.linspace(first, last, _SWEEP_FRAME_COUNT)
        ]
        video.write_animation(temporary_path, frames, "focus sweep")
    return f"Wrote {job.output.path}: from {first:+.2f} to {last:+.2f} pixels per view and back"


def write_refocused(job: DepthJob, focus: FocusOptions) -> str:
    """Write a refocused image, or a focus sweep to a video, and return a one-line summary."""
    suffix = job.output.path.suffix.lower()
    if suffix in registry.VIDEO_SUFFIXES or focus.sweep:
        return _write_focus_sweep(job, focus)
    suffixes = (*registry.TAGGED_IMAGE_SUFFIXES, *registry.VIDEO_SUFFIXES)
    with job.open_files(suffixes) as (estimator, color_profile, temporary_path):
        disparity = focus.disparity
        if disparity is None:
            center = estimator.lf.shape[3] // 2, estimator.lf.shape[2] // 2
            disparity = estimator.estimate_pixel_disparity(*(focus.pixel or center))
        dtype = job.output.select_dtype(estimator.lf)
        image = convert_dtype(estimator.refocus(disparity, focus.aperture), dtype)
        temporary_path.write_bytes(encode_image(image, suffix, "refocused", color_profile))
    return f"Wrote {job.output.path}: in focus at {disparity:+.2f} pixels per view"
