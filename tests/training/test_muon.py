"""Muon, against PyTorch's implementation."""

import pytest
import torch

from lfsr_plugin.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 8)])
def test_muon_matches_torch_on_flattened_kernels(shape):
    actual = torch.zeros(shape, requires_grad=True)
    expected = torch.zeros(shape).flatten(1).requires_grad_()
    optimizer = Muon([actual], 0.1, weight_decay=0.1)
    reference_optimizer = torch.optim.Muon([expected], 0.1, weight_decay=0.1)
    for _ in range(3):
        actual.grad = torch.randn(shape)
        expected.grad = actual.grad.flatten(1).clone()
        optimizer.step()
        reference_optimizer.step()
    assert (actual.flatten(1) - expected).norm() < 0.05 * expected.norm()
