from functools import partial

import numpy as np
import pytest
import torch

from lfsr_plugin import LFError, upscale
from lfsr_plugin.archs import build_network
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample, upsample
from lfsr_plugin.metrics import score_views
from lfsr_plugin.rendering import render_scene
from tests.helpers.environment import requires_gpu
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.networks import (
    CAPTURE_NET_OPTIONS,
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)
from tests.helpers.view_orders import VIEW_ORDERS


@pytest.fixture
def network():
    return build_random_network(EPI_RESNET_OPTIONS)


@pytest.fixture
def lf():
    return make_random_array(2, 3, 6, 7, 3)


@pytest.mark.parametrize("grid", [(5, 5), (7, 7), (14, 14), (6, 9), (2, 7), (1, 1)])
@pytest.mark.parametrize("size", [(1, 1), (5, 3)])
@pytest.mark.parametrize("tiling", ["auto", "basiclfsr"])
def test_views_keep_their_index_and_color(grid, size, tiling):
    # The head is initialized to zero, so this network is bicubic upsampling.
    network = build_network(EPI_RESNET_OPTIONS | {"upscale": 3})
    network.set_training_grid((5, 5))
    lf = make_random_array(*grid, *size, 3)
    expected = to_array(upsample(to_tensor(lf), 3)).clip(0, 1)
    np.testing.assert_allclose(upscale(lf, network, tiling=tiling), expected, atol=1e-5)


def test_luma_network_gets_bicubic_chroma(network, lf):
    lf = lf // 4 + 96  # Avoids clipping.
    residual = upscale(lf, network, precision="fp32") - to_array(upsample(to_tensor(lf), 2))
    assert np.ptp(residual, axis=4).max() < 1e-5 < residual.std()


def test_scale_3_from_x4_weights_beats_bicubic_and_tiles_exactly():
    gt = render_scene(np.random.default_rng(1), (3, 3), (72, 96), max_disparity=2)
    lq = to_array(downsample(to_tensor(gt), 3))
    sr, bicubic = upscale(lq, scale=3, precision="fp32"), upscale(lq, "bicubic", 3)
    assert score_views(sr, gt)["psnr"].mean() > score_views(bicubic, gt)["psnr"].mean() + 1
    np.testing.assert_allclose(upscale(lq, scale=3, tiling=13, precision="fp32"), sr, atol=1e-4)


def test_opposite_parallax_is_corrected_except_with_basiclfsr_tiling(network):
    lf = make_planar_scene()
    np.testing.assert_array_equal(upscale(lf[:, ::-1], network), upscale(lf, network)[:, ::-1])
    flipped_sr, sr = (upscale(x, network, tiling="basiclfsr") for x in (lf[:, ::-1], lf))
    assert np.abs(flipped_sr - sr[:, ::-1]).max() > 1e-3


@pytest.mark.parametrize("reorder_views", VIEW_ORDERS.values())
def test_output_is_equivariant_to_view_order(reorder_views):
    network, lf = build_random_network(CAPTURE_NET_OPTIONS), make_planar_scene((3, 4))
    actual = upscale(reorder_views(lf), network)
    # Parallax determines the order only up to a reversal of both grid axes.
    candidates = [upscale(lf[flip], network)[flip] for flip in (np.s_[:], np.s_[::-1, ::-1])]
    assert any(np.array_equal(actual, reorder_views(sr)) for sr in candidates)


def test_output_interior_is_equivariant_to_view_shifts(network):
    lf = make_planar_scene(size=(70, 90), disparity=0)
    shifts = 3 * (np.moveaxis(np.indices((3, 5)), 0, 2) - [1, 2])  # A disparity offset of 3.
    shifts[2, 1] += 2, -4  # One misaligned view.

    def shift_views(lf, scale):
        return np.array(
            [[np.roll(lf[u, v], scale * shifts[u, v], (0, 1)) for v in range(5)] for u in range(3)]
        )

    actual = upscale(shift_views(lf, 1), network, precision="fp32")
    expected = shift_views(upscale(lf, network, precision="fp32"), 2)
    interior = np.s_[:, :, 44:-44, 44:-44]
    np.testing.assert_allclose(actual[interior], expected[interior], atol=1e-5)


@pytest.mark.parametrize("weights", [None, "light_x4"])
def test_dark_views_beat_bicubic_and_black_view_stays_black(weights):
    gt = render_scene(np.random.default_rng(3), size=(96, 96), max_disparity=2)
    corners = np.s_[::4, ::4]
    gt[corners] *= 0.02
    gt[0, 2] = 0
    lq = to_array(downsample(to_tensor(gt), 4)).clip(0, 1)
    sr, bicubic = upscale(lq, weights), upscale(lq, "bicubic")
    assert not sr[0, 2].any()
    psnr, bicubic_psnr = (score_views(lf[corners], gt[corners])["psnr"] for lf in (sr, bicubic))
    assert (psnr > bicubic_psnr).all()


@pytest.mark.parametrize("options", [EPI_RESNET_OPTIONS, CAPTURE_NET_OPTIONS])
@pytest.mark.parametrize("channels", [1, 3])
def test_tensor_input_returns_tensor_in_same_layout(options, channels):
    network = build_random_network(options)
    arrays = make_random_array(2, 2, 4, 6, 7, channels, dtype="f4")
    expected = torch.tensor(np.stack([upscale(lf, network) for lf in arrays]))
    batch, fractions = torch.tensor(arrays, requires_grad=True), []
    assert torch.equal(upscale(batch[0], network), expected[0])
    assert torch.equal(upscale(batch, network, progress=fractions.append), expected)
    assert torch.equal(upscale(batch.movedim(-1, 1), network), expected.movedim(-1, 1))
    assert sum(fractions) == pytest.approx(1)
    half_sr = upscale(batch.bfloat16(), network, dtype=torch.float16)
    torch.testing.assert_close(half_sr, expected.half(), atol=0.02, rtol=0)


@pytest.mark.parametrize("dtype", ["uint8", np.uint8, np.dtype("uint16")])
def test_integer_output_equals_rounded_float_output(network, lf, dtype):
    expected = convert_dtype(upscale(lf, network), dtype)
    np.testing.assert_array_equal(upscale(lf, network, dtype=dtype), expected, strict=True)


@pytest.mark.parametrize(
    "options", [EPI_RESNET_OPTIONS, CAPTURE_NET_OPTIONS, SAMSSR_OPTIONS, INTERNET_OPTIONS]
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_parameters_match_fp32(options, dtype):
    network, lf = build_random_network(options), make_random_array(3, 3, 6, 7, 3)
    expected = upscale(lf, network, precision="fp32")
    np.testing.assert_allclose(upscale(lf, network.to(dtype)), expected, atol=0.03)


def test_auto_precision_is_half_only_if_network_declares_it(network, lf, monkeypatch):
    monkeypatch.setattr("lfsr_plugin.inference.predictor.get_fastest_precision", lambda _: "bf16")
    fp32_sr = upscale(lf, network, precision="fp32")
    assert not np.array_equal(upscale(lf, network), fp32_sr)
    network.half_precision = False
    np.testing.assert_array_equal(upscale(lf, network), fp32_sr)


def test_compiled_network_runs_its_compiled_graph(network, lf):
    graphs = []
    compiled = torch.compile(network, backend=lambda graph, inputs: graphs.append(graph) or graph)
    expected = upscale(lf, network, precision="fp32")
    np.testing.assert_allclose(upscale(lf, compiled, precision="fp32"), expected, atol=1e-5)
    assert graphs


@pytest.mark.parametrize("scale", [3, 4])
@pytest.mark.parametrize("training", [False, True])
def test_upscale_preserves_training_mode_of_every_module(lf, scale, training):
    network = build_random_network(EPI_RESNET_OPTIONS | {"upscale": 4}).train(training)
    network.stem.eval()
    expected = [module.training for module in network.modules()]
    upscale(lf, network, scale=scale)
    assert [module.training for module in network.modules()] == expected


def test_upscale_preserves_grad_mode_autocast_rng_and_cudnn_precision(lf, request):
    conv = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    conv.fp32_precision = "ieee"
    rng_state, modes = torch.get_rng_state(), set()

    def record_modes(fraction):
        modes.add((torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))

    upscale(lf, progress=record_modes)
    assert modes == {(True, False)}
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert conv.fp32_precision == "ieee"


def test_fixed_grid_network_rejects_smaller_grid():
    with pytest.raises(LFError, match="requires 3x3 views, got 2x3"):
        upscale(make_random_array(2, 6, 8, 9, 1), build_random_network(INTERNET_OPTIONS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lf": make_random_array(5, 5, 8, 8)}, r"\(U, V, H, W, C\)"),
        ({"lf": np.full((2, 2, 4, 4, 1), np.nan)}, "NaN"),
        ({"scale": 5}, "2, 3 or 4 for the bundled weights, got 5"),
        ({"weights": "light_x4", "scale": 2}, "scale must be 4 for these weights, got 2"),
        ({"weights": 4}, "pass scale=4"),
        ({"scale": "light_x4"}, "scale must be an integer"),
        ({"weights": torch.nn.Identity()}, "must be an LFNetwork, got Identity"),
        ({"lf": "capture/"}, "lfsr_plugin.read"),
        ({"lf": torch.zeros(2, 2, 4, 4, 2)}, "tensor with C = 1 or 3"),
        ({"dtype": "int8"}, "dtype must be one of"),
        ({"tiling": "basic"}, "basiclfsr"),
        ({"device": "gpu"}, "not available"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(LFError, match=message):
        upscale(**{"lf": make_random_array(2, 2, 4, 4, 3)} | arguments)


@requires_gpu
@pytest.mark.parametrize("options", [INTERNET_OPTIONS, SAMSSR_OPTIONS, SHEAR_ATTENTION_OPTIONS])
def test_gpu_output_matches_cpu(options):
    network, lf = build_random_network(options), make_planar_scene((3, 3))
    outputs = (upscale(lf, network, device=device, precision="fp32") for device in ("cpu", "cuda"))
    np.testing.assert_allclose(*outputs, atol=2e-3)  # The GPU multiplies in TF32.


@requires_gpu
def test_gpu_tensor_input_returns_gpu_tensor():
    lf = torch.tensor(make_planar_scene(), device="cuda")
    sr = upscale(lf, dtype="uint8")
    assert sr.is_cuda
    assert (sr.cpu().int() - upscale(lf.cpu(), device="cpu", dtype="uint8")).abs().max() <= 2


def test_float_output_keeps_the_range_of_float_input():
    lf = make_planar_scene((2, 3), (12, 16)).astype(np.float32) / 255
    lf[:, :, 4:8, 4:8] = 20
    sr = upscale(lf, scale=2)
    assert sr.max() <= 20 and sr[:, :, 11:13, 11:13].min() > 17
    assert upscale(lf, scale=2, dtype="uint8")[:, :, 11:13, 11:13].min() == 255
