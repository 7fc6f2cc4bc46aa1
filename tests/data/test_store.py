import json

import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin import LFError
from lfsr_plugin.data.store import open_store
from tests.helpers.datasets import make_paired_dataset, write_train_store
from tests.helpers.light_fields import make_planar_scene, make_random_array


def write_raw_store(path, lf, format_version):
    """Write the 16-bit `lf` in the layout of format 1, without the package's writer."""
    scene = {"set_name": "s", "name": "n", "shape": lf.shape, "bits": 16}
    index = {
        "format_version": format_version,
        "chunk_bytes": 5000,
        "sets": ["s"],
        "scenes": [scene | {"opposed": False, "digest": ""}],
    }
    data = lf[:, :, :, :32].tobytes() + lf[:, :, :, 32:].tobytes()
    with lmdb.open(str(path)) as environment, environment.begin(write=True) as transaction:
        transaction.put(b"index", json.dumps(index).encode())
        transaction.put(bytes(8), data[:5000])
        transaction.put(bytes(7) + b"\1", data[5000:])


@given(st.integers(0, 69), st.integers(1, 70), st.integers(0, 8), st.sampled_from(["u1", "u2"]))
def test_read_returns_any_crop(tmp_path_factory, left, width, top, dtype):
    lf = make_random_array(3, 4, 9, 70, 3, dtype=dtype)
    (scene,) = open_store(write_train_store(tmp_path_factory.mktemp("store"), lf))
    box = np.s_[1:, ::2, top:, left : left + width]
    np.testing.assert_array_equal(scene.read(*box), lf[box])


def test_format_version_1_opens(tmp_path):
    lf = make_random_array(2, 3, 4, 40, 3, dtype="<u2")
    write_raw_store(tmp_path, lf, format_version=1)
    np.testing.assert_array_equal(open_store(tmp_path)[0].read(), lf)


def test_newer_format_version_raises(tmp_path):
    write_raw_store(tmp_path, make_random_array(2, 3, 4, 40, 3, dtype="<u2"), format_version=2)
    with pytest.raises(LFError, match="upgrade"):
        open_store(tmp_path)


def test_missing_store_error_explains_how_to_create_it(tmp_path):
    with pytest.raises(LFError, match=r"lfsr prepare SOURCE.*--synthetic.*BasicLFSR"):
        make_paired_dataset(tmp_path / "train.lmdb")


def test_truncated_store_raises(tmp_path):
    data_path = write_train_store(tmp_path, make_planar_scene()) / "data.mdb"
    data_path.write_bytes(data_path.read_bytes()[:30_000])
    with pytest.raises(LFError, match="is truncated"):
        make_paired_dataset(data_path.parent)


def test_basicsr_lmdb_is_named_as_such(tmp_path):
    from basicsr.utils.lmdb_util import LmdbMaker

    maker = LmdbMaker(str(tmp_path / "DIV2K.lmdb"), map_size=1 << 20)
    maker.put(b"png", "0001", (4, 4, 3))
    maker.close()
    with pytest.raises(LFError, match="is one of BasicSR's LMDBs, which hold single images"):
        open_store(tmp_path / "DIV2K.lmdb")


def test_scene_brighter_than_white_is_not_stored(tmp_path):
    with pytest.raises(LFError, match="set/scene0 has samples of up to 4, expected white at 1"):
        write_train_store(tmp_path, np.full((2, 3, 8, 9, 1), 4, np.float32))
