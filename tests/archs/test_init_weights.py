"""`LFNetwork.init_weights` and the option `train:quick_start`, which calls it."""

import pytest
import torch

from lfsr_plugin import LFError, load_network
from lfsr_plugin.archs import build_network
from lfsr_plugin.lightfield.resize import upsample
from lfsr_plugin.training.network_builder import build_network_from_options
from tests.helpers.networks import INTERNET_OPTIONS, SAMSSR_OPTIONS
from tests.helpers.pipelines import load_saved_checkpoint, run_pipeline, write_train_options


def upsample_nearest(lf, scale):
    return lf.repeat_interleave(scale, -1).repeat_interleave(scale, -2)


@pytest.mark.parametrize(
    ("options", "interpolate"), [(SAMSSR_OPTIONS, upsample), (INTERNET_OPTIONS, upsample_nearest)]
)
def test_initialized_network_equals_interpolation(options, interpolate):
    network, lf = build_network(options), torch.rand(1, 1, 3, 3, 6, 7)
    network.init_weights()
    torch.testing.assert_close(network(lf), interpolate(lf, 2))


@pytest.mark.parametrize("options", [SAMSSR_OPTIONS, INTERNET_OPTIONS])
def test_quick_start_freezes_projection_and_keeps_state_dict_keys(tmp_path, stores, options):
    option_file = write_train_options(tmp_path, stores, network_g=options)
    run_directory = run_pipeline("train", option_file, "train:quick_start=true")
    first, last = (load_saved_checkpoint(run_directory, label)["params"] for label in (4, "latest"))
    assert torch.equal(first["project.weight"], last["project.weight"])
    assert not torch.equal(first["expand.weight"], last["expand.weight"])
    assert last.keys() == build_network(options).state_dict().keys()


def test_appending_groups_to_trained_samssr_preserves_output(tmp_path, stores):
    path = run_pipeline("train", write_train_options(tmp_path, stores)) / "models/net_g_latest.pth"
    opt = {"scale": 2, "is_train": True, "train": {"quick_start": True}}
    opt["path"] = {"pretrain_network_g": str(path), "strict_load_g": False}
    extended = build_network_from_options(opt | {"network_g": SAMSSR_OPTIONS | {"num_group": 3}})
    lf = torch.rand(1, 1, 3, 3, 6, 7)
    torch.testing.assert_close(extended(lf), load_network(path)(lf))


def test_changing_quick_start_on_resume_raises(tmp_path, stores):
    option_file = write_train_options(tmp_path, stores)
    run_pipeline("train", option_file, "train:total_iter=4")
    with pytest.raises(LFError, match="quick_start"):
        run_pipeline("train", option_file, "train:quick_start=true", flags=["--auto_resume"])
