"""The public `synthesize_views` function: angular super-resolution, with or without a network."""

import math
from collections.abc import Iterator

import numpy as np
import psutil
import torch

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.errors import LFError
from lfsr_plugin.geometry.api import DeviceLike
from lfsr_plugin.geometry.synthesis import ViewSynthesizer, collect_views
from lfsr_plugin.geometry.view_grid import list_positions, validate_output_grid
from lfsr_plugin.inference.api import WeightsLike, resolve_network
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor, ProgressCallback
from lfsr_plugin.lightfield.alpha import split_alpha
from lfsr_plugin.lightfield.color import RGB_TO_YCBCR, to_luma
from lfsr_plugin.lightfield.grid import Grid, GridLike, View, parse_grid
from lfsr_plugin.lightfield.validation import validate_light_field
from lfsr_plugin.utils.device import select_device

_NETWORK_TIME_FRACTION = 0.8  # For progress reports.


def load_angular_network(weights: WeightsLike, grid: Grid, device: DeviceLike) -> LFNetwork:
    """Load the network of `weights`, and raise `LFError` unless its output has `grid`."""
    network = resolve_network(weights, None)
    if not network.output_grid or network.upscale != 1:
        raise LFError(
            "weights must be an angular network such as DistgASR, got "
            f"{type(network).__name__}, which upscales x{network.upscale}; use `upscale` for it"
        )
    if network.output_grid != grid:
        rows, columns = network.output_grid
        raise LFError(f"grid must be {rows}x{columns} for these weights, got {grid[0]}x{grid[1]}")
    if device or not isinstance(weights, torch.nn.Module):
        network.to(select_device(device))
    return network


def _apply_prediction(
    view: np.ndarray, prediction: np.ndarray, bounds: tuple[float, float]
) -> None:
    """Overwrite an (H, W, C) `view` with `prediction`, but keep the chroma and alpha it lacks."""
    color, _ = split_alpha(view)
    if color.shape == prediction.shape:
        color[:] = prediction
    else:  # Adding one value to R, G and B leaves the chroma unchanged.
        color += (prediction - to_luma(color)) / RGB_TO_YCBCR[0, :3].sum()
    color.clip(*bounds, out=color)


def iter_synthesized_views(
    synthesizer: ViewSynthesizer,
    grid: Grid,
    network: LFNetwork | None = None,
    progress: ProgressCallback = lambda fraction: None,
) -> Iterator[tuple[View, np.ndarray]]:
    """Yield the (u, v) and the float32 (H, W, C) pixels of each view of `grid`, in any order.

    A luma `network` replaces the luma of the synthesized views, and an RGB one their color.
    """
    positions = list_positions(synthesizer.lf.shape, grid)
    predictions, remaining_fraction = None, 1.0
    if network:
        predictor = Predictor(
            network,
            InferenceOptions(),
            "auto",
            progress=lambda fraction: progress(_NETWORK_TIME_FRACTION * fraction),
        )
        # Networks expect the same sign of parallax along both axes, as the corrected order has.
        lq = synthesizer.alignment.reorder_views(split_alpha(synthesizer.lf)[0])
        predictions = synthesizer.grid.to_stored_orientation(predictor(lq))
        remaining_fraction -= _NETWORK_TIME_FRACTION
    for index, view in synthesizer.iter_grid(grid):
        if predictions is not None and positions[index] not in synthesizer.grid.views:
            _apply_prediction(view, predictions[index], synthesizer.bounds)
        yield index, view
        progress(remaining_fraction / len(positions))


def validate_grids(input_shape: tuple[int, ...], grid: Grid, network: LFNetwork | None) -> None:
    """Raise `LFError` unless `network`, or the weight-free method, maps the input to `grid`."""
    validate_output_grid(input_shape, grid)
    if network and network.grid and network.grid != input_shape[:2]:
        expected, actual = ("x".join(map(str, size[:2])) for size in (network.grid, input_shape))
        raise LFError(f"these weights require {expected} input views, got {actual}")


def synthesize_views(
    lf: np.ndarray,
    grid: GridLike,
    weights: WeightsLike = None,
    *,
    device: DeviceLike = None,
    progress: ProgressCallback = lambda fraction: None,
) -> np.ndarray:
    """Resample the grid of views: the corner views stay, and the others are spaced evenly.

    An input view that falls on the new grid is copied exactly.

    Args:
        lf: A (U, V, H, W, C) array with C = 1 or 3, and at least two views.
        grid: The output's rows and columns, such as `(9, 9)`, `"1x48"` or `9`; at least (U, V).
        weights: The checkpoint path of an angular network such as DistgASR, or the network.
            Default: no network; the views are warped by their estimated depth.
        device: The device to compute on. Defaults to a GPU if one is available.
        progress: Called with each newly completed fraction of the work.

    Returns:
        A float32 array of shape (*grid, H, W, C), with white at 1.
    """
    lf, output_grid = validate_light_field(lf), parse_grid(grid)
    network = None if weights is None else load_angular_network(weights, output_grid, device)
    validate_grids(lf.shape, output_grid, network)
    shape = (*output_grid, *lf.shape[2:])
    output_bytes, free_bytes = 4 * math.prod(shape), psutil.virtual_memory().available
    if output_bytes > free_bytes:
        raise LFError(
            f"the output requires {output_bytes / 1e9:.1f} GB of memory, but {free_bytes / 1e9:.1f}"
            " GB are free; use `lfsr synthesize`, which streams the views"
        )
    synthesizer = ViewSynthesizer(lf, device)
    return collect_views(shape, iter_synthesized_views(synthesizer, output_grid, network, progress))
