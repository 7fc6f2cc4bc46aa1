"""DistgSSR, DistgASR, EPIT and LFT, compared with their unoptimized equations."""

import numpy as np
import pytest
import torch

from benchmarks import reference_published as reference
from lfsr_plugin import LFError
from lfsr_plugin.archs import build_network, transformer
from lfsr_plugin.archs.lft import get_pixel_positions
from lfsr_plugin.evaluation.flops import count_multiply_adds
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.inference.tiling import make_basiclfsr_tiles
from tests.helpers.networks import (
    DISTGASR_OPTIONS,
    DISTGSSR_OPTIONS,
    EPIT_OPTIONS,
    LFT_OPTIONS,
    build_random_network,
)

NETWORKS = [DISTGSSR_OPTIONS, DISTGASR_OPTIONS, EPIT_OPTIONS, LFT_OPTIONS]
DISTG_REFERENCES = [
    (DISTGSSR_OPTIONS | {"num_group": 2, "upscale": 3}, reference.forward_distgssr),
    (DISTGSSR_OPTIONS | {"ang_res": 4}, reference.forward_distgssr),
    (DISTGASR_OPTIONS | {"num_group": 2}, reference.forward_distgasr),
    (DISTGASR_OPTIONS | {"input_ang_res": 3, "ang_res": 5}, reference.forward_distgasr),
]
TRANSFORMER_REFERENCES = [
    (EPIT_OPTIONS | {"num_feat": 16, "upscale": 3}, reference.forward_epit),
    (LFT_OPTIONS | {"num_feat": 16, "upscale": 3}, reference.forward_lft),
]


def make_input(network, size=(9, 14), batch_size=2):
    return torch.rand(batch_size, 1, *(network.grid if network.fixed_grid else (3, 4)), *size)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"type": "DistgSSR"}, 3_581_568),
        ({"type": "DistgSSR", "upscale": 2}, 3_531_648),
        ({"type": "DistgASR"}, 2_675_840),
        ({"type": "EPIT"}, 1_470_080),
        ({"type": "LFT"}, 1_163_392),
    ],
)
def test_parameter_count_matches_published_checkpoint(options, expected):
    assert sum(parameter.numel() for parameter in build_network(options).parameters()) == expected


@pytest.mark.parametrize(("options", "forward"), DISTG_REFERENCES + TRANSFORMER_REFERENCES)
@pytest.mark.parametrize(("size", "checkpointing"), [((9, 14), False), ((13, 1), True)])
def test_output_and_gradients_match_reference(monkeypatch, options, forward, size, checkpointing):
    monkeypatch.setattr(transformer, "_CPU_CHUNK_TOKENS", 700)
    network = build_random_network(options | {"num_block": 2}).train()
    network.checkpointing = checkpointing
    lf = make_input(network, size)
    actual, expected = network(lf), forward(network, lf)
    with torch.no_grad():  # Selects the in-place operations.
        torch.testing.assert_close(network(lf), expected, atol=2e-6, rtol=0)
    torch.testing.assert_close(actual, expected, atol=2e-6, rtol=0)
    gradients = [
        torch.autograd.grad(sr.square().mean(), network.parameters()) for sr in (actual, expected)
    ]
    for actual_grad, expected_grad in zip(*gradients, strict=True):
        assert (actual_grad - expected_grad).norm() < 0.01 * expected_grad.norm()


@pytest.mark.parametrize("options", NETWORKS)
def test_autocast_gradients_are_close_to_full_precision(options):
    network = build_random_network(options)
    lf, gradients = make_input(network), []
    for is_enabled in (False, True):
        with torch.autocast("cpu", enabled=is_enabled):
            sr = network(lf)
        assert sr.dtype == torch.float32
        gradients.append(torch.autograd.grad(sr.square().mean(), network.parameters()))
    for expected, actual in zip(*gradients, strict=True):
        assert (actual - expected).norm() < 0.25 * expected.norm()


@pytest.mark.parametrize("options", NETWORKS)
def test_forward_allocates_only_on_network_device(options):
    network = build_network(options).to("meta")
    assert network(make_input(network).to("meta")).is_meta


@pytest.mark.parametrize("options", [DISTGSSR_OPTIONS, EPIT_OPTIONS])
def test_compiles_without_graph_break(options):
    network = build_random_network(options).train()
    lf = make_input(network)
    compiled = torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(lf), network(lf))


@pytest.mark.parametrize(("options", "forward"), DISTG_REFERENCES)
def test_multiply_add_count_is_that_of_reference(options, forward):
    network = build_network(options)
    lf = make_input(network, (4, 6), 1)
    expected, _ = count_multiply_adds(lambda: forward(network, lf))
    assert network.count_multiply_adds(network.grid, 24) == expected


@pytest.mark.parametrize("options", [EPIT_OPTIONS, LFT_OPTIONS])
def test_attention_cost_is_linear_in_view_size(options):
    network = build_network(options)
    small, large = (
        count_multiply_adds(lambda width=width: network(make_input(network, (12, width), 1)))[0]
        for width in (24, 96)
    )
    assert large == pytest.approx(4 * small, rel=0.01)


def test_distgssr_inference_does_not_blend_opposite_borders():
    network = build_random_network(DISTGSSR_OPTIONS)
    for parameter in network.expand.parameters():
        parameter.data.zero_()  # Leaves the interpolation of the mosaic.
    lf = np.zeros((3, 3, 12, 14, 1), np.float32)
    lf[:, :, 6:, 7:] = 1
    for tiling in ("auto", "whole", 5):
        sr = Predictor(network, InferenceOptions(tiling=tiling, mend_parallax=False))(lf)
        assert not sr[:, :, 0].any() and not sr[:, :, :, 0].any()


def test_lft_positions_beyond_training_size_are_those_of_basiclfsr_tiles():
    assert get_pixel_positions(32, "cpu").tolist() == list(range(32))
    spans = [rows for rows, _ in make_basiclfsr_tiles((33, 1))]
    expected = [position for span in spans for position in range(32)[span.get_source_slice(1)]]
    assert get_pixel_positions(33, "cpu").tolist() == expected


def test_distgasr_output_is_independent_of_pixels_beyond_margin():
    network = build_random_network(DISTGASR_OPTIONS)
    lf = make_input(network)
    cropped = lf[..., : network.margin + 1, : network.margin + 1]
    torch.testing.assert_close(network(cropped)[..., 0, 0], network(lf)[..., 0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (DISTGSSR_OPTIONS | {"num_feat": 6}, "multiple of 4, got 6"),
        (DISTGASR_OPTIONS | {"input_ang_res": 3}, "less than ang_res=3, got 3"),
        (LFT_OPTIONS | {"num_feat": 12}, "multiple of 8, got 12"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(LFError, match=message):
        build_network(options)
