"""Export of a network to ONNX, with dynamic batch, height and width axes."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.resize import pad_symmetric
from lfsr_plugin.utils.filesystem import write_atomically
from lfsr_plugin.version import __version__

TOLERANCE = 1e-4
_DYNAMIC_AXES = {0: "batch", 4: "height", 5: "width"}
# Sizes of the dynamic axes. Tracing would treat a batch size of 1 as a constant.
_TRACE_SIZES = (2, 24, 28)
_VERIFICATION_SIZES = ((1, 37, 19), (3, 16, 21))


class ExportResult(NamedTuple):
    """The result of verifying an exported model."""

    max_difference: float
    """The maximum absolute difference between the outputs of ONNX Runtime and PyTorch."""
    has_dynamic_batch: bool


class _MirrorPadded(nn.Module):
    """Runs `network` on views that are extended by its `mirror_padding`, as inference does."""

    def __init__(self, network: LFNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, lf: Tensor) -> Tensor:
        if not (padding := self.network.mirror_padding):
            return self.network(lf)
        sr = self.network(
            pad_symmetric(pad_symmetric(lf, 4, padding, padding), 5, padding, padding)
        )
        border = padding * self.network.upscale
        return sr[..., border:-border, border:-border]


def _build_metadata(network: LFNetwork, grid: Grid) -> dict[str, str]:
    margin = network.get_margin(grid)
    return {
        "lfsr_plugin": __version__,
        "network": json.dumps(network.options, default=str),
        "scale": str(network.upscale),
        "views": f"{grid[0]}x{grid[1]}",
        "axes": "batch, channel, view row, view column, height, width",
        "colour": "RGB" if network.channels == 3 else "BT.601 limited-range luma",
        "range": "white is 1; the result is not clipped",
        "margin": "unbounded" if margin is None else str(margin),
    }


def _write_model(network: LFNetwork, example: Tensor, grid: Grid, path: Path) -> None:
    import onnx

    dynamic_axes = {axis: name for axis, name in _DYNAMIC_AXES.items() if example.shape[axis] > 1}
    torch.onnx.export(
        _MirrorPadded(network).eval(),
        (example,),
        path,
        input_names=["lq"],
        output_names=["sr"],
        dynamo=True,
        dynamic_shapes=(dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC),),
        external_data=False,
        verbose=False,
    )
    model = onnx.load(path, format="protobuf")
    for axis, name in dynamic_axes.items():
        output_name = f"enlarged_{name}" if axis else name
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
        model.graph.output[0].type.tensor_type.shape.dim[axis].dim_param = output_name
    # The exporter stores each node's stack trace, which contains local file paths.
    for node in model.graph.node:
        del node.metadata_props[:]
    onnx.helper.set_model_props(model, _build_metadata(network, grid))
    onnx.save(model, path, format="protobuf")


def _write_and_verify_model(
    network: LFNetwork, grid: Grid, path: Path, dynamic_batch: bool
) -> ExportResult:
    import onnxruntime

    rng = torch.Generator().manual_seed(0)
    example, *inputs = (
        torch.rand(batch if dynamic_batch else 1, network.channels, *grid, *size, generator=rng)
        for batch, *size in (_TRACE_SIZES, *_VERIFICATION_SIZES)
    )
    session_options = onnxruntime.SessionOptions()
    session_options.log_severity_level = 4  # Fatal errors only.
    try:
        _write_model(network, example, grid, path)
        session = onnxruntime.InferenceSession(path, session_options)
        model = _MirrorPadded(network)
        errors = [session.run(None, {"lq": lf.numpy()})[0] - model(lf).numpy() for lf in inputs]
    except Exception as error:  # The exporter and the runtime share no exception type.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        name = type(network).__name__
        raise LFError(f"cannot export {name} with dynamic axes: {cause}") from error
    max_difference = float(np.max([np.abs(values).max() for values in errors]))
    if not max_difference <= TOLERANCE:  # Also true for NaN.
        raise LFError(
            f"ONNX Runtime differs from PyTorch by {max_difference:.2g}, above the tolerance of "
            f"{TOLERANCE:g}; nothing was written"
        )
    return ExportResult(max_difference, dynamic_batch)


def export_onnx(network: LFNetwork, path: Path, grid: Grid | None = None) -> ExportResult:
    """Export `network`, after verifying it in ONNX Runtime on sizes other than the traced one.

    Args:
        network: The network to export. It is put in eval mode.
        path: The output file, which is written atomically and only if verification passes.
        grid: The model's fixed (U, V). Default: the network's training grid, or 5x5.
    """
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxscript", "onnxruntime")):
        raise LFError("export requires the onnx extra: pip install onnx onnxscript onnxruntime")
    grid = grid or (network.grid if network.grid and not network.per_view else (5, 5))
    network.eval().check_grid(grid)
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with (
        write_atomically(path) as temporary_path,
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            return _write_and_verify_model(network, grid, temporary_path, dynamic_batch=True)
        except LFError:  # A loop over the batch, or `len(lf)`, makes the batch size constant.
            return _write_and_verify_model(network, grid, temporary_path, dynamic_batch=False)
