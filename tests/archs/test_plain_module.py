"""A plain `nn.Module` in BasicSR's `ARCH_REGISTRY`."""

import copy

import numpy as np
import pytest
import torch
from basicsr.utils.registry import ARCH_REGISTRY
from torch import nn

from lfsr_plugin import LFError, load_network
from lfsr_plugin.archs import build_network
from lfsr_plugin.checkpoints.checkpoint import make_checkpoint_content, save_checkpoint
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from tests.helpers.light_fields import make_random_array


@ARCH_REGISTRY.register()
class PlainNearest(nn.Module):
    def __init__(self, factor=3, in_channels=1, ang_res=None, crop=0):
        super().__init__()
        self.factor, self.crop = factor, crop
        self.network = nn.Linear(in_channels, in_channels)  # Also the adapter's attribute name.

    def forward(self, lf):
        lf = self.network(lf.movedim(1, -1)).movedim(-1, 1)
        sr = lf.repeat_interleave(self.factor, -1).repeat_interleave(self.factor, -2)
        return sr[..., self.crop :, :]


@pytest.mark.parametrize(("channels", "ang_res"), [(1, None), (3, 2)])
def test_checkpoint_loads_with_and_without_adapter(tmp_path, channels, ang_res):
    options = {"type": "PlainNearest", "in_channels": channels, "ang_res": ang_res}
    network = copy.deepcopy(build_network(options))
    assert (network.upscale, network.channels) == (3, channels)
    assert network.fixed_grid == bool(ang_res)
    save_checkpoint(tmp_path / "net.pth", make_checkpoint_content(network))

    module = PlainNearest(in_channels=channels)
    module.load_state_dict(torch.load(tmp_path / "net.pth")["params"])
    lf = make_random_array(3, 4, 5, 6, channels, dtype="f4")
    expected = module(torch.from_numpy(lf).movedim(-1, 0)[None])[0].movedim(0, -1).detach()
    actual = Predictor(load_network(tmp_path / "net.pth"), InferenceOptions(mend_parallax=False))(
        lf
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_wrong_output_shape_raises_at_construction():
    with pytest.raises(LFError, match=r"got \(1, 1, 5, 5, 95, 96\)"):
        build_network({"type": "PlainNearest", "crop": 1})
