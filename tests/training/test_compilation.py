"""`train:compile`."""

import shutil
from functools import partial

import pytest
import torch

from tests.helpers.environment import requires_gpu
from tests.helpers.networks import EPI_RESNET_OPTIONS, SAMSSR_OPTIONS
from tests.helpers.trainers import compute_gradient, make_trainer


@pytest.mark.parametrize(
    ("network", "block_type_count"), [(SAMSSR_OPTIONS, 1), (EPI_RESNET_OPTIONS, 2)]
)
def test_each_block_type_compiles_once_and_only_in_training(monkeypatch, network, block_type_count):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    network = network | {"num_block": 3}
    trainer = make_trainer(network, compile=True)
    torch.testing.assert_close(compute_gradient(trainer), compute_gradient(make_trainer(network)))
    trainer.network.eval()(torch.rand(1, 1, 2, 3, 5, 4))
    assert len(graphs) == block_type_count


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile requires a C++ compiler")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
def test_compiled_gradient_matches_eager(device):
    expected = compute_gradient(make_trainer(EPI_RESNET_OPTIONS))
    actual = compute_gradient(make_trainer(EPI_RESNET_OPTIONS, device, compile=True))
    assert (actual - expected).norm() < 1e-2 * expected.norm()
