import pickle

import h5py
import numpy as np
import pytest
import torch
from einops import rearrange
from torch.utils.data import DataLoader

from lfsr_plugin import LFError, write
from lfsr_plugin.geometry.tracking import flip_view_columns
from lfsr_plugin.lightfield.color import to_luma
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample, upsample
from lfsr_plugin.lightfield.shear import shear_views
from tests.helpers.datasets import make_paired_dataset, sample_training_pairs, write_train_store
from tests.helpers.light_fields import make_planar_scene, make_random_array


def find_plane_disparity(lf):
    """Return the integer disparity whose shear makes all views equal, or None."""
    for disparity in range(-3, 4):
        interior = shear_views(lf, disparity)[..., 7:-7, 7:-7]
        if torch.allclose(interior, interior[:, :1, :1], atol=1e-6):
            return disparity
    return None


@pytest.mark.parametrize(
    ("options", "expected_disparities"),
    [
        ({}, {1}),
        ({"ang_res": "3x5"}, {1}),
        ({"view_window": "random", "max_view_stride": 3}, {1, 2}),
        ({"shuffle_channels": True, "colour": "rgb"}, {1}),
        ({"cutmib": 1, "blur": [0.2, 2], "noise": 5}, {1}),
    ],
)
@pytest.mark.parametrize("opposite_parallax", [False, True])
def test_augmentation_preserves_epipolar_geometry(
    tmp_path, options, expected_disparities, opposite_parallax
):
    lf = flip_view_columns(make_planar_scene((5, 7), (64, 80)), opposite_parallax)
    items = sample_training_pairs(make_paired_dataset(write_train_store(tmp_path, lf), **options))
    assert {find_plane_disparity(item["gt"]) for item in items} == expected_disparities
    for item in items:
        assert torch.allclose(item["lq"], downsample(item["gt"], 2)) != ("blur" in options)


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ({}, 1),
        ({"use_hflip": True}, 2),
        ({"use_hflip": True, "use_rot": True}, 8),
        ({"shuffle_channels": True}, 6),
        ({"small_grids": 1}, 9),
    ],
)
def test_augmentation_produces_all_variants(tmp_path, options, expected_count):
    store = write_train_store(tmp_path, make_random_array(3, 3, 24, 24, 3))
    dataset = make_paired_dataset(store, **{"use_hflip": False, "use_rot": False} | options)
    variants = {item["gt"].numpy().tobytes() for item in sample_training_pairs(dataset, 99)}
    assert len(variants) == expected_count


def test_crops_differ_between_epochs_with_standard_data_loader(stores):
    dataset = pickle.loads(pickle.dumps(make_paired_dataset(stores[0])))
    dataset[0]  # Opens an LMDB environment, which the workers inherit and must replace.
    first, second = (next(iter(DataLoader(dataset, num_workers=1)))["gt"] for _ in range(2))
    assert not torch.equal(first, second)


@pytest.fixture
def dataroots(tmp_path):
    """A `dataroot_gt` whose size is no multiple of the scale, and the matching x2 `dataroot_lq`."""
    for seed, name in enumerate("ab"):
        gt = make_planar_scene((5, 5), (41, 57), seed=seed)
        lq = to_array(downsample(to_tensor(gt[:, :, :40, :56]), 2))
        write(tmp_path / "gt" / name, gt)
        write(tmp_path / "lq" / f"{name}.npy", lq)
    return str(tmp_path / "gt"), str(tmp_path / "lq")


def test_provided_lq_is_cropped_and_augmented_with_gt(dataroots):
    gt_root, lq_root = dataroots
    for item in sample_training_pairs(make_paired_dataset(gt_root, dataroot_lq=lq_root)):
        assert (item["lq"] - downsample(item["gt"], 2))[..., 2:-2, 2:-2].abs().max() < 1e-4
    test_dataset = make_paired_dataset(gt_root, "test", dataroot_lq=lq_root)
    assert test_dataset[1]["gt"].shape == (1, 3, 3, 40, 56)


def test_dataroot_lq_alone_gives_items_without_gt(dataroots):
    item = make_paired_dataset(None, "test", dataroot_lq=dataroots[1], ang_res="all")[1]
    assert "gt" not in item
    assert (item["lq"].shape, item["lq_path"]) == ((1, 5, 5, 20, 28), "lq/b")


def test_lq_of_another_scale_raises(dataroots):
    gt_root, lq_root = dataroots
    with pytest.raises(LFError, match=r"does not match gt .* at scale 4"):
        make_paired_dataset(gt_root, "test", dataroot_lq=lq_root, scale=4).validate()


def test_basiclfsr_files_provide_lq_gt_and_chroma(tmp_path):
    gt = to_luma(make_planar_scene((3, 3)))
    lq = to_array(downsample(to_tensor(gt), 2)) * 0.99
    # In BasicLFSR's inference files, Hr_SAI_y is only the upsampled input.
    for name, hr in (("data", gt), ("inference", to_array(upsample(to_tensor(lq), 2)))):
        directory = tmp_path / name / "SR_3x3_2x/EPFL"
        directory.mkdir(parents=True)
        with h5py.File(directory / "000001.h5", "w") as file:
            file["Lr_SAI_y"] = rearrange(lq, "u v h w 1 -> (v w) (u h)")
            file["Hr_SAI_y"] = rearrange(hr, "u v h w 1 -> (v w) (u h)")
            file["Sr_SAI_cbcr"] = np.full((2, 3 * 56, 3 * 40), 0.4, "f4")

    example = make_paired_dataset(tmp_path / "data/SR_3x3_2x", "test").get_example(0)
    np.testing.assert_array_equal(example.gt, gt)
    np.testing.assert_array_equal(example.lq, lq)
    assert (example.set_name, example.chroma.shape) == ("EPFL", (3, 3, 40, 56, 2))
    for item in sample_training_pairs(make_paired_dataset(tmp_path / "data"), 8):
        assert (item["lq"] - 0.99 * downsample(item["gt"], 2))[..., 2:-2, 2:-2].abs().max() < 1e-5
    assert make_paired_dataset(tmp_path / "inference", "test").get_example(0).gt is None
