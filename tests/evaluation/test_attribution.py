import numpy as np
import pytest

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.data.base import Example
from lfsr_plugin.evaluation.attribution import compute_attribution
from lfsr_plugin.evaluation.methods import Method
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import upsample
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.networks import (
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    PER_VIEW_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)


class ShiftedViewNetwork(LFNetwork):
    """Returns the top right view, shifted 3 pixels to the right, as every view."""

    def forward(self, lf):
        return lf[:, :, :1, -1:].roll(3, -1).expand_as(lf)


def compute_heatmap(network, lq):
    method = Method("method", [Predictor(network, InferenceOptions())], [""])
    gt = to_array(upsample(to_tensor(lq), network.upscale))
    return compute_attribution([method], Example("", "", lq, gt), (20, 45)).maps["method"]


def test_heatmap_equals_receptive_field_of_patch():
    lq = make_planar_scene((3, 5), (50, 70))
    heatmap = compute_heatmap(ShiftedViewNetwork(1), lq)
    expected = np.zeros((3, 5, 32, 32))
    expected[0, 4, 12:20, 9:17] = 1
    np.testing.assert_array_equal(heatmap, expected)


@pytest.mark.parametrize(
    ("options", "view_count"),
    [
        (EPI_RESNET_OPTIONS, 9),
        (EPI_RESNET_OPTIONS | {"type": "CaptureNet"}, 9),
        (INTERNET_OPTIONS, 9),
        (SAMSSR_OPTIONS, 9),
        (PER_VIEW_OPTIONS, 1),
    ],
)
def test_heatmap_is_nonzero_in_views_that_network_reads(options, view_count):
    heatmap = compute_heatmap(build_random_network(options), make_planar_scene((3, 3), (16, 24)))
    assert heatmap.any((2, 3)).sum() == view_count and heatmap[1, 1].any()


def test_heatmap_is_none_without_input_gradient():
    network = build_random_network(SHEAR_ATTENTION_OPTIONS)
    assert compute_heatmap(network, make_planar_scene((3, 3), (16, 24))) is None
