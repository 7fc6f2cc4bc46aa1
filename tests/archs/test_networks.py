"""Properties that all built-in networks share."""

import pytest
import torch

from benchmarks.reference_networks import forward_epi_resnet, forward_internet, forward_samssr
from lfsr_plugin.archs import build_network
from lfsr_plugin.evaluation.flops import measure_cost
from tests.helpers.networks import (
    CAPTURE_NET_OPTIONS,
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    PER_VIEW_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)

SINGLE_STAGE_NETWORKS = [INTERNET_OPTIONS, SAMSSR_OPTIONS, EPI_RESNET_OPTIONS, CAPTURE_NET_OPTIONS]
GATED_VARIANTS = [
    SAMSSR_OPTIONS,
    SAMSSR_OPTIONS | {"upscale": 3, "dilations": [3, 1], "mspb_gate": False},
]
FINITE_MARGIN_VARIANTS = [
    SAMSSR_OPTIONS | {"mdib_gate": False, "mspb_gate": False},
    INTERNET_OPTIONS,
    INTERNET_OPTIONS | {"upscale": 3, "features": "spatial"},
    INTERNET_OPTIONS | {"features": "angular", "upsampling": "nearest"},
    INTERNET_OPTIONS | {"upsampling": "bilinear", "num_group": 2, "interactions": [2]},
    EPI_RESNET_OPTIONS,
    CAPTURE_NET_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    PER_VIEW_OPTIONS,
]
VARIANTS = GATED_VARIANTS + FINITE_MARGIN_VARIANTS


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"type": "LFInterNet"}, 5_482_688),
        ({"type": "LFInterNet", "upscale": 2}, 5_040_320),
        ({"type": "SAMSSR"}, 5_428_993),
        ({"type": "SAMSSR", "num_group": 5}, 3_432_193),
        ({"type": "SAMSSR", "num_group": 5, "upscale": 2}, 3_382_273),
        ({"type": "SAMSSR", "num_group": 5, "mspb_gate": False}, 3_328_513),
        ({"type": "SAMSSR", "num_group": 5, "mdib_gate": False}, 3_391_233),
        ({"type": "ShearAttention"}, 5_428_993 + 10_118),
    ],
)
def test_parameter_count_matches_paper(options, expected):
    assert sum(parameter.numel() for parameter in build_network(options).parameters()) == expected


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_every_trainable_parameter_has_nonzero_gradient(options, checkpointing):
    overrides = {"num_feat": 32} if "num_feat" in options else {}
    network = build_random_network(options | overrides).train()
    network.checkpointing = checkpointing
    sr = network(torch.rand(2, network.channels, 3, 3, 6, 7))
    assert sr.shape == (2, network.channels, 3, 3, 6 * network.upscale, 7 * network.upscale)
    sr.square().mean().backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad is None if name.startswith("backbone") else parameter.grad.any(), name


@pytest.mark.parametrize("options", FINITE_MARGIN_VARIANTS)
def test_output_is_independent_of_pixels_beyond_margin(options):
    network = build_random_network(options)
    margin, scale = network.get_margin((3, 3)), network.upscale
    lf = torch.rand(1, network.channels, 3, 3, margin + 4, margin + 5)
    modified = lf.clone()
    modified[..., margin + 1 :, :] = modified[..., margin + 1 :] = 9
    with torch.no_grad():
        torch.testing.assert_close(
            network(lf)[..., :scale, :scale], network(modified)[..., :scale, :scale]
        )


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize(
    ("options", "forward_reference", "grid"),
    [
        (INTERNET_OPTIONS, forward_internet, (3, 3)),
        (SAMSSR_OPTIONS, forward_samssr, (3, 4)),
        (EPI_RESNET_OPTIONS, forward_epi_resnet, (3, 4)),
    ],
)
def test_output_and_gradients_match_reference(options, forward_reference, grid, batch_size):
    sizes = {"num_feat": 16, "num_group": 2, "num_block": 2, "upscale": 3}
    network = build_random_network(options | {k: v for k, v in sizes.items() if k in options})
    lf = torch.rand(batch_size, 1, *grid, 6, 7)
    actual, expected = network(lf), forward_reference(network, lf)
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)
    gradients = [
        torch.autograd.grad(sr.square().mean(), network.parameters()) for sr in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize("autocast", [False, True])
def test_inplace_column_inference_matches_forward(options, autocast):
    network = build_random_network(options)
    lf = torch.rand(2, network.channels, 3, 3, 6, 7)
    original, expected = lf.clone(), network(lf)
    with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
        actual = torch.cat(list(network.iter_columns(lf)), dim=3)
    torch.testing.assert_close(actual.float(), expected, atol=0.02 if autocast else 1e-5, rtol=0)
    assert torch.equal(lf, original)


@pytest.mark.parametrize("options", SINGLE_STAGE_NETWORKS)
def test_autocast_keeps_skip_path_in_full_precision(options):
    network = build_random_network(options)
    for name, parameter in network.named_parameters():
        if not name.startswith(("stem", "spatial_stem", "expand", "project")):
            parameter.data.zero_()  # Leaves only the skip path from the input to the output.
    lf = torch.rand(1, network.channels, 3, 3, 6, 7)
    with torch.autocast("cpu"):
        actual = network(lf)
    torch.testing.assert_close(actual, network(lf))


@pytest.mark.parametrize("options", [v for v in VARIANTS if v["type"] != "PerView"])
def test_forward_allocates_only_on_network_device(options):
    network = build_network(options).to("meta")
    sr = network(torch.empty(1, network.channels, 3, 3, 6, 7, device="meta"))
    assert sr.is_meta and sr.shape[-1] == 7 * network.upscale


@pytest.mark.parametrize("options", [*SINGLE_STAGE_NETWORKS, SHEAR_ATTENTION_OPTIONS])
def test_compiles_without_graph_break(options):
    network = build_random_network(options).train()
    lf = torch.rand(2, network.channels, 3, 3, 6, 7)
    compiled = torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(lf), network(lf))


def test_unfused_and_executed_multiply_add_counts():
    internet, samssr, epi_resnet = (
        measure_cost(build_network(options))
        for options in ({"type": "LFInterNet"}, SAMSSR_OPTIONS, EPI_RESNET_OPTIONS)
    )
    assert internet.multiply_adds / 2**30 == pytest.approx(50.1, rel=0.01)  # The paper's Table 2.
    assert internet.executed_multiply_adds / internet.multiply_adds == pytest.approx(0.72, abs=0.01)
    assert not internet.within_ntire_limits and samssr.within_ntire_limits
    assert epi_resnet.executed_multiply_adds == epi_resnet.multiply_adds
