"""The file format of PyTorch before 1.6, which most published weights use."""

import os

import numpy as np
import pytest
import torch

from lfsr_plugin import LFError, load_network
from lfsr_plugin.checkpoints.checkpoint import Checkpoint
from lfsr_plugin.checkpoints.legacy_format import load_legacy_file


def save_legacy_file(path, content):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_round_trip_preserves_dtypes_strides_and_offsets(tmp_path):
    base = torch.arange(24.0).view(4, 6)
    expected = {
        "transposed": base.T,
        "slice": base[1:, 2::2],
        "half": torch.nn.Parameter(base.half()),
        "count": torch.tensor(7),
        "empty": torch.zeros(0),
        "epoch": 3,
    }
    actual = load_legacy_file(save_legacy_file(tmp_path / "a.pth", expected))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_tensor_constructor_of_pytorch_0_3_is_supported(tmp_path):
    class OldTensor:
        def __reduce__(self):
            storage = torch.arange(7.0)._typed_storage()
            return torch._utils._rebuild_tensor, (storage, 1, (2, 3), (3, 1))

    actual = load_legacy_file(save_legacy_file(tmp_path / "a.pth", OldTensor()))
    assert actual.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_load_network_reads_legacy_file(tmp_path):
    network = load_network("light_x4")
    content = Checkpoint.read("light_x4").content | {"params": network.state_dict()}
    loaded = load_network(save_legacy_file(tmp_path / "a.pth", content))
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_loading_does_not_execute_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(LFError, match="objects other than weights"):
        Checkpoint.read(save_legacy_file(tmp_path / "a.pth", {"params": DirectoryCreator()}))
    assert not (tmp_path / "created").exists()


def test_truncated_file_raises(tmp_path):
    path = save_legacy_file(tmp_path / "a.pth", {"a": torch.ones(40), "b": torch.ones(30)})
    data = path.read_bytes()
    for length in [len(data) - 1, *np.random.default_rng(0).integers(len(data), size=60)]:
        path.write_bytes(data[:length])
        with pytest.raises(LFError, match="corrupted"):
            Checkpoint.read(path)
