import json
import logging

import numpy as np
import pytest
import torch

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.checkpoints.checkpoint import make_checkpoint_content, save_checkpoint
from lfsr_plugin.inference.export import export_onnx
from lfsr_plugin.inference.options import InferenceOptions
from lfsr_plugin.inference.predictor import Predictor
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.networks import (
    DISTGSSR_OPTIONS,
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    LFT_OPTIONS,
    SAMSSR_OPTIONS,
    build_random_network,
)
from tests.helpers.pipelines import run_cli

onnxruntime = pytest.importorskip("onnxruntime")


class FixedBatchNetwork(LFNetwork):
    def forward(self, lf):
        return torch.stack([2 * lf[index] for index in range(len(lf))])


@pytest.mark.parametrize("options", [INTERNET_OPTIONS, SAMSSR_OPTIONS, EPI_RESNET_OPTIONS])
def test_exported_model_has_dynamic_height_and_width(tmp_path, options):
    network, lf = build_random_network(options), torch.rand(1, 1, 3, 3, 5, 50)
    export_onnx(network, tmp_path / "net.onnx", (3, 3))
    (sr,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"lq": lf.numpy()})
    np.testing.assert_allclose(sr, network(lf).detach(), atol=1e-5)


@pytest.mark.parametrize("options", [DISTGSSR_OPTIONS, LFT_OPTIONS])
def test_exported_model_includes_mirror_padding(tmp_path, options):
    network = build_random_network(options)
    grid = network.grid if network.fixed_grid else (2, 3)
    lf = torch.rand(1, 1, *grid, 9, 50).numpy()
    assert export_onnx(network, tmp_path / "net.onnx", grid).has_dynamic_batch
    (sr,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"lq": lf})
    predictor = Predictor(network, InferenceOptions(mend_parallax=False))
    np.testing.assert_allclose(sr[0, 0], predictor(lf[0, 0, ..., None])[..., 0], atol=1e-5)


def test_export_command_writes_rgb_model_with_dynamic_batch_and_metadata(tmp_path):
    network = build_random_network(EPI_RESNET_OPTIONS | {"type": "CaptureNet", "chroma_block": 1})
    save_checkpoint(tmp_path / "net.pth", make_checkpoint_content(network))
    run_cli("export", tmp_path / "net.pth", tmp_path / "net.onnx", "--views", "2x3")

    session, lf = onnxruntime.InferenceSession(tmp_path / "net.onnx"), torch.rand(4, 3, 2, 3, 7, 10)
    (sr,) = session.run(None, {"lq": lf.numpy()})
    np.testing.assert_allclose(sr, network(lf).detach(), atol=1e-5)
    assert session.get_inputs()[0].shape == ["batch", 3, 2, 3, "height", "width"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["scale"], metadata["views"], metadata["colour"]) == ("2", "2x3", "RGB")
    assert json.loads(metadata["network"]) == network.options
    assert str(REPOSITORY_ROOT).encode() not in (tmp_path / "net.onnx").read_bytes()


def test_export_logs_no_warnings(tmp_path, caplog):
    export_onnx(build_random_network(SAMSSR_OPTIONS), tmp_path / "net.onnx")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_network_that_iterates_over_batch_is_exported_with_batch_size_1(tmp_path):
    assert not export_onnx(FixedBatchNetwork(1), tmp_path / "net.onnx").has_dynamic_batch
    (lq,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").get_inputs()
    assert lq.shape == [1, 1, 5, 5, "height", "width"]
