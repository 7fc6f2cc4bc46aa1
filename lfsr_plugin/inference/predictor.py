"""The inference loop that `upscale`, validation and `lfsr compare` share.

It aligns the views, covers the grid with windows, covers each window with tiles, and runs the
network on the tiles. Views are yielded one at a time, so the result need not fit in memory.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.errors import LFError, is_out_of_memory
from lfsr_plugin.geometry.alignment import Alignment, estimate_alignment
from lfsr_plugin.inference import tiling
from lfsr_plugin.inference.aligned_window import AlignedWindow
from lfsr_plugin.inference.consistency import restore_scene_blur
from lfsr_plugin.inference.ensemble import ModelEnsemble, average_views
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.progress import ignore_progress, iter_with_progress, scale_progress
from lfsr_plugin.lightfield.augment import ORIENTATION_COUNT, apply_orientation, invert_orientation
from lfsr_plugin.lightfield.color_tensor import add_bicubic_chroma, to_luma
from lfsr_plugin.lightfield.grid import Grid, View
from lfsr_plugin.lightfield.layout import to_pixels, to_tensor
from lfsr_plugin.lightfield.resize import upsample
from lfsr_plugin.utils.allocator import reserve_heap, trim_heap
from lfsr_plugin.utils.device import Precision, autocast, get_fastest_precision

ProgressCallback = Callable[[float], object]
"""Receives each newly completed fraction of the work. The fractions sum to 1."""
ViewIterator = Iterator[tuple[View, Tensor]]
"""Yields the (u, v) index and the (H, W, C) pixels of each view, in unspecified order."""
Bounds = tuple[float, float]

_CPU = torch.device("cpu")
_HALF_PRECISIONS: dict[torch.dtype, Precision] = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def select_precision(network: LFNetwork, requested: Precision) -> Precision:
    """Resolve the inference precision. Half-precision parameters override `requested`."""
    for parameter in network.parameters():
        if parameter.dtype in _HALF_PRECISIONS:
            return _HALF_PRECISIONS[parameter.dtype]
    if requested != "auto":
        return requested
    if not network.half_precision:
        return "fp32"
    # Inference has no gradients to underflow, and fp16 has three more mantissa bits than bf16.
    return "fp16" if network.device.type == "cuda" else get_fastest_precision(network.device)


@contextmanager
def use_eval_mode(network: LFNetwork) -> Iterator[None]:
    """Run the block in eval mode and inside `reserve_heap`, then restore every module's mode."""
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        with reserve_heap():
            yield
    finally:
        # `train` is recursive, and `modules` lists each parent before its children.
        for module, was_training in modes:
            if module.training != was_training:
                module.train(was_training)


def _run_network(network: LFNetwork, batch: Tensor, self_ensemble: bool) -> Iterator[Tensor]:
    if self_ensemble:
        outputs = (
            invert_orientation(network(apply_orientation(batch, orientation)).float(), orientation)
            for orientation in range(1, ORIENTATION_COUNT)
        )
        yield from (sum(outputs, network(batch).float()) / ORIENTATION_COUNT).split(1, dim=3)
    elif isinstance(network, LFNetwork):
        yield from network.iter_columns(batch)
    else:  # A `torch.compile` wrapper, which compiles only `forward`.
        yield from network(batch).split(1, dim=3)


def iter_sr_columns(
    network: LFNetwork, batch: Tensor, precision: Precision, self_ensemble: bool
) -> Iterator[Tensor]:
    """Run `network` without gradients, and yield its output one column of views at a time.

    Args:
        network: The network to run.
        batch: The (B, C, U, V, H, W) input.
        precision: The autocast precision, other than "auto".
        self_ensemble: Whether to average the outputs for all eight orientations.

    Yields:
        One float32 tensor of shape (B, C, U, H * upscale, W * upscale) per output column.
    """
    columns = _run_network(network, batch, self_ensemble)
    for _ in range((network.output_grid or batch.shape[2:4])[1]):
        # The contexts must not span the `yield`, or they would apply to the caller's code.
        with torch.no_grad(), autocast(batch.device, precision):
            column = next(columns)
        yield column[:, :, :, 0].float()


def _convert_pixels(sr: Tensor, dtype: torch.dtype | None, bounds: Bounds) -> Tensor:
    if dtype is None:
        return sr
    return sr.clamp(*bounds).to(dtype) if dtype.is_floating_point else to_pixels(sr, dtype)


@dataclass
class Predictor:
    """Upscales (U, V, H, W, C) arrays of any grid and size with a network.

    Args:
        network: The network, on the device to compute on.
        options: The tiling, ensemble, alignment and memory options.
        precision: The requested precision; see `select_precision`.
        output_dtype: The dtype of the output, which is then an image: it has the input's channels
            and range, and `restore_scene_blur` has corrected it. None gives the output that
            metrics score: the network's own, in unclipped float32. Angular SR requires None.
        output_device: The device that holds the output.
        progress: Called after each block of the network and each column of views.
        on_window: Called with the grid and the tile batches of each finished window.
    """

    network: LFNetwork
    options: InferenceOptions
    precision: Precision = "fp32"
    output_dtype: torch.dtype | None = None
    output_device: torch.device = _CPU
    progress: ProgressCallback = ignore_progress
    on_window: Callable[[Grid, list[list[tiling.Tile]]], object] = lambda grid, batches: None

    def __call__(self, lf: np.ndarray) -> np.ndarray:
        """Return the output as a (U, V, H, W, C) array."""
        return replace(self, output_device=_CPU).predict_tensor(lf).numpy()

    def predict_on_device(self, lf: np.ndarray) -> Tensor:
        """Return the output as a (C, U, V, H, W) tensor on the network's device, for scoring."""
        return replace(self, output_device=self.network.device).predict_tensor(lf).movedim(-1, 0)

    def predict_tensor(self, lf: np.ndarray) -> Tensor:
        """Return the output as a (U, V, H, W, C) tensor on `output_device`."""
        shape = self.get_output_shape(lf)
        sr = torch.empty(shape, dtype=self.output_dtype, device=self.output_device)
        for view, pixels in self.iter_views(lf, self.estimate_alignment(lf)):
            sr[view] = pixels
        return sr

    def get_output_shape(self, lf: np.ndarray) -> tuple[int, ...]:
        """Return the (U, V, H, W, C) shape of the output for `lf`."""
        height, width, channels = lf.shape[2:]
        rows, columns = self.network.output_grid or lf.shape[:2]
        channels = channels if self.output_dtype else min(channels, self.network.channels)
        return rows, columns, height * self.network.upscale, width * self.network.upscale, channels

    def estimate_alignment(self, lf: np.ndarray) -> Alignment:
        """Estimate the alignment of `lf`, or return the identity if it is disabled or unneeded."""
        if self.options.aligns_views and not (self.network.per_view or self.network.output_grid):
            return estimate_alignment(lf)
        return Alignment.make_identity(lf.shape[:2])

    def iter_views(self, lf: np.ndarray, alignment: Alignment) -> ViewIterator:
        """Yield each upscaled view under its index in `lf`, with `alignment` undone."""
        with use_eval_mode(self.network):
            if self.network.output_grid:
                yield from self._synthesize_views(lf, alignment)
            elif isinstance(self.network, ModelEnsemble):
                yield from self._average_members(self.network.members, lf, alignment)
            else:
                yield from self._upscale_views(lf, alignment)

    def _synthesize_views(self, lf: np.ndarray, alignment: Alignment) -> ViewIterator:
        if self.output_dtype:
            name = type(self.network).__name__
            raise LFError(f"{name} adds views rather than pixels; use `lfsr synthesize --weights`")
        self.network.check_grid((lf.shape[0], lf.shape[1]))
        window = AlignedWindow.from_light_field(lf, alignment, (slice(None), slice(None)))
        return self._upscale_window(window, 1, (0, 1))

    def _average_members(
        self, members: Sequence[LFNetwork], lf: np.ndarray, alignment: Alignment
    ) -> ViewIterator:
        bounds = self._get_bounds(lf)
        predictor = replace(
            self,
            output_dtype=torch.float32,
            progress=scale_progress(self.progress, 1 / len(members)),
        )
        streams = [replace(predictor, network=m).iter_views(lf, alignment) for m in members]
        for view, pixels in average_views(streams):
            yield view, _convert_pixels(pixels, self.output_dtype, bounds)

    def _upscale_views(self, lf: np.ndarray, alignment: Alignment) -> ViewIterator:
        grid, size, bounds = alignment.order.shape, lf.shape[2:4], self._get_bounds(lf)
        windows = tiling.plan_windows(self.network, grid, size, self.options)
        for window in windows:
            aligned = AlignedWindow.from_light_field(lf, alignment, window.views)
            for (i, j), pixels in self._upscale_window(aligned, 1 / len(windows), bounds):
                u, v = window.views[0].start + i, window.views[1].start + j
                if not window.is_in_core(u, v):
                    continue
                lq = aligned.samples[i, j]
                pixels = pixels[aligned.get_crop_box((i, j), self.network.upscale)]
                if not aligned.gains[i, j].any():  # The network saw a substitute view.
                    pixels = _convert_pixels(self._upsample_view(lq), self.output_dtype, bounds)
                elif self._restores_blur:
                    pixels = _convert_pixels(
                        self._restore_blur(pixels, lq), self.output_dtype, bounds
                    )
                yield alignment.get_stored_view(u, v), pixels.to(self.output_device)

    @property
    def _restores_blur(self) -> bool:
        return self.network.deblurs and self.output_dtype is not None

    def _get_bounds(self, lf: np.ndarray) -> Bounds:
        """Return the range of a float output: [0, 1], widened to that of a float `lf`."""
        if lf.dtype.kind != "f" or not self.output_dtype:
            return 0, 1
        return min(0, float(lf.min())), max(1, float(lf.max()))

    def _restore_blur(self, pixels: Tensor, view: np.ndarray) -> Tensor:
        device = self.network.device
        sr, lq = pixels.to(device).float(), to_tensor(view[None, None], device)
        if pixels.dtype == torch.uint16:
            sr /= torch.iinfo(torch.uint16).max
        return restore_scene_blur(sr.movedim(2, 0), lq[:, 0, 0]).movedim(0, 2)

    def _upsample_view(self, view: np.ndarray) -> Tensor:
        lq = to_tensor(view[None, None], self.output_device).movedim(1, 0)
        sr = upsample(to_luma(lq, 1) if self.network.channels == 1 else lq, self.network.upscale)
        return self._restore_colors(sr, lq, np.ones((1, 1)))[0, :, 0].movedim(0, 2)

    def _upscale_window(
        self, window: AlignedWindow, fraction: float, bounds: Bounds
    ) -> ViewIterator:
        """Yield the padded views of `window`, retrying with smaller tiles if memory runs out."""
        network, options, grid = self.network, self.options, window.samples.shape[:2]
        half_precision = select_precision(network, self.precision) != "fp32"
        pixel_bytes = tiling.estimate_bytes_per_pixel(network, options, half_precision)
        max_pixels = options.get_memory_budget(network.device) / (pixel_bytes * grid[0] * grid[1])
        failed_batches, yielded_views = None, set()
        while True:
            batches = tiling.plan_tile_batches(network, grid, window.size, max_pixels, options)
            if batches == failed_batches:
                raise LFError(
                    f"{network.device} ran out of memory, and `tiling: {options.tiling}` "
                    "has no smaller tiles"
                )
            try:
                for view, pixels in self._upscale_tiles(window, batches, fraction, bounds):
                    if view not in yielded_views:
                        yielded_views.add(view)
                        yield view, pixels
                self.on_window(grid, batches)
                return
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Halve the size that failed, which may have been far below the budget.
            max_pixels = sum(len(y.indices) * len(x.indices) for y, x in batches[0]) / 2
            failed_batches = batches
            torch.cuda.empty_cache()

    def _upscale_tiles(
        self,
        window: AlignedWindow,
        batches: list[list[tiling.Tile]],
        fraction: float,
        bounds: Bounds,
    ) -> ViewIterator:
        network, lf = self.network, window.to_tensor(self.network.device)
        scale, (row_count, column_count) = network.upscale, network.output_grid or lf.shape[1:3]
        precision = select_precision(network, self.precision)
        channels = self.get_output_shape(window.samples)[4]
        column_shape = row_count, window.size[0] * scale, window.size[1] * scale, channels
        dtype = self.output_dtype
        if self._restores_blur:  # It needs whole views, which are rounded afterwards.
            dtype = torch.uint16 if window.samples.dtype == np.uint8 else torch.float32
        pending_columns: dict[int, Tensor] = {}
        for tiles in batches:
            lq = torch.stack([x.select(y.select(lf, -2), -1) for y, x in tiles])
            inputs = to_luma(lq) if network.channels == 1 else lq.expand(-1, 3, *lq.shape[2:])
            outputs = iter_sr_columns(network, inputs, precision, self.options.self_ensemble)
            if self.progress is not ignore_progress:  # Hooks would recompile a compiled network.
                pass_count = ORIENTATION_COUNT if self.options.self_ensemble else 1
                report_progress = scale_progress(self.progress, fraction / len(batches))
                outputs = iter_with_progress(
                    outputs, column_count, network, pass_count, report_progress
                )
            for v, sr in enumerate(outputs):
                trim_heap()
                if v not in pending_columns:
                    pending_columns[v] = torch.empty(
                        column_shape, dtype=dtype, device=self.output_device
                    )
                if not network.output_grid:
                    sr = self._restore_colors(sr, lq[:, :, :, v], window.gains[:, v])
                pixels = _convert_pixels(sr, dtype, bounds).movedim(1, -1)
                for tile_pixels, (y, x) in zip(pixels, tiles, strict=True):
                    target = y.get_target_slice(scale), x.get_target_slice(scale)
                    source = y.get_source_slice(scale), x.get_source_slice(scale)
                    pending_columns[v][:, *target] = tile_pixels[:, *source]
                if tiles is batches[-1]:
                    column = pending_columns.pop(v)
                    for u in range(row_count):
                        yield (u, v), column[u]

    def _restore_colors(self, sr: Tensor, lq: Tensor, gains: np.ndarray) -> Tensor:
        """Restore the colors and (U, C) gains of a (B, C, U, H, W) column."""
        if sr.shape[1] > lq.shape[1]:
            sr = sr.mean(1, keepdim=True)
        if self.output_dtype:
            sr = add_bicubic_chroma(lq, sr, dim=1)
        if (gains != 1).any():
            # The gains apply to RGB, so a luma output is converted to RGB and back.
            restored = add_bicubic_chroma(lq, sr, dim=1) * sr.new_tensor(gains.T)[..., None, None]
            sr = to_luma(restored, dim=1) if sr.shape[1] < lq.shape[1] else restored
        return sr
