import pytest
import torch

from lfsr_plugin.degradations import BatchRNG
from lfsr_plugin.degradations.optics import sample_sensor
from lfsr_plugin.lightfield.resize import downsample


@pytest.mark.parametrize("lenslet_probability", [0, 1])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_sensor_does_not_shift_image(lenslet_probability, scale):
    ramp = torch.arange(20.0 * scale)[:, None] + 2 * torch.arange(24.0 * scale)
    gt = ramp.expand(30, 1, 1, 1, -1, -1)
    lq = sample_sensor(gt, scale, BatchRNG(range(30), gt.device), lenslet_probability)
    assert (lq - downsample(gt, scale))[..., 5:-5, 5:-5].abs().max() < 0.3


def test_only_lenslets_cause_zipper_artifacts_at_vertical_edge():
    gt = (torch.arange(64) > 30).float().expand(12, 1, 1, 1, 32, -1)
    square_lq, lenslet_lq = (
        sample_sensor(gt, 4, BatchRNG(range(12), gt.device), probability) for probability in (0, 1)
    )
    assert square_lq.diff(dim=-2).abs().max() < 1e-5
    assert lenslet_lq.diff(dim=-2).abs().max() > 0.05
