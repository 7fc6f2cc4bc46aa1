"""Networks defined in a user's file. The checkouts are stubs with the interfaces of BasicLFSR."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lfsr_plugin import LFError, load_network, upscale
from lfsr_plugin.archs import ARCHS, basiclfsr, build_network, import_model_file, model_files
from lfsr_plugin.checkpoints.checkpoint import make_checkpoint_content, save_checkpoint
from tests.helpers.light_fields import make_random_array
from tests.helpers.pipelines import run_pipeline, write_train_options

BASICLFSR_MODEL_TEMPLATE = """
import torch
{imports}

def LF_interpolate():  # Model files of both toolboxes may define this.
    pass

class get_model(torch.nn.Module):
    def __init__(self, args):
        super().__init__()
        self.scale, self.gain = args.scale_factor, torch.nn.Parameter(torch.ones(1))

    def forward(self, x, info):
        out = self.gain * x.repeat_interleave(self.scale, -1).repeat_interleave(self.scale, -2)
        return {result}
"""
NEAREST_SOURCE = """
from torch import nn
from lfsr_plugin.archs import LFNetwork, register

@register
class Nearest(LFNetwork):
    def __init__(self, upscale: int = 4):
        super().__init__(upscale)
        self.mix = nn.Linear(1, 1)

    def forward(self, lf):
        lf = lf.repeat_interleave(self.upscale, -1).repeat_interleave(self.upscale, -2)
        return self.mix(lf[..., None])[..., 0]
"""
MIXED_ARGUMENTS_SOURCE = """
import enum, pathlib
from collections.abc import Sequence
from torch import nn
from lfsr_plugin.archs import LFNetwork, register

class Mode(enum.Enum):
    FAST = "fast"

@register
class Custom(LFNetwork):
    def __init__(self, *args, act=nn.GELU, norm=nn.Identity(), mode: Mode = Mode.FAST, label="3",
                 width: int = None, sizes: Sequence[int] = (1,), file: pathlib.Path = None,
                 **kwargs):
        super().__init__(2)
        self.received = act, mode, label, width, list(sizes), file, kwargs
        self.mix = nn.Linear(1, kwargs.get("depth", 1))
        if isinstance(sizes, list):
            sizes.append(9)
"""
TYPE_CHECKING_SOURCE = """
from typing import TYPE_CHECKING
from lfsr_plugin.archs import LFNetwork, register

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

@register
class Custom(LFNetwork):
    def __init__(self, upscale: int = 2, sizes: Sequence[int] = (1,), file: Path | None = None):
        super().__init__(upscale)
        self.received = upscale, sizes, file
"""
FUTURE_IMPORT = "from __future__ import annotations"
ADAM_OVERRIDE = "train:optim_g={type: Adam, lr: 0.01}"


@pytest.fixture(params=["SR", "SSR"])
def model_file(request, tmp_path, monkeypatch):
    """A model file in a checkout of BasicLFSR (SR) or BasicLFSR-plus (SSR)."""
    monkeypatch.delitem(model_files.MODEL_MODULES, "Tiny", raising=False)
    path = tmp_path / "checkout/model" / request.param / "Tiny.py"
    path.parent.mkdir(parents=True)
    (tmp_path / "checkout/option.py").write_text(
        "import argparse; args = argparse.ArgumentParser().parse_args()"
    )
    imports, result = ("import option", "{'SR': out}") if request.param == "SSR" else ("", "out")
    path.write_text(BASICLFSR_MODEL_TEMPLATE.format(imports=imports, result=result))
    return path


@pytest.fixture
def custom_file(tmp_path):
    """The path for a file that registers `Custom`, which is unregistered after the test."""
    yield tmp_path / "custom.py"
    ARCHS.pop("Custom", None)


@pytest.mark.parametrize(
    ("name", "grid_size"), [("Tiny_3x3_2x_model.pth", 3), ("Tiny_2x_SSR_epoch_80_model.pth", 5)]
)
def test_published_checkpoint_loads_only_with_model_file(tmp_path, model_file, name, grid_size):
    path, lf = tmp_path / name, make_random_array(grid_size, grid_size, 20, 9, 1, dtype="f4")
    torch.save({"epoch": 1, "state_dict": {"module.gain": torch.tensor([0.5])}}, path)
    with pytest.raises(LFError, match="--model_file"):
        load_network(path)
    sr = upscale(lf, load_network(path, model_file=model_file))
    np.testing.assert_allclose(sr, 0.5 * lf.repeat(2, 2).repeat(2, 3), atol=1e-6)


@pytest.mark.parametrize("statement", ["self.scale, self.gain =", "out = self.gain"])
def test_failure_in_model_is_one_line_with_file_and_cause(model_file, statement):
    failure = "assert False, 'no CUDA' + chr(10) + 'second line'"
    model_file.write_text(model_file.read_text().replace(statement, f"{failure}; {statement}"))
    import_model_file(model_file)
    with pytest.raises(LFError, match=r"Tiny\.py failed in line \d+.*AssertionError: no CUDA\Z"):
        network = build_network({"type": "BasicLFSRNet", "model": "Tiny"})
        upscale(make_random_array(5, 5, 6, 7, 3), network)


def test_parse_checkpoint_name_keeps_task_suffix_of_model_name():
    options = basiclfsr.parse_checkpoint_name(Path("EPIT_SSR_4x_SSR_epoch_80_model.pth"))
    assert options == {"type": "BasicLFSRNet", "model": "EPIT_SSR", "upscale": 4}


def test_adapter_checkpoint_stores_model_name_without_path(tmp_path, stores, model_file):
    options = {"type": "BasicLFSRNet", "model": "Tiny", "ang_res": 3, "upscale": 2}
    option_file = write_train_options(tmp_path, stores, network_g=options)
    with pytest.raises(LFError, match="--model_file"):
        run_pipeline("train", option_file)
    flags = ["--model_file", str(model_file)]
    run_directory = run_pipeline("train", option_file, ADAM_OVERRIDE, flags=flags)
    trained = load_network(run_directory / "models/net_g_latest.pth")
    assert trained.options == options and trained.network.gain != 1


def test_network_from_model_file_trains_and_upscales(tmp_path, stores):
    (tmp_path / "nearest.py").write_text(NEAREST_SOURCE)
    option_file = write_train_options(tmp_path, stores, network_g={"type": "Nearest", "upscale": 2})
    flags = ["--model_file", str(tmp_path / "nearest.py")]
    run_directory = run_pipeline("train", option_file, ADAM_OVERRIDE, flags=flags)
    sr = upscale(make_random_array(4, 4, 5, 6, 3), run_directory / "models/net_g_latest.pth")
    assert sr.shape == (4, 4, 10, 12, 3)


@pytest.mark.parametrize("header", [FUTURE_IMPORT, ""])
def test_constructor_arguments_round_trip_through_checkpoint(tmp_path, custom_file, header):
    custom_file.write_text(header + MIXED_ARGUMENTS_SOURCE)
    import_model_file(custom_file)
    path = tmp_path / "network.pth"
    for arguments in ({}, {"depth": 3, "mode": "fast", "sizes": [2], "file": "a.txt"}):
        network = build_network({"type": "Custom", **copy.deepcopy(arguments)})
        save_checkpoint(path, make_checkpoint_content(network))
        assert torch.load(path)["lfsr"]["network"]["type"] == "Custom"
        assert load_network(path).received == network.received
    with pytest.raises(LFError, match="cannot store the argument act"):
        make_checkpoint_content(type(network)(act=torch.nn.ReLU))

    # The first files of format version 1 store all arguments unfiltered.
    options = {"type": "Custom", "args": (), "act": torch.nn.GELU, "norm": torch.nn.Identity()}
    options |= {"kwargs": {"depth": 3}}
    torch.save({"params": network.state_dict(), "lfsr": {"network": options}}, path)
    assert torch.equal(load_network(path).mix.weight, network.mix.weight)


@pytest.mark.parametrize("header", [FUTURE_IMPORT, ""])
def test_annotations_imported_under_type_checking_are_accepted(tmp_path, custom_file, header):
    if not header and sys.version_info < (3, 14):
        pytest.skip("requires deferred evaluation of annotations")
    custom_file.write_text(header + TYPE_CHECKING_SOURCE)
    import_model_file(custom_file)
    network = build_network({"type": "Custom", "upscale": "3", "sizes": [2], "file": "a.txt"})
    save_checkpoint(tmp_path / "network.pth", make_checkpoint_content(network))
    assert load_network(tmp_path / "network.pth").received == (3, [2], "a.txt")


def test_import_error_is_reported_and_sys_state_is_restored(custom_file):
    custom_file.write_text("import sys; sys.path.append('extra'); import absent_package")
    original = list(sys.path), list(sys.argv)
    with pytest.raises(LFError, match="No module named 'absent_package'"):
        import_model_file(custom_file)
    assert (sys.path, sys.argv) == original
