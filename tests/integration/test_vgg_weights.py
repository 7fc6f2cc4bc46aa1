"""BasicSR's `PerceptualLoss` with a VGG file in the format of PyTorch before 1.6."""

import os
from pathlib import Path

import pytest
import torch
from basicsr.archs import vgg_arch

from lfsr_plugin import LFError
from tests.helpers.pipelines import run_pipeline, write_train_options

PERCEPTUAL_LOSS = "train:perceptual_opt={type: PerceptualLoss, layer_weights: {conv1_1: 1}}"


class DirectoryCreator:
    def __reduce__(self):
        return os.mkdir, ("created",)


def build_small_vgg(pretrained=False):
    return torch.nn.ModuleDict({"features": torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3))})


def test_legacy_vgg_file_loads_without_running_code(tmp_path, stores, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(vgg_arch.vgg, "vgg19", build_small_vgg)
    path = Path(vgg_arch.VGG_PRETRAIN_PATH)
    path.parent.mkdir(parents=True)
    weights = {key: 0 * tensor for key, tensor in build_small_vgg().state_dict().items()}
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    option_file = write_train_options(tmp_path, stores)
    overrides = [PERCEPTUAL_LOSS, "train:total_iter=2", "datasets:val=~"]
    directory = run_pipeline("train", option_file, *overrides)
    assert "l_percep: 0.0000e+00" in next(directory.glob("*.log")).read_text()

    torch.save(weights | {"code": DirectoryCreator()}, path, _use_new_zipfile_serialization=False)
    with pytest.raises(LFError, match=r"cannot load .*vgg19"):
        run_pipeline("train", option_file, *overrides)
    assert not Path("created").exists()
