"""NumPy, HDF5 and MATLAB files that store a light field as one array.

The writers store float32 and no color profile. They take `dtype` and `color_profile` only to match
the signatures that `registry.Format` specifies.
"""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import DTypeLike

from lfsr_plugin.errors import LFError, suggest_name
from lfsr_plugin.formats import basiclfsr
from lfsr_plugin.formats.base import DecodedLightField, ReadOptions
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.detection.axes import arrange_axes, find_axis_orders
from lfsr_plugin.formats.view_writer import ViewWriter
from lfsr_plugin.lightfield.color import to_float

# A `.npy` header may be padded to any multiple of 64 bytes, but has no field for metadata. NumPy
# never pads to this length, so it marks the axis order uvhwc where the shape is ambiguous.
_NPY_UVHWC_HEADER_BYTES = 7 * 64
_MAX_MAT5_BYTES = 2**31  # The largest variable that MATLAB loads from a version 5 file.
_MAT_DESCRIPTION_BYTES = 116
# A MAT file starts with a free-text description. This one implies the axis order uvhwc.
_MAT_DESCRIPTION = b" MAT-file, a light field from lfsr_plugin"
_MAT73_HEADER = (b"MATLAB 7.3" + _MAT_DESCRIPTION).ljust(124) + b"\x00\x02IM"


def _select_array(shapes: Mapping[str, tuple[int, ...]], key: str | None) -> str:
    """Return the array named `key`, else the one named LF, else the only one with 4 or 5 axes."""
    if key is not None:
        name = key if key in shapes else key.replace(".", "/").strip("/")
        if name not in shapes:
            raise LFError(f"there is no array '{key}'; {suggest_name(key, shapes)}")
        return name
    names = [name for name, shape in shapes.items() if len(shape) in (4, 5)]
    names = [name for name in names if name.rsplit("/")[-1].upper() == "LF"] or names
    if len(names) != 1:
        choices = ", ".join(f"{name} {shapes[name]}" for name in (names or list(shapes))[:12])
        raise LFError(f"select the light field with --key; the arrays are: {choices or 'none'}")
    return names[0]


def _read_npy_header(path: Path) -> tuple[tuple[int, ...], int]:
    """Return the array's shape and the offset of its data."""
    with path.open("rb") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)[0], file.tell()
        return np.lib.format.read_array_header_2_0(file)[0], file.tell()


def _has_ambiguous_axes(shape: tuple[int, ...]) -> bool:
    """Return whether the reader could take a (U, V, H, W, C) array of `shape` for another."""
    try:
        return 1 in shape[:2] or find_axis_orders(shape, ReadOptions()) != ["uvhwc"]
    except LFError:
        return True


def _encode_npy_header(shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": tuple(map(int, shape))}
    np.lib.format.write_array_header_1_0(file, header)
    data = file.getvalue()
    if not _has_ambiguous_axes(shape):
        return data
    # The magic string and the version take 8 bytes, and the length of the text 2.
    text = data[10:].rstrip().ljust(_NPY_UVHWC_HEADER_BYTES - 11) + b"\n"
    return data[:8] + len(text).to_bytes(2, "little") + text


def read_npy(path: Path, read_options: ReadOptions) -> DecodedLightField:
    """Read a `.npy` file, without unpickling."""
    shape, data_offset = _read_npy_header(path)
    if not read_options.layout and data_offset == _NPY_UVHWC_HEADER_BYTES and len(shape) == 5:
        read_options = replace(read_options, layout="uvhwc")
    find_axis_orders(shape, read_options)  # Reject invalid shapes before loading.
    return arrange_axes(np.load(path, allow_pickle=False), read_options, "NumPy array")


def _arrange_matlab_axes(
    values: np.ndarray, read_options: ReadOptions, version: str
) -> DecodedLightField:
    is_lftoolbox = values.dtype == np.uint16  # It stores a weight after the colors.
    return arrange_axes(values, read_options, f"MATLAB {version}", has_weight_channel=is_lftoolbox)


def read_hdf5(path: Path, read_options: ReadOptions) -> DecodedLightField:
    """Read an HDF5 file, including MATLAB v7.3 files and BasicLFSR's generated files."""
    with h5py.File(path, "r") as file:
        if basiclfsr.LQ_KEY in file:
            return basiclfsr.read_basiclfsr_file(file, path, read_options)
        names: list[str] = []
        file.visit(names.append)
        shapes = {n: file[n].shape or () for n in names if isinstance(file[n], h5py.Dataset)}
        dataset = file[_select_array(shapes, read_options.key)]
        # MATLAB stores axes in reverse order; a layout names them in the order that MATLAB shows.
        is_matlab = path.suffix.lower() == ".mat" or "MATLAB_class" in dataset.attrs
        if not read_options.layout and "axes" in dataset.attrs:
            read_options = replace(read_options, layout=str(dataset.attrs["axes"]))
        # BasicLFSR-plus writes /LF with the channel axis first.
        preferred_order = "cuvhw" if dataset.name == "/LF" and not is_matlab else ""
        find_axis_orders(dataset.shape[::-1] if is_matlab else dataset.shape, read_options)
        values = dataset[()].T if is_matlab else dataset[()]
    if is_matlab:
        return _arrange_matlab_axes(values, read_options, "v7.3")
    return arrange_axes(values, read_options, "HDF5", preferred_order)


def _has_uvhwc_description(path: Path) -> bool:
    """Return whether a MAT file is from `write_mat`, and MATLAB has appended no variable to it."""
    from scipy.io import whosmat

    with path.open("rb") as file:
        if _MAT_DESCRIPTION not in file.read(_MAT_DESCRIPTION_BYTES):
            return False
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            return list(file) == ["LF"]
    return len(whosmat(str(path))) == 1


def read_mat(path: Path, read_options: ReadOptions) -> DecodedLightField:
    """Read a MATLAB v5 or v7.3 file. The array may be a field of a struct."""
    if not read_options.layout and _has_uvhwc_description(path):
        read_options = replace(read_options, layout="uvhwc")
    if h5py.is_hdf5(path):
        return read_hdf5(path, read_options)
    from scipy.io import loadmat, whosmat  # Slow to import, and only this format needs it.

    variables = whosmat(str(path))
    shapes = {name: shape for name, shape, _ in variables}
    classes = {name: matlab_class for name, _, matlab_class in variables}
    fields: dict[str, np.ndarray] = {}
    for name, shape, matlab_class in variables:
        if matlab_class == "struct" and shape == (1, 1):
            struct = loadmat(str(path), variable_names=[name])[name]
            for field in struct.dtype.names or ():
                fields[f"{name}/{field}"] = struct[field].item()
    shapes |= {name: value.shape for name, value in fields.items()}
    key = _select_array(shapes, read_options.key)
    find_axis_orders(shapes[key], read_options)
    values = fields[key] if key in fields else loadmat(str(path), variable_names=[key])[key]
    # MATLAB stores a float array as integers if all its values are integers.
    if values.dtype.kind == "u" and classes.get(key) in ("double", "single"):
        values = values.astype(np.float32)
    return _arrange_matlab_axes(values, read_options, "v5")


@contextmanager
def open_npy_writer(
    path: Path, shape: tuple[int, ...], dtype: DTypeLike, color_profile: ColorProfile | None
) -> Iterator[ViewWriter]:
    """Yield a writer for a `.npy` file of `shape`, (U, V, H, W, C)."""

    def save_view(u: int, v: int, view: np.ndarray) -> None:
        file.seek(data_offset + 4 * (u * shape[1] + v) * math.prod(shape[2:]))
        file.write(np.ascontiguousarray(to_float(view), "<f4").data)

    with path.open("wb") as file, ViewWriter(shape, save_view, thread_count=1) as writer:
        data_offset = file.write(_encode_npy_header(shape))
        yield writer


@contextmanager
def open_hdf5_writer(
    path: Path, shape: tuple[int, ...], dtype: DTypeLike, color_profile: ColorProfile | None
) -> Iterator[ViewWriter]:
    """Yield a writer for an HDF5 file with the dataset LF of `shape`, (U, V, H, W, C)."""

    def save_view(u: int, v: int, view: np.ndarray) -> None:
        dataset[u, v] = to_float(view)

    with h5py.File(path, "w") as file, ViewWriter(shape, save_view, thread_count=1) as writer:
        dataset = file.create_dataset("LF", shape, "f4")
        dataset.attrs["axes"] = "uvhwc"
        yield writer


def write_mat(path: Path, lf: np.ndarray, color_profile: ColorProfile | None) -> None:
    """Write `lf`, (U, V, H, W, C), as the variable LF: in version 5 if it fits, else in 7.3."""
    if lf.nbytes < _MAX_MAT5_BYTES:
        from scipy.io import savemat

        with path.open("wb") as file:
            savemat(file, {"LF": lf})
            file.seek(0)
            file.write((b"MATLAB 5.0" + _MAT_DESCRIPTION).ljust(_MAT_DESCRIPTION_BYTES))
        return
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("LF", data=lf.T).attrs["MATLAB_class"] = np.bytes_("single")
    with path.open("rb+") as file:
        file.write(_MAT73_HEADER)
