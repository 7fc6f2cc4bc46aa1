"""Pairs for angular SR: `lq` has the evenly spaced input views of `gt`."""

import numpy as np
import pytest
import torch

from lfsr_plugin import LFError, write
from lfsr_plugin.data.base import SampleKey
from lfsr_plugin.data.synthetic import LFSyntheticDataset
from tests.helpers.datasets import make_paired_dataset, sample_training_pairs, write_train_store

SCENE = np.random.default_rng(0).integers(256, size=(7, 9, 26, 30, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("grid", "input_grid", "strides"),
    [(7, 2, (6, 6)), ("5x7", "3x2", (2, 6)), (7, "2x4", (6, 2)), ("1x5", "1x2", (1, 4))],
)
def test_input_is_subgrid_of_augmented_ground_truth(tmp_path, grid, input_grid, strides):
    store = write_train_store(tmp_path, SCENE)
    options = {"scale": 1, "ang_res": grid, "mend_parallax": False}
    angular_pairs, spatial_pairs = (
        sample_training_pairs(make_paired_dataset(store, input_ang_res=value, **options), 8)
        for value in (input_grid, None)
    )
    for pair, spatial_pair in zip(angular_pairs, spatial_pairs, strict=True):
        assert torch.equal(pair["lq"], pair["gt"][:, :: strides[0], :: strides[1]])
        assert input_grid == "2x4" or torch.equal(pair["gt"], spatial_pair["gt"])
    example = make_paired_dataset(store, "test", input_ang_res=input_grid, **options).get_example(0)
    assert example.gt.shape[2:] == SCENE.shape[2:]
    np.testing.assert_allclose(
        255 * example.lq, example.gt[:: strides[0], :: strides[1]], atol=1e-4
    )


def test_rendered_scenes_give_angular_pairs():
    options = {"scale": 1, "ang_res": 3, "input_ang_res": 2, "gt_size": 8, "grey": True}
    pair = LFSyntheticDataset(options | {"phase": "train"}).get_training_pair(
        SampleKey(0, (0,), (0,))
    )
    assert torch.equal(pair["lq"], pair["gt"][:, ::2, ::2])


def test_scene_without_ground_truth_may_have_only_input_views(tmp_path):
    write(tmp_path / "scene.npy", SCENE[:2, :2])
    options = {
        "scale": 1,
        "ang_res": 7,
        "input_ang_res": 2,
        "dataroot_lq": str(tmp_path / "scene.npy"),
    }
    assert make_paired_dataset(None, "test", **options).get_example(0).lq.shape == (2, 2, 26, 30, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_ang_res": 9}, "9x9 must be smaller than ang_res, which is 7x7"),
        ({"input_ang_res": 5}, "5x5 cannot be spaced evenly"),
        ({"input_ang_res": 1}, "1x1 cannot be spaced evenly"),
        ({"ang_res": "all"}, "requires a fixed ang_res"),
        ({"small_grids": 0.5}, "cannot be combined with small_grids"),
    ],
)
def test_invalid_input_grid_raises(options, message):
    with pytest.raises(LFError, match=message):
        LFSyntheticDataset({"scale": 1, "ang_res": 7, "input_ang_res": 2} | options)
