import copy
from types import SimpleNamespace

import pytest
import torch

from benchmarks.reference_networks import apply_conv, apply_on_plane
from lfsr_plugin.archs import onednn
from lfsr_plugin.archs.layers import PlaneConv, RowConv, from_features, to_features


def assert_weight_gradients_close(layer, actual_output, expected_output):
    actual, expected = (
        torch.autograd.grad(output.square().sum(), layer.weight)[0]
        for output in (actual_output, expected_output)
    )
    assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("grid", [(1, 1), (2, 2), (2, 5), (4, 2), (3, 4)])
@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize(
    ("plane", "dilation"),
    [
        ("yx", (1, 1)),
        ("uv", (1, 1)),
        ("uy", (1, 2)),
        ("uy", (2, 1)),
        ("vx", (1, 1)),
        ("vx", (2, 1)),
    ],
)
def test_output_and_gradients_match_float64(plane, dilation, batch_size, grid, dtype):
    layer, x = RowConv(plane, 32, 24, dilation=dilation), torch.randn(batch_size, 6, *grid, 7, 32)

    def compute_output_and_gradients(layer, x):
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            out = layer(x.requires_grad_())
        return out, *torch.autograd.grad(out.double().square().sum(), [x, *layer.parameters()])

    reference = compute_output_and_gradients(copy.deepcopy(layer).double(), x.double())
    for actual, expected in zip(compute_output_and_gradients(layer, x), reference, strict=True):
        assert (actual - expected).norm() < 8 * torch.finfo(dtype).eps * expected.norm()


@pytest.mark.parametrize("plane", ["uy", "vx"])
@pytest.mark.parametrize(("height", "width"), [(3, 24), (32, 32), (8, 65)])
def test_bf16_weight_gradient_matches_float32_with_angular_dilation(plane, height, width):
    layer, x = RowConv(plane, 64, 24, dilation=(2, 1)), torch.randn(2, height, 5, 5, width, 64)
    with torch.autocast("cpu"):
        bf16_output = layer(x)
    assert_weight_gradients_close(layer, bf16_output, layer(x))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("plane", "dilation", "shape", "out_channels"),
    [("uv", (1, 1), (2, 2, 2, 2, 100, 16), 32), ("yx", (2, 1), (1, 2, 2, 6, 100, 24), 8)],
)
def test_compiled_bf16_weight_gradient_matches_float32(
    plane, dilation, shape, out_channels, dynamic
):
    torch.compiler.reset()
    layer, x = PlaneConv(plane, shape[-1], out_channels, dilation=dilation), torch.randn(shape)
    with torch.autocast("cpu"):
        bf16_output = torch.compile(layer, fullgraph=True, backend="aot_eager", dynamic=dynamic)(x)
    assert_weight_gradients_close(layer, bf16_output, layer(x))


@pytest.mark.parametrize("layer_type", [PlaneConv, RowConv])
@pytest.mark.parametrize("plane", ["yx", "uv", "uy", "vx"])
def test_both_axis_orders_convolve_the_named_plane(layer_type, plane):
    layer, lf = layer_type(plane, 2, 3, dilation=(1, 2)), torch.randn(2, 2, 3, 4, 5, 6)
    expected = apply_on_plane(plane, lambda x: apply_conv(layer, x, (1, 2)), lf)
    actual = from_features(layer(to_features(lf, layer.axes)), layer.axes)
    torch.testing.assert_close(actual, expected)


def test_to_features_defaults_to_views_first():
    assert to_features(torch.empty(1, 2, 3, 4, 5, 6)).shape == (1, 4, 3, 5, 6, 2)


def test_disable_autocast_uses_device_type_of_tensor():
    x = SimpleNamespace(is_meta=False, device=torch.device("mps"))
    assert onednn.disable_autocast(x).device == "mps"
