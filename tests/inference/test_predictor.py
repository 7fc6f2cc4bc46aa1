import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin import LFError
from lfsr_plugin.archs import EPIResNet, build_network
from lfsr_plugin.geometry.alignment import Alignment
from lfsr_plugin.geometry.rig import Rig
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.lightfield.augment import apply_orientation
from lfsr_plugin.lightfield.color import to_luma
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.networks import (
    CAPTURE_NET_OPTIONS,
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    PER_VIEW_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)


class IdentityNetwork(EPIResNet):
    def forward(self, lf):
        return lf.clone()


def run_predictor(network, lf, **options):
    return Predictor(network, InferenceOptions(**options))(lf)


@pytest.mark.parametrize(
    "network_options",
    [
        INTERNET_OPTIONS,
        EPI_RESNET_OPTIONS,
        CAPTURE_NET_OPTIONS,
        SHEAR_ATTENTION_OPTIONS,
        PER_VIEW_OPTIONS,
    ],
)
@pytest.mark.parametrize("options", [{"tiling": 13}, {"memory_gb": 2e-3, "self_ensemble": True}])
def test_tiled_output_matches_untiled(network_options, options):
    network, lf = build_random_network(network_options), make_planar_scene((3, 3), (27, 43))
    expected = run_predictor(network, lf, **options | {"tiling": "whole"})
    np.testing.assert_allclose(run_predictor(network, lf, **options), expected, atol=1e-5)


@pytest.mark.parametrize("network_options", [EPI_RESNET_OPTIONS, CAPTURE_NET_OPTIONS])
@pytest.mark.parametrize("height", [7, 16, 25])
def test_output_is_independent_of_row_band_size(network_options, height, monkeypatch):
    network, lf = build_random_network(network_options), make_random_array(3, 3, height, 11, 3)
    expected = run_predictor(network, lf)
    monkeypatch.setattr("lfsr_plugin.archs.layers._MAX_BAND_ELEMENTS", 1)
    np.testing.assert_allclose(run_predictor(network, lf), expected, atol=1e-5)


def test_fixed_grid_network_processes_larger_grid_in_windows():
    network, lf = build_random_network(INTERNET_OPTIONS), make_random_array(4, 6, 8, 9, 1)
    expected = run_predictor(network, lf[1:, 3:])[2:]
    np.testing.assert_array_equal(run_predictor(network, lf)[3:, 3:], expected)


def test_self_ensemble_is_equivariant_to_orientation():
    network, lf = build_random_network(SAMSSR_OPTIONS), to_tensor(make_random_array(2, 3, 8, 9, 1))

    def predict_tensor(lf, self_ensemble=True):
        return to_tensor(run_predictor(network, to_array(lf), self_ensemble=self_ensemble))

    sr = predict_tensor(lf)
    torch.testing.assert_close(predict_tensor(apply_orientation(lf, 5)), apply_orientation(sr, 5))
    assert not torch.allclose(sr, predict_tensor(lf, self_ensemble=False), atol=1e-4)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), MemoryError(), RuntimeError("can't allocate memory")]
)
def test_out_of_memory_error_retries_with_smaller_tiles(error):
    network, lf = build_random_network(EPI_RESNET_OPTIONS), make_random_array(2, 2, 60, 70, 1)
    expected = run_predictor(network, lf)

    def reject_large_input(module, inputs):
        if inputs[0].shape[1] * inputs[0].shape[4] > 1200:
            raise error

    network.stem.register_forward_pre_hook(reject_large_input)
    np.testing.assert_allclose(run_predictor(network, lf), expected, atol=1e-5)
    with pytest.raises(LFError, match="out of memory"):
        run_predictor(network, lf, tiling="whole")


@given(
    disparity=st.integers(-3, 3),
    seed=st.integers(0, 99),
    tiling=st.sampled_from(["auto", 5, "basiclfsr"]),
    channels=st.sampled_from([1, 3]),
)
def test_any_alignment_is_undone_in_the_output(disparity, seed, tiling, channels):
    rng, lf = np.random.default_rng(seed), make_random_array(3, 4, 7, 9, channels, seed=seed)
    order, displacements = rng.permutation(12).reshape(4, 3), rng.integers(-2, 3, (4, 3, 2))
    gains = rng.choice([0, 0.2, 1], (4, 3, 1)) * rng.uniform(0.8, 1.2, (4, 3, channels))
    rig, is_unfit = Rig.make_regular((4, 3)), np.zeros((4, 3), bool)
    alignment = Alignment((3, 4), order, "shuffled", disparity, displacements, gains, rig, is_unfit)
    network = IdentityNetwork(1, 8, 1)
    network.set_training_grid((2, 3))
    for dtype, expected in ((None, to_luma(lf)), (torch.uint8, lf)):
        predictor = Predictor(network, InferenceOptions(tiling=tiling), output_dtype=dtype)
        views = dict(predictor.iter_views(lf, alignment))
        actual = np.array([[views[u, v].numpy() for v in range(4)] for u in range(3)])
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("network_options", [EPI_RESNET_OPTIONS, CAPTURE_NET_OPTIONS])
def test_prediction_copies_nothing_to_the_host(network_options):
    # Reading a meta tensor, or combining it with a CPU tensor, raises.
    network, lf = build_network(network_options).to("meta"), make_planar_scene(disparity=2)
    lf[0, 0] //= 4
    predictor = Predictor(
        network, InferenceOptions(tiling=30), output_dtype=torch.uint8, output_device=network.device
    )
    assert predictor.predict_tensor(lf).is_meta
