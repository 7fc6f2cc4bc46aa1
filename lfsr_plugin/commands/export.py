"""`lfsr export`: write a network as an ONNX model."""

from collections.abc import Sequence
from pathlib import Path

from lfsr_plugin.inference.api import resolve_network
from lfsr_plugin.inference.export import export_onnx
from lfsr_plugin.lightfield.grid import parse_grid
from lfsr_plugin.utils.filesystem import InputPaths, write_output_file


def run_export(
    weights: str, output_path: Path, views: str | None, overwrite: bool, model_files: Sequence[str]
) -> None:
    """Export a network, and print how closely ONNX Runtime reproduces it.

    Args:
        weights: A checkpoint path or the name of bundled weights.
        output_path: The ONNX file to write.
        views: The grid, such as "5x5"; None for the grid that the network was trained on.
        overwrite: Whether to replace an existing `output_path`.
        model_files: The imported model files, which must not be replaced.
    """
    inputs = InputPaths([Path(path).expanduser() for path in (weights, *model_files)])
    with write_output_file(output_path, overwrite, inputs) as temporary_path:
        network = resolve_network(weights, None)
        result = export_onnx(network, temporary_path, parse_grid(views) if views else None)
    print(f"Wrote {output_path}; ONNX Runtime is within {result.max_difference:.1e} of PyTorch.")
    if not result.has_dynamic_batch:
        print("The batch size is fixed at 1, because the network's code does not allow another.")
