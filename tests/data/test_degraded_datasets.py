import numpy as np
import pytest
import torch

from lfsr_plugin import LFError, write
from lfsr_plugin.data.loader import SampleKey
from lfsr_plugin.lightfield.color_tensor import to_luma
from tests.helpers.datasets import make_paired_dataset
from tests.helpers.light_fields import make_planar_scene


@pytest.mark.parametrize("channels", [1, 3])
def test_noise_level_is_equal_in_training_and_validation(tmp_path, channels):
    path = tmp_path / "scene.npy"
    write(path, np.full((3, 3, 48, 48, channels), 128, "u1"))
    train, val = (
        make_paired_dataset(path, phase, noise=20, gt_size=48) for phase in ("train", "val")
    )
    for sample in (train.get_training_pair(SampleKey(0, (0,), (0,))), train[0], val[0]):
        assert 255 * sample["lq"].std() == pytest.approx(11.5, abs=0.4)
    if channels == 3:
        assert 255 * val.get_example(0).lq.std((0, 1, 2, 3)) == pytest.approx([20] * 3, abs=0.6)


def test_camera_degradation_precedes_luma_conversion(tmp_path):
    write(tmp_path / "scene.npy", make_planar_scene())
    datasets = [
        make_paired_dataset(tmp_path / "scene.npy", degradation="camera", colour=color_mode)
        for color_mode in ("luma", "rgb")
    ]
    for seed in range(8):
        key = SampleKey(0, (seed,), (0,))
        luma, rgb = (dataset.get_training_pair(key)["lq"] for dataset in datasets)
        torch.testing.assert_close(luma, to_luma(rgb))


def test_camera_degradation_with_dataroot_lq_raises(tmp_path):
    write(tmp_path / "scene.npy", make_planar_scene())
    with pytest.raises(LFError, match=r"degradation .* dataroot_"):
        make_paired_dataset(tmp_path, degradation="camera", dataroot_lq=str(tmp_path))
