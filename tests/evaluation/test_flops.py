from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import deform_conv2d

from lfsr_plugin.archs import LFNetwork, import_model_file
from lfsr_plugin.evaluation.flops import EXTERNAL_KERNEL, Cost, count_multiply_adds, measure_cost
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.networks import (
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    PER_VIEW_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)

TOKEN_COUNT, EMBED_DIM, HIDDEN_DIM = 3 * 7, 8, 20
ATTENTION_MULTIPLY_ADDS = TOKEN_COUNT * (4 * EMBED_DIM * EMBED_DIM + 2 * 7 * EMBED_DIM)


class WrapperNetwork(LFNetwork):
    def __init__(self, function):
        super().__init__(1)
        self.function = function

    def forward(self, lf):
        return self.function(lf)


def run_external_kernel(lf):
    """Write the output outside the dispatcher, as a compiled extension does."""
    output = torch.empty_like(lf)
    output.numpy()[:] = lf.numpy()
    return output + lf


# The (function, input shapes, multiply-adds) of each case.
ANALYTIC_CASES = {
    "transformer_encoder": (
        nn.TransformerEncoderLayer(EMBED_DIM, 2, HIDDEN_DIM, batch_first=True).eval(),
        [(3, 7, EMBED_DIM)],
        ATTENTION_MULTIPLY_ADDS + TOKEN_COUNT * 2 * EMBED_DIM * HIDDEN_DIM,
    ),
    "fused_attention": (
        F.scaled_dot_product_attention,
        [(3, 2, 5, 8), (3, 2, 7, 8), (3, 2, 7, 8)],
        3 * 2 * 5 * 7 * (8 + 8),
    ),
    "transposed_conv": (nn.ConvTranspose2d(4, 6, 3, 2), [(2, 4, 5, 7)], 2 * 5 * 7 * 4 * 6 * 9),
    "grouped_conv": (nn.Conv2d(4, 6, 3, 1, 1, groups=2), [(2, 4, 5, 7)], 2 * 5 * 7 * 2 * 6 * 9),
    "grouped_transposed_conv": (
        nn.ConvTranspose3d(4, 6, 2, 2, groups=2),
        [(1, 4, 3, 5, 7)],
        3 * 5 * 7 * 4 * 3 * 8,
    ),
    "deformable_conv": (deform_conv2d, [(1, 4, 5, 7), (1, 18, 3, 5), (6, 4, 3, 3)], 15 * 4 * 6 * 9),
    "einsum": (partial(torch.einsum, "bqc,bkc->bqk"), [(2, 3, 5), (2, 7, 5)], 2 * 3 * 7 * 5),
    "einsum_over_views": (
        partial(torch.einsum, "cuvp,uvw->cwp"),
        [(2, 3, 4, 5), (3, 4, 7)],
        2 * 7 * 5 * 12,
    ),
    "matrix_vector_product": (torch.matmul, [(3, 5), (5,)], 15),
    "zero_cost_layers": (
        nn.Sequential(nn.GroupNorm(2, 4), nn.PReLU(), nn.Upsample(9), nn.GELU()).eval(),
        [(1, 4, 5, 7)],
        0,
    ),
}


@pytest.mark.parametrize("case", ANALYTIC_CASES)
def test_count_matches_analytic_count(case):
    function, shapes, expected = ANALYTIC_CASES[case]
    assert count_multiply_adds(lambda: function(*map(torch.rand, shapes))) == (expected, ())
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention_is_counted(need_weights):
    attention = nn.MultiheadAttention(EMBED_DIM, 2, batch_first=True).eval()
    x = torch.rand(3, 7, EMBED_DIM)
    actual = count_multiply_adds(lambda: attention(x, x, x, need_weights=need_weights))
    assert actual == (ATTENTION_MULTIPLY_ADDS, ())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="requires oneDNN")
def test_fused_onednn_operators_are_counted():
    x = torch.rand(1, 4, 5, 7).to(memory_format=torch.channels_last)
    weight, bias, onednn = torch.rand(4, 4, 3, 3), torch.rand(4), torch.ops.mkldnn
    conv_args = [1, 1], [1, 1], [1, 1], 1  # Padding, stride, dilation and groups.
    relu_args, add_args = ("relu", [], ""), ("add", None, None, [], None)

    def run_operators():
        y = onednn._convolution_pointwise(x, weight, bias, *conv_args, *relu_args)
        onednn._convolution_pointwise.binary(x, y, weight, None, *conv_args, *add_args)
        onednn._convolution_pointwise_.binary(y, x, weight, bias, *conv_args, *add_args)
        onednn._linear_pointwise(torch.rand(3, 5), torch.rand(4, 5), bias, *relu_args)

    assert count_multiply_adds(run_operators) == (3 * 35 * 4 * 4 * 9 + 3 * 5 * 4, ())


@pytest.mark.parametrize(
    ("function", "name"), [(torch.fft.rfft2, "fft"), (run_external_kernel, EXTERNAL_KERNEL)]
)
def test_uncounted_operator_is_reported_and_makes_limits_unknown(function, name):
    cost = measure_cost(WrapperNetwork(function))
    assert name in cost.uncounted[0]
    assert cost.ntire_limits == "unknown" and not cost.within_ntire_limits


def test_copy_into_empty_tensor_is_not_an_external_kernel():
    network = WrapperNetwork(lambda lf: torch.empty_like(lf).copy_(lf) + 1)
    assert measure_cost(network).uncounted == ()


@pytest.mark.parametrize(
    "options",
    [
        EPI_RESNET_OPTIONS,
        INTERNET_OPTIONS,
        SAMSSR_OPTIONS,
        SHEAR_ATTENTION_OPTIONS,
        PER_VIEW_OPTIONS,
    ],
)
def test_built_in_networks_have_no_uncounted_operators(options):
    assert measure_cost(build_random_network(options)).uncounted == ()


def test_self_ensemble_counts_eight_passes():
    network = WrapperNetwork(nn.Sequential(*[nn.Linear(32, 2000), nn.Linear(2000, 32)] * 32))
    single, ensemble = measure_cost(network), measure_cost(network, self_ensemble=True)
    assert ensemble.multiply_adds == 8 * single.multiply_adds == 8 * 32 * 25 * 32 * 2 * 32 * 2000
    assert (single.ntire_limits, ensemble.ntire_limits) == ("within", "over")


# Operations per input element. The values were confirmed with fvcore 0.1.5.
FVCORE_CASES = {
    "layer_norm": (nn.LayerNorm(32), 5),
    "layer_norm_without_affine": (nn.LayerNorm(32, elementwise_affine=False), 4),
    "group_norm": (nn.GroupNorm(1, 5), 5),
    "instance_norm": (nn.InstanceNorm2d(5), 4),
    "batch_norm": (nn.BatchNorm2d(5), 2),
    "batch_norm_without_statistics": (nn.BatchNorm2d(5, track_running_stats=False), 5),
    "nearest": (nn.Upsample(scale_factor=2), 4),
    "bilinear": (nn.Upsample(scale_factor=2, mode="bilinear"), 16),
    "bicubic": (nn.Upsample(scale_factor=2, mode="bicubic"), 0),
    "area": (nn.Upsample(size=4, mode="area"), 1),
    "global_pooling": (nn.AdaptiveAvgPool2d(1), 1),
    "grid_sample": (lambda x: F.grid_sample(x, x.new_zeros(5, 32, 16, 2), align_corners=True), 2),
}


@pytest.mark.parametrize("case", FVCORE_CASES)
def test_fvcore_count_includes_normalization_and_resampling(case):
    function, expected = FVCORE_CASES[case]
    network = WrapperNetwork(lambda lf: function(lf[0, 0]))
    network.module = function  # Registers a module, so that it is set to eval mode.
    cost = measure_cost(network)
    assert (cost.multiply_adds, cost.fvcore_operations) == (0, expected * 25 * 32 * 32)


def test_normalization_counts_toward_ntire_limit():
    cost = Cost(1000, 19_500_000_000, 19_500_000_000, fvcore_operations=21_100_000_000)
    assert cost.ntire_limits == "over"


def test_limits_are_unknown_for_fixed_3x3_grid():
    assert measure_cost(build_random_network(INTERNET_OPTIONS)).ntire_limits == "unknown"


def test_documented_transformer_matches_analytic_count(tmp_path):
    code = (REPOSITORY_ROOT / "docs/paper.md").read_text().split("```python")[1].split("```")[0]
    (tmp_path / "view_former.py").write_text(code)
    import_model_file(tmp_path / "view_former.py")
    convolutions, projections, attention = 9 * 16 * (1 + 16 + 16), 6 * 16 * 16, 2 * 25 * 16
    cost = measure_cost(build_random_network({"type": "ViewFormer"}))
    assert cost.multiply_adds == 25 * 32**2 * (convolutions + projections + attention)
