import numpy as np
import pytest
import torch

from lfsr_plugin.lightfield import augment
from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.lightfield.resize import downsample
from lfsr_plugin.lightfield.shear import shear_views
from tests.helpers.disparity import has_identical_views
from tests.helpers.light_fields import make_planar_scene


@pytest.mark.parametrize("orientation", range(augment.ORIENTATION_COUNT))
def test_orientation_preserves_disparity_and_is_invertible(orientation):
    lf = to_tensor(make_planar_scene(disparity=2))
    oriented = augment.apply_orientation(lf, orientation)
    assert has_identical_views(shear_views(oriented, 2), border=5)
    assert torch.equal(augment.invert_orientation(oriented, orientation), lf)
    assert orientation == 0 or not torch.equal(oriented, lf)


def test_cutmib_replaces_one_box_with_mean_of_views():
    gt = to_tensor(make_planar_scene(disparity=2))
    lq = downsample(gt, 2)
    augmented = augment.apply_cutmib(lq, gt, np.random.default_rng(0))
    box = (augmented != lq).flatten(0, 2).any(0)
    assert 0 < box.sum() == box.any(0).sum() * box.any(1).sum() < box.numel()
    expected = lq.mean((1, 2), keepdim=True).expand_as(lq)
    torch.testing.assert_close(augmented[..., box], expected[..., box])
