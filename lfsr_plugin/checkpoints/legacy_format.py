"""A reader for the file format of PyTorch before 1.6, which most published weights use.

PyTorch loads this format only with unrestricted unpickling, which can execute code. A file consists
of five pickles (three headers, the content, and the storage keys in order), followed by the length
and the bytes of each storage.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from lfsr_plugin.utils.torch_private import find_tensor_constructor

_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _RestrictedUnpickler(pickle.Unpickler):
    """Constructs built-in data and tensors, and rejects every other global."""

    def __init__(self, file: IO[bytes], file_size: int = 0) -> None:
        super().__init__(file)
        self.remaining_bytes = file_size
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if constructor := find_tensor_constructor(module, name):
            return constructor
        raise pickle.UnpicklingError(f"global {module}.{name} is not allowed")

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, key, _device, length, view_metadata = pid
        if key not in self.storages:
            self.remaining_bytes -= length * dtype.itemsize
            if self.remaining_bytes < 0 or view_metadata:
                raise pickle.UnpicklingError(f"storage {key} exceeds the file size or is a view")
            self.storages[key] = torch.empty(length, dtype=dtype)
        return self.storages[key]


def is_legacy_file(path: Path) -> bool:
    """Return whether the file at `path` starts with the magic number of the legacy format."""
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def load_legacy_file(path: Path) -> Any:
    """Return the object stored in the legacy file at `path`, with its tensors on the CPU."""
    with path.open("rb") as file:
        for _ in range(3):
            _RestrictedUnpickler(file).load()
        unpickler = _RestrictedUnpickler(file, path.stat().st_size)
        content = unpickler.load()
        # The tensors in `content` are views of these storages, so this also fills them.
        for key in _RestrictedUnpickler(file).load():
            storage = unpickler.storages.pop(key)
            length = int.from_bytes(file.read(8), "little")
            bytes_read = file.readinto(storage.view(torch.uint8).numpy().data)
            if (length, bytes_read) != (len(storage), storage.nbytes):
                raise pickle.UnpicklingError(f"storage {key} is truncated or corrupted")
    if unpickler.storages:
        raise pickle.UnpicklingError(f"storages {list(unpickler.storages)} have no data")
    return content
