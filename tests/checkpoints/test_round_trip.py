"""Saving and loading checkpoints, between this package and BasicSR."""

import numpy as np
import pytest
import torch

from lfsr_plugin import LFError, load_network, upscale
from lfsr_plugin.archs import build_network
from lfsr_plugin.checkpoints.checkpoint import Checkpoint, make_checkpoint_content, save_checkpoint
from lfsr_plugin.lightfield.layout import to_tensor
from tests.helpers.light_fields import make_random_array
from tests.helpers.networks import (
    INTERNET_OPTIONS,
    PER_VIEW_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)


class PrintsWhenUnpickled:
    def __reduce__(self):
        return print, ("unpickled",)


@pytest.mark.parametrize(
    "options", [SAMSSR_OPTIONS, INTERNET_OPTIONS, SHEAR_ATTENTION_OPTIONS, PER_VIEW_OPTIONS]
)
def test_load_network_restores_options_and_ema_weights(tmp_path, options):
    network, ema = build_random_network(options), build_random_network(options)
    save_checkpoint(tmp_path / "net.pth", make_checkpoint_content(network, ema))
    loaded = load_network(tmp_path / "net.pth")
    torch.testing.assert_close(loaded.state_dict(), ema.state_dict(), atol=0, rtol=0)
    assert loaded.options == network.options


def test_basicsr_builds_network_and_loads_plugin_checkpoint(tmp_path):
    import basicsr
    from basicsr.models.base_model import BaseModel

    network = build_random_network(SAMSSR_OPTIONS)
    loaded = basicsr.archs.build_network(SAMSSR_OPTIONS)
    save_checkpoint(tmp_path / "net.pth", make_checkpoint_content(network))
    BaseModel({"num_gpu": 0, "is_train": False}).load_network(loaded, tmp_path / "net.pth")
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())


def test_basicsr_checkpoint_runs_on_rgb_views(tmp_path):
    edsr, lf = build_network(PER_VIEW_OPTIONS).network, make_random_array(2, 2, 8, 9, 3)
    state_dict = {f"module.{key}": value for key, value in edsr.state_dict().items()}
    torch.save({"params": state_dict}, tmp_path / "net.pth")
    checkpoint = Checkpoint.read(tmp_path / "net.pth")
    expected = edsr(to_tensor(lf)[:, 1, 0][None])[0].permute(1, 2, 0).clamp(0, 1).detach()
    actual = upscale(lf, checkpoint.build_network(PER_VIEW_OPTIONS))[1, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    with pytest.raises(LFError, match="trained on RGB"):
        checkpoint.build_network(PER_VIEW_OPTIONS | {"luma": True})


def test_incompatible_checkpoint_raises_with_reason(tmp_path, capsys):
    content = make_checkpoint_content(build_random_network(SAMSSR_OPTIONS))
    weights_only = {"params": content["params"]}
    cases = [
        (content, SAMSSR_OPTIONS | {"dilations": [1, 1]}, r"dilations.*\(2, 2\).*\(1, 1\)"),
        (content, INTERNET_OPTIONS, "type.*SAMSSR.*LFInterNet"),
        (weights_only, None, "does not specify its network"),
        (weights_only, SAMSSR_OPTIONS | {"num_feat": 16}, r"stem.weight is \(8, 1, 3, 3\) in the"),
        (content | {"lfsr": {"format_version": 2}}, None, "upgrade"),
        ({"params": PrintsWhenUnpickled()}, SAMSSR_OPTIONS, "objects other than weights"),
    ]
    for saved_content, options, message in cases:
        torch.save(saved_content, tmp_path / "net.pth")
        with pytest.raises(LFError, match=message):
            Checkpoint.read(tmp_path / "net.pth").build_network(options)
    assert "unpickled" not in capsys.readouterr().out
