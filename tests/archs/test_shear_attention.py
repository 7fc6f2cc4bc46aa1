import pytest
import torch

from lfsr_plugin import LFError
from lfsr_plugin.archs import build_network
from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.lightfield.resize import upsample
from lfsr_plugin.lightfield.shear import shear_views
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.networks import SHEAR_ATTENTION_OPTIONS, build_random_network


@pytest.mark.parametrize("grid", [(5, 5), (4, 4), (3, 6)])
def test_candidates_align_with_unsheared_output(grid):
    refiner = build_network({"type": "ShearAttention", "backbone": {"type": "LFBicubic"}})
    lf = to_tensor(make_planar_scene(grid, (30, 34), channels=1))[None]
    candidates = refiner.compute_candidates(lf)
    errors = (candidates - upsample(lf, 4))[..., 40:-40, 40:-40].abs().amax((0, 2, 3, 4, 5))
    assert errors[[0, 2, 4]].max() < 1e-6 < errors[[1, 3]].max() < 0.02


@pytest.mark.parametrize("grid", [(3, 3), (2, 4)])
def test_flipped_candidate_equals_backbone_on_flipped_input(grid):
    options = SHEAR_ATTENTION_OPTIONS | {"disparities": [0, 0, 1], "flips": [0, 2, 3]}
    refiner = build_random_network(options)
    lf, backbone = torch.rand(1, 1, *grid, 8, 9), refiner.backbone
    unflipped, flipped, sheared = refiner.compute_candidates(lf).split(1, dim=1)
    torch.testing.assert_close(flipped, backbone(lf.flip(3, 5)).flip(3, 5))
    assert not torch.allclose(flipped, unflipped, atol=1e-4)
    sr = backbone(shear_views(lf, 1).flip(2, 3, 4, 5)).flip(2, 3, 4, 5)
    torch.testing.assert_close(sheared, shear_views(sr, -backbone.upscale))


@pytest.mark.parametrize("flips", [[0, 1], [0, 1, 2, 3, 4]])
def test_invalid_flips_raise(flips):
    with pytest.raises(LFError, match="flips must contain"):
        build_network(SHEAR_ATTENTION_OPTIONS | {"flips": flips})


def test_fusion_ignores_pixels_sampled_outside_view():
    refiner = build_random_network(SHEAR_ATTENTION_OPTIONS)
    candidates = refiner.compute_candidates(torch.rand(1, 1, 3, 4, 8, 9))
    mask = refiner.compute_valid_mask(candidates)
    assert mask[2].all() and not mask.all()
    corrupted = candidates.masked_fill(~mask, 1e3)
    assert torch.equal(refiner.fusion(candidates, mask), refiner.fusion(corrupted, mask))
