"""`DistgASR.init_weights`, which `train:quick_start` calls."""

import torch

from lfsr_plugin.archs import build_network
from lfsr_plugin.geometry.synthesis import blend_views
from lfsr_plugin.lightfield.layout import to_array
from tests.helpers.trainers import make_trainer


def test_network_starts_as_linear_blending_and_learns_residual():
    options = {"input_ang_res": 3, "ang_res": 5, "num_feat": 12, "num_group": 2, "num_block": 1}
    network = build_network({"type": "DistgASR"} | options)
    network.init_weights()
    lq, gt = torch.rand(1, 1, 3, 3, 6, 7), torch.rand(1, 1, 5, 5, 6, 7)
    expected = blend_views(to_array(lq[0]), (5, 5))
    torch.testing.assert_close(to_array(network(lq)[0]), expected)

    trainer = make_trainer(network, optim_g={"type": "Muon", "lr": 0.01})
    for _ in range(3):
        trainer.step(lq, gt)
    assert abs(to_array(network(lq)[0]) - expected).max() > 1e-3
    network.project.weight[0, 1:] = 0  # Only the frozen path remains.
    torch.testing.assert_close(to_array(network(lq)[0]), expected)
