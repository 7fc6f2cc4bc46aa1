"""The cache of a frozen backbone's outputs."""

import torch

from lfsr_plugin.lightfield.augment import ORIENTATION_COUNT, apply_orientation
from lfsr_plugin.training.feature_cache import FeatureCache
from tests.helpers.networks import build_random_network
from tests.helpers.trainers import make_batch


def test_cached_features_match_recomputed_in_every_orientation():
    backbone = {"type": "LFBicubic", "upscale": 2}
    refiner = build_random_network({"type": "ShearAttention", "backbone": backbone})
    cache, (lq_batch, gt_batch), orientations = FeatureCache(refiner, 2), make_batch(3), set()
    for step in range(90):
        index = step % 3
        lq, gt = lq_batch[index : index + 1], gt_batch[index : index + 1]
        candidates, valid_mask, oriented_lq, target = cache.make_batch(
            lq, gt, [index], augment=True
        )
        (orientation,) = [
            k for k in range(ORIENTATION_COUNT) if torch.equal(apply_orientation(gt, k), target)
        ]
        assert torch.equal(oriented_lq, apply_orientation(lq, orientation))
        expected = refiner.compute_candidates(oriented_lq)
        torch.testing.assert_close(candidates, expected)
        assert torch.equal(valid_mask[0], refiner.compute_valid_mask(candidates))
        orientations.add(orientation)
    assert len(orientations) == ORIENTATION_COUNT
    assert len(cache.entries) == 2
