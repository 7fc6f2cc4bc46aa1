"""The public `upscale` function, for arrays and tensors."""

import math
from collections.abc import Sequence
from os import PathLike
from typing import Any, get_args

import numpy as np
import psutil
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.checkpoints.checkpoint import Checkpoint, CheckpointPath
from lfsr_plugin.errors import LFError
from lfsr_plugin.inference.ensemble import ModelEnsemble
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor, ProgressCallback
from lfsr_plugin.inference.progress import ignore_progress, scale_progress
from lfsr_plugin.inference.rescale import RescaledNetwork
from lfsr_plugin.lightfield.color import to_float, to_luma, ycbcr_to_rgb
from lfsr_plugin.lightfield.color_tensor import add_bicubic_chroma
from lfsr_plugin.lightfield.validation import validate_light_field
from lfsr_plugin.utils.device import Precision, select_device
from lfsr_plugin.utils.torch_private import unwrap_compiled
from lfsr_plugin.weights import CATALOG, get_default_name

WeightsLike = CheckpointPath | torch.nn.Module | Sequence[CheckpointPath | torch.nn.Module] | None
_ARRAY_DTYPES = ("float32", "float16", "uint8", "uint16")
_TENSOR_DTYPES = (*_ARRAY_DTYPES, "bfloat16")


def resolve_network(weights: WeightsLike, scale: int | None) -> LFNetwork:
    """Load or validate the network that the `weights` and `scale` arguments of `upscale` select.

    An x4 network with `scale=3` is wrapped in a `RescaledNetwork`, and a list of several
    weights gives a `ModelEnsemble`.
    """
    if scale is not None and (isinstance(scale, bool) or not isinstance(scale, int | np.integer)):
        raise LFError(f"scale must be an integer, got {scale!r}")
    if isinstance(weights, list | tuple):
        members = [resolve_network(member, scale) for member in weights]
        return members[0] if len(members) == 1 else ModelEnsemble(members)
    network: Any = weights
    if weights is None or isinstance(weights, str | PathLike):
        source = get_default_name(scale) if weights is None else weights
        bundled = CATALOG.get(str(source))
        # Bundled weights without a scale, such as "bicubic", work at any scale.
        options = (
            {"upscale": scale} if scale is not None and bundled and not bundled.scale else None
        )
        network = Checkpoint.read(source).build_network(options).eval()
    elif not isinstance(weights, torch.nn.Module):
        hint = f"; to set the scale, pass scale={weights}" if isinstance(weights, int) else ""
        raise LFError(
            f"weights must be a path, a name or a network, got {type(weights).__name__}{hint}"
        )
    elif not isinstance(unwrap_compiled(weights), LFNetwork):
        name = type(weights).__name__
        raise LFError(f"weights must be an LFNetwork, got {name}; wrap a 2-D network in PerView")
    if (network.upscale, scale) == (4, 3):
        return RescaledNetwork(network, 3)
    if scale not in (None, network.upscale):
        raise LFError(f"scale must be {network.upscale} for these weights, got {scale}")
    return network


def colorize_view(sr: np.ndarray, lq: np.ndarray, chroma: np.ndarray | None = None) -> np.ndarray:
    """Add color to one upscaled view.

    Args:
        sr: The (H, W, C) output of a network.
        lq: The input view, whose chroma is upsampled if `sr` is luma and `chroma` is None.
        chroma: (H, W, 2) CbCr channels to combine with a luma `sr`.

    Returns:
        An unclipped (H, W, C) float array.
    """
    if chroma is not None and sr.shape[2] == 1:
        return ycbcr_to_rgb(np.dstack([to_luma(sr), chroma]))
    lq_tensor, sr_tensor = (torch.tensor(to_float(view)).movedim(2, 0) for view in (lq, sr))
    return add_bicubic_chroma(lq_tensor, sr_tensor, dim=0).movedim(0, 2).contiguous().numpy()


def _parse_dtype(dtype: object, choices: tuple[str, ...]) -> torch.dtype:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in choices:
        raise LFError(f"dtype must be one of {', '.join(choices)}, got {name}")
    return getattr(torch, name)


def _upscale_array(predictor: Predictor, lf: Any) -> Tensor:
    lf = validate_light_field(lf)
    assert predictor.output_dtype
    output_bytes = math.prod(predictor.get_output_shape(lf)) * predictor.output_dtype.itemsize
    free_bytes = psutil.virtual_memory().available
    if predictor.output_device.type == "cpu" and output_bytes > free_bytes:
        raise LFError(
            f"the output requires {output_bytes / 1e9:.1f} GB of memory, but {free_bytes / 1e9:.1f}"
            ' GB are free; set dtype="uint8", or use `lfsr upscale`, which streams the views'
        )
    return predictor.predict_tensor(lf)


def _upscale_tensor(predictor: Predictor, lf: Tensor) -> Tensor:
    if lf.ndim not in (5, 6) or not {1, 3} & {lf.shape[-1], lf.shape[-5]} or not lf.numel():
        raise LFError(
            "lf must be a ([B,] U, V, H, W, C) or ([B,] C, U, V, H, W) tensor with C = 1 or 3, "
            f"got {tuple(lf.shape)}"
        )
    channel_dim = -1 if lf.shape[-1] in (1, 3) else -5
    samples = lf.detach().movedim(channel_dim, -1).cpu()
    array = (samples.float() if samples.is_floating_point() else samples).numpy()
    if lf.ndim == 5:
        return _upscale_array(predictor, array).movedim(-1, channel_dim)
    predictor.progress = scale_progress(predictor.progress, 1 / len(array))
    return torch.stack([_upscale_array(predictor, item) for item in array]).movedim(-1, channel_dim)


def upscale[LightField: (np.ndarray, Tensor)](
    lf: LightField,
    weights: WeightsLike = None,
    scale: int | None = None,
    tiling: str | int = "auto",
    *,
    ensemble: bool = False,
    mend_parallax: bool = True,
    device: str | torch.device | None = None,
    precision: Precision = "auto",
    dtype: DTypeLike | torch.dtype = "float32",
    memory_gb: float | None = None,
    progress: ProgressCallback = ignore_progress,
) -> LightField:
    """Upscale every view of a light field.

    Args:
        lf: A (U, V, H, W, C) array or tensor with C = 1 or 3. A tensor may also be
            (C, U, V, H, W), and either layout may have a leading batch axis.
        weights: A checkpoint path, the name of bundled weights, or a network; or a list of
            these, whose outputs are averaged. Default: the bundled weights for captures.
        scale: The upscaling factor. Default: that of `weights`, or 4.
        tiling: "auto" for the largest tiles within the memory budget, "whole" for no tiling,
            "basiclfsr" for the published protocol, or a tile size in input pixels.
        ensemble: Whether to average the outputs for all eight flips and transposes.
        mend_parallax: Whether to correct the order, shifts and gains of the views for the network.
            The corrections are undone in the output.
        device: The device to compute on. Default: a network stays on its device; other weights go
            to the GPU that holds `lf`, or else to a GPU if there is one.
        precision: "fp32", "bf16", "fp16", or "auto" for the fastest that the network supports.
        dtype: The output dtype: float32, float16, uint8, uint16 or, for tensors, bfloat16.
        memory_gb: The memory budget for the tiles, in GB.
        progress: Called with each newly completed fraction of the work.

    Returns:
        The light field with H and W multiplied by the scale, in the layout of `lf`. Floats are in
        [0, 1], or in the range of a float `lf` that exceeds it. An array gives an array, and a
        tensor a detached tensor on the same device.
    """
    if not isinstance(lf, np.ndarray | Tensor | list) and not hasattr(lf, "__array__"):
        hint = "; load a path with `lfsr_plugin.read`" if isinstance(lf, str | PathLike) else ""
        raise LFError(f"lf must be an array or a tensor, got {type(lf).__name__}{hint}")
    options = InferenceOptions.parse(
        {
            "tiling": tiling,
            "self_ensemble": ensemble,
            "mend_parallax": mend_parallax,
            "memory_gb": memory_gb,
        }
    )
    if precision not in get_args(Precision):
        raise LFError(f"precision must be one of {', '.join(get_args(Precision))}, got {precision}")
    output_dtype = _parse_dtype(dtype, _TENSOR_DTYPES if isinstance(lf, Tensor) else _ARRAY_DTYPES)
    network = resolve_network(weights, scale)
    output_device = lf.device if isinstance(lf, Tensor) else torch.device("cpu")
    if device or not isinstance(weights, torch.nn.Module):
        network.to(
            select_device(device or (None if output_device.type == "cpu" else output_device))
        )
    predictor = Predictor(network, options, precision, output_dtype, output_device, progress)
    if isinstance(lf, Tensor):
        return _upscale_tensor(predictor, lf)
    return _upscale_array(predictor, lf).numpy()
