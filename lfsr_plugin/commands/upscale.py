"""`lfsr upscale`: upscale scenes on disk, writing each view as soon as it is computed."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from lfsr_plugin.commands.scene_output import OutputOptions, WriterFactory, write_scenes
from lfsr_plugin.formats.base import DecodedLightField
from lfsr_plugin.formats.basiclfsr import is_basiclfsr_file, read_chroma
from lfsr_plugin.formats.discovery import SceneFile
from lfsr_plugin.geometry.alignment import Alignment
from lfsr_plugin.inference.api import colorize_view, resolve_network
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor, ProgressCallback
from lfsr_plugin.lightfield.alpha import (
    append_alpha,
    clip_to_neighborhood,
    fill_transparent_pixels,
    restore_transparent_pixels,
)
from lfsr_plugin.lightfield.grid import Grid, View
from lfsr_plugin.lightfield.resize import resize_bicubic
from lfsr_plugin.utils.device import Precision, select_device
from lfsr_plugin.weights import CATALOG, get_default_name

_DEFAULT_WINDOW_GRID = (5, 5)


def _get_input_window(
    view_indices: np.ndarray, grid: tuple[int, ...], window_grid: Grid
) -> tuple[slice, ...]:
    """Return the bounding box of the (..., 2) `view_indices` in `grid`, grown to `window_grid`."""
    views, window = view_indices.reshape(-1, 2), []
    bounds = zip(views.min(0), views.max(0), window_grid, grid, strict=False)
    for first, last, min_size, grid_size in bounds:
        size = min(max(min_size, last - first + 1), grid_size)
        start = np.clip((first + last + 1) // 2 - size // 2, 0, grid_size - size)
        window.append(slice(int(start), int(start + size)))
    return tuple(window)


def _merge_chroma(sr: np.ndarray, chroma: np.ndarray) -> np.ndarray:
    if chroma.shape[:2] != sr.shape[:2]:  # The file was generated for another scale.
        channels = torch.from_numpy(chroma.transpose(2, 0, 1).copy())
        chroma = resize_bicubic(channels, sr.shape[:2]).movedim(0, 2).numpy()
    return np.clip(colorize_view(sr, sr, chroma), 0, 1)


def _make_prefetching_reader(
    scenes: list[SceneFile], executor: Executor
) -> Callable[[SceneFile], DecodedLightField]:
    """Return a function that reads a scene and starts reading the next one in `executor`."""
    next_scenes = dict(pairwise(scenes))
    prefetched: dict[SceneFile, Future[DecodedLightField]] = {}

    def read_scene(scene: SceneFile) -> DecodedLightField:
        future = prefetched.get(scene) or executor.submit(scene.read)
        prefetched.clear()
        if scene in next_scenes:
            prefetched[next_scenes[scene]] = executor.submit(next_scenes[scene].read)
        return future.result()

    return read_scene


def _iter_upscaled_views(
    predictor: Predictor, lq: np.ndarray, alpha: np.ndarray | None, alignment: Alignment
) -> Iterator[tuple[View, np.ndarray]]:
    """Yield the index and pixels of each upscaled view of `lq`, with `alpha` as a last channel."""
    if alpha is None:
        yield from ((view, pixels.numpy()) for view, pixels in predictor.iter_views(lq, alignment))
        return
    report_progress = predictor.progress
    predictor = replace(predictor, progress=lambda fraction: report_progress(fraction / 2))
    upscaled_alpha = predictor(alpha)
    filled = fill_transparent_pixels(lq, alpha)
    for view, pixels in predictor.iter_views(filled, alignment):
        sr, view_alpha = pixels.numpy(), clip_to_neighborhood(upscaled_alpha[view], alpha[view])
        sr = sr if filled is lq else restore_transparent_pixels(sr, view_alpha, lq[view])
        yield view, append_alpha(sr, view_alpha)


def upscale_scenes(
    scenes: list[SceneFile],
    output: OutputOptions,
    options: InferenceOptions,
    weights: Sequence[str] | None = None,
    scale: int | None = None,
    precision: Precision = "auto",
    device: str | None = None,
) -> None:
    """Upscale and write each of `scenes`, then print a summary.

    `weights`, `scale`, `precision` and `device` are as in `lfsr_plugin.upscale`. A scene that fails
    does not stop the others; the failures are raised at the end as one `LFError`.
    """
    # The inputs of the NTIRE challenge are downsampled by bicubic, as the light weights expect.
    default_family = "light" if output.is_archive else "capture"
    names = [weights] if isinstance(weights, str) else weights
    names = list(names or [get_default_name(scale, default_family)])
    network = resolve_network(names, scale).to(select_device(device))

    def upscale_scene(
        scene: SceneFile, open_writer: WriterFactory, report_progress: ProgressCallback
    ) -> None:
        decoded, chroma = read_scene(scene), None
        if decoded.lq is not None:
            decoded = replace(decoded, samples=decoded.lq)
        source = output.prepare_input(decoded)
        lf = source.samples
        if is_basiclfsr_file(scene.path):  # It holds luma and, separately, upsampled chroma.
            chroma = read_chroma(scene.path, decoded.samples.shape[:2])
            chroma = None if chroma is None else output.crop_views(chroma)

        indices = output.select_view_indices(lf, source.is_left_to_right)
        output_grid = indices.shape[:2]
        output_positions = {tuple(indices[index]): index for index in np.ndindex(output_grid)}
        rows, columns = _get_input_window(indices, lf.shape, network.grid or _DEFAULT_WINDOW_GRID)
        lq, alpha = lf[rows, columns], None if source.alpha is None else source.alpha[rows, columns]
        # Rounding to uint8 on the device saves 75% of the transfer and the memory.
        is_8_bit = output.select_dtype(lf) == np.uint8 and chroma is None
        dtype = torch.uint8 if is_8_bit else torch.float32
        predictor = Predictor(network, options, precision, dtype, progress=report_progress)
        alignment = predictor.estimate_alignment(lq)

        *_, height, width, channels = predictor.get_output_shape(lq)
        channels = channels + (alpha is not None) if chroma is None else 3
        description = f"{lf.shape[0]}x{lf.shape[1]} views, {alignment.describe()}"
        with open_writer((*output_grid, height, width, channels), source) as writer:
            tqdm.write(f"{scene.name}: {description}; x{network.upscale} with {' + '.join(names)}")
            for (u, v), sr in _iter_upscaled_views(predictor, lq, alpha, alignment):
                view = rows.start + u, columns.start + v
                if view in output_positions:
                    sr = sr if chroma is None else _merge_chroma(sr, chroma[view])
                    row, column = output_positions[view]
                    writer.write_view(row, column, sr)

    paths = [CATALOG[name].path if name in CATALOG else Path(name).expanduser() for name in names]
    with ThreadPoolExecutor(1) as executor:
        read_scene = _make_prefetching_reader(scenes, executor)
        detail = f" x{network.upscale}"
        write_scenes(scenes, output, upscale_scene, "Upscaled", filter(None, paths), detail)
