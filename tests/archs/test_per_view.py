import pytest
import torch

from lfsr_plugin import load_network
from lfsr_plugin.archs import build_network
from tests.helpers.networks import EDSR_OPTIONS

RRDBNET_OPTIONS = {
    "type": "RRDBNet",
    "num_in_ch": 3,
    "num_out_ch": 3,
    "scale": 2,
    "num_feat": 8,
    "num_block": 1,
}
SWINIR_OPTIONS = {
    "type": "SwinIR",
    "upscale": 2,
    "window_size": 4,
    "img_size": 8,
    "embed_dim": 8,
    "depths": [2],
    "num_heads": [2],
    "upsampler": "pixelshuffledirect",
}


@pytest.mark.parametrize(
    ("options", "channels"),
    [
        (EDSR_OPTIONS, 3),
        (EDSR_OPTIONS | {"num_in_ch": 1, "num_out_ch": 1}, 1),
        (EDSR_OPTIONS | {"type": "RCAN", "num_feat": 16, "num_group": 1}, 3),
        (EDSR_OPTIONS | {"type": "MSRResNet", "num_in_ch": 1, "num_out_ch": 1}, 1),
        (RRDBNET_OPTIONS, 3),
        (SWINIR_OPTIONS, 3),
    ],
)
def test_views_are_processed_independently(options, channels):
    network = build_network({"type": "PerView", "network": options}).eval()
    lf = torch.rand(1, channels, 2, 3, 7, 9)
    sr = network(lf)
    assert sr.shape == (1, channels, 2, 3, 14, 18)
    torch.testing.assert_close(sr[:, :, 1:, 2:], network(lf[:, :, 1:, 2:]))


@pytest.mark.parametrize(
    "options",
    [
        EDSR_OPTIONS | {"upscale": 3, "num_block": 2},
        EDSR_OPTIONS | {"num_feat": 256, "res_scale": 0.1},
        EDSR_OPTIONS | {"type": "RCAN", "upscale": 4, "num_group": 2, "squeeze_factor": 4},
        SWINIR_OPTIONS,
        SWINIR_OPTIONS | {"upsampler": "pixelshuffle", "depths": [2, 3], "num_heads": [2, 4]},
        SWINIR_OPTIONS | {"upsampler": "nearest+conv", "upscale": 4, "resi_connection": "3conv"},
    ],
)
def test_basicsr_checkpoint_loads_by_path(options, tmp_path):
    expected = build_network({"type": "PerView", "network": options}).eval()
    torch.save({"params": expected.network.state_dict()}, tmp_path / "any.pth")
    lf = torch.rand(1, 3, 1, 2, 7, 9)
    torch.testing.assert_close(load_network(tmp_path / "any.pth")(lf), expected(lf))
