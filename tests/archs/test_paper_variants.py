"""The variants and baselines in the tables of the LF-InterNet and SAMSSR papers."""

import pytest
import torch
import torch.nn.functional as F

from lfsr_plugin import load_network
from lfsr_plugin.archs import LFInterNet, LumaEDSR
from lfsr_plugin.checkpoints.checkpoint import Checkpoint, make_checkpoint_content
from lfsr_plugin.evaluation.flops import measure_cost


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("features", "num_feat", "parameters", "multiply_adds"),
    [
        ("both", 64, 5.23, 50.1),
        ("spatial", 132, 5.40, 134.7),
        ("angular", 79, 5.43, 13.4),
        ("coupled", 132, 5.42, 5.46),
        ("coupled", 405, 50.8, 50.5),
    ],
)
def test_widths_match_table_2_of_internet(features, num_feat, parameters, multiply_adds):
    with torch.device("meta"):
        network = LFInterNet(num_feat=num_feat, features=features)
    # The paper's M and G are powers of two.
    assert count_parameters(network) / 2**20 == pytest.approx(parameters, rel=0.003)
    assert network.count_multiply_adds((5, 5), 32**2) / 2**30 == pytest.approx(multiply_adds, 0.03)


def test_coupled_variant_matches_plain_equations():
    network = LFInterNet(3, 2, num_feat=6, num_group=2, num_block=1, features="coupled")
    lf = torch.rand(2, 1, 3, 3, 5, 7)
    x = skip = F.conv2d(lf.flatten(1, 3), network.spatial_stem.weight, padding=1)
    outputs = []
    for (block,) in network.groups:
        outputs.append(x := x + F.conv2d(x, block.spatial.weight, padding=1).relu())
    x = skip + F.conv2d(torch.cat(outputs, 1), network.spatial_bottleneck.weight, padding=1).relu()
    expected = network.project(F.pixel_shuffle(F.conv2d(x, network.expand.weight, padding=1), 2))
    torch.testing.assert_close(network(lf), expected.view(2, 1, 3, 3, 10, 14))
    assert measure_cost(network).uncounted == ()


def test_xavier_initialization_does_not_affect_checkpoint_loading(tmp_path):
    network = LFInterNet(num_group=1, num_block=1, initialization="xavier")
    weight = network.groups[0][0].spatial.weight
    assert weight.std().item() == pytest.approx((2 / (9 * (128 + 64))) ** 0.5, rel=0.02)
    content = make_checkpoint_content(LFInterNet(num_group=1, num_block=1))
    assert not Checkpoint(tmp_path, content).load_into(network).option_mismatches


@pytest.mark.parametrize(("upscale", "expected"), [(2, 38.62), (4, 38.89)])
def test_edsr_size_matches_table_2_of_samssr(upscale, expected):
    with torch.device("meta"):
        assert count_parameters(LumaEDSR(upscale)) / 1e6 == pytest.approx(expected, abs=0.01)


def test_basiclfsr_edsr_checkpoint_matches_plain_equations(tmp_path):
    shapes = {"init_feature": (4, 1, 3), "upscale.0": (16, 4, 1), "upscale.2": (1, 4, 3)}
    shapes |= {f"body.body.{name}": (4, 4, 3) for name in ("0.body.0", "0.body.2", "1")}
    weights = {}
    for name, (out_channels, in_channels, size) in shapes.items():
        weights[f"{name}.weight"] = torch.randn(out_channels, in_channels, size, size) / 4
        weights[f"{name}.bias"] = torch.randn(out_channels)
    torch.save({"state_dict": weights}, tmp_path / "any.pth")

    def convolve(name, x):
        return F.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], padding="same")

    lf = torch.rand(1, 1, 2, 3, 5, 7)
    skip = convolve("init_feature", lf.view(6, 1, 5, 7))
    x = skip + 0.1 * convolve("body.body.0.body.2", convolve("body.body.0.body.0", skip).relu())
    x = F.pixel_shuffle(convolve("upscale.0", skip + convolve("body.body.1", x)), 2)
    expected = convolve("upscale.2", x).view(1, 1, 2, 3, 10, 14)
    torch.testing.assert_close(load_network(tmp_path / "any.pth")(lf), expected)
