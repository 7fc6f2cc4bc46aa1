"""The `.h5` files of BasicLFSR's data generators: transposed luma mosaics at two resolutions."""

import re
from pathlib import Path

import h5py
import numpy as np

from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.mosaic import split_image
from lfsr_plugin.lightfield.grid import Grid
from lfsr_plugin.lightfield.validation import validate_sample_count

LQ_KEY, _GT_KEY, _CHROMA_KEY = "Lr_SAI_y", "Hr_SAI_y", "Sr_SAI_cbcr"


def is_basiclfsr_file(path: Path) -> bool:
    """Return whether `path` is an `.h5` file with BasicLFSR's low-resolution mosaic."""
    if path.suffix.lower() != ".h5" or not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return LQ_KEY in file


def _infer_grid_from_path(path: Path) -> Grid:
    for directory in path.absolute().parents:
        if match := re.fullmatch(r"SR_([1-9]\d?)x([1-9]\d?)_\d+x", directory.name, re.IGNORECASE):
            return int(match[1]), int(match[2])
    raise LFError(
        "BasicLFSR's files do not record their grid; keep them in a directory named like "
        "SR_5x5_4x, or set --grid"
    )


def _read_views(dataset: h5py.Dataset, grid: Grid) -> np.ndarray:
    validate_sample_count(dataset.shape)
    mosaic = np.atleast_3d(dataset[()].T).astype(np.float32)
    if not np.isfinite(mosaic).all():
        raise LFError(f"{dataset.name[1:]} has NaN or infinite samples; generate the file again")
    return split_image(mosaic, grid, "mosaic")


def _is_upsampled_copy(gt: np.ndarray, lq: np.ndarray) -> bool:
    """Files generated for inference store the bicubic upsampling of `lq` as the ground truth."""
    from lfsr_plugin.lightfield.layout import to_tensor  # Imports PyTorch.
    from lfsr_plugin.lightfield.resize import upsample

    upsampled = upsample(to_tensor(lq[:1, :1]), gt.shape[2] // lq.shape[2])
    max_error = (upsampled - to_tensor(gt[:1, :1])).abs().max()
    return bool(max_error < 1e-5 < np.ptp(lq[0, 0]))


def read_basiclfsr_file(
    file: h5py.File, path: Path, read_options: ReadOptions
) -> DecodedLightField:
    """Read the ground truth and the input from `file`, which is open at `path`.

    If the file has no ground truth, or `read_options.key` names one of the two mosaics, the result
    holds only that light field.
    """
    key = read_options.key
    if key not in (None, LQ_KEY, _GT_KEY):
        raise LFError(f"there is no light field '{key}'; {suggest_name(key, [LQ_KEY, _GT_KEY])}")
    grid = read_options.grid or _infer_grid_from_path(path)
    lq = _read_views(file[LQ_KEY], grid)
    if key == LQ_KEY or _GT_KEY not in file:
        return DecodedLightField(lq, "BasicLFSR low-resolution luma")
    gt = _read_views(file[_GT_KEY], grid)
    scale = gt.shape[2] // lq.shape[2]
    if gt.shape[2:4] != (lq.shape[2] * scale, lq.shape[3] * scale):
        raise LFError(
            f"the view size of {_GT_KEY} must be an integer multiple of that of {LQ_KEY}, "
            f"got {gt.shape[2:4]} and {lq.shape[2:4]}"
        )
    if key == _GT_KEY:
        return DecodedLightField(gt, "BasicLFSR high-resolution luma")
    if _CHROMA_KEY in file and _is_upsampled_copy(gt, lq):
        return DecodedLightField(lq, "BasicLFSR low-resolution luma, without ground truth")
    return DecodedLightField(gt, f"BasicLFSR luma, paired at x{scale}", lq=lq)


def read_chroma(path: Path, grid: Grid) -> np.ndarray | None:
    """Return the upsampled (U, V, H, W, 2) chroma of a test or inference file, else None."""
    with h5py.File(path, "r") as file:
        return _read_views(file[_CHROMA_KEY], grid) if _CHROMA_KEY in file else None
