import numpy as np
import pytest

from lfsr_plugin import LFError, write
from lfsr_plugin.data.prepare import StoreEntry, write_stores
from lfsr_plugin.data.store import open_store
from lfsr_plugin.lightfield.color import convert_dtype
from tests.helpers.datasets import write_train_store
from tests.helpers.light_fields import make_random_array
from tests.helpers.pipelines import run_cli


def test_prepare_is_lossless_with_under_10_percent_overhead(tmp_path):
    scenes = {
        "A/training/floats.mat": make_random_array(5, 5, 50, 67, 3),
        "B/training/uint16": make_random_array(3, 4, 50, 67, 3, dtype="u2"),
    }
    for name, lf in (scenes | {"A/test/other.h5": make_random_array(3, 3, 9, 9, 3)}).items():
        write(tmp_path / "source" / name, lf)
    run_cli("prepare", tmp_path / "source", "--out", tmp_path)
    for scene, lf in zip(open_store(tmp_path / "train.lmdb"), scenes.values(), strict=True):
        np.testing.assert_array_equal(scene.read(), lf, strict=True)
    sample_bytes = sum(lf.nbytes for lf in scenes.values())
    assert (tmp_path / "train.lmdb/data.mdb").stat().st_size < 1.1 * sample_bytes


def test_interrupted_write_keeps_existing_store(tmp_path):
    old_lf = make_random_array(2, 2, 9, 9, 3)
    new_lf = old_lf // 2
    store = write_train_store(tmp_path, old_lf)

    def raise_interrupt():
        raise KeyboardInterrupt

    entries = [
        StoreEntry("train", "a", "b", lambda: new_lf),
        StoreEntry("test", "a", "c", raise_interrupt),
    ]
    with pytest.raises(KeyboardInterrupt):
        write_stores(entries, tmp_path)
    np.testing.assert_array_equal(open_store(store)[0].read(), old_lf)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data.mdb", "train.lmdb"]
    np.testing.assert_array_equal(open_store(write_train_store(tmp_path, new_lf))[0].read(), new_lf)


@pytest.mark.parametrize("duplicate", ["same name", "same pixels", "in existing store"])
def test_scene_in_both_splits_raises(tmp_path, duplicate):
    lf = make_random_array(5, 5, 9, 9, 3)
    entries = [
        StoreEntry("train", "set", "a", lambda: lf),
        StoreEntry("test", "set", "b", lambda: convert_dtype(lf[1:4, 1:4], "u2")),
    ]
    if duplicate == "same name":
        entries[1] = StoreEntry("test", "set", "a", lambda: lf // 2)
    if duplicate == "in existing store":
        write_stores([entries.pop(0)], tmp_path)
    with pytest.raises(LFError, match="both splits"):
        write_stores(entries, tmp_path)
