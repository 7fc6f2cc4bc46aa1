"""Converting option files to BasicSR's `opt`, and the validity of the bundled ones."""

from pathlib import Path

import pytest

from lfsr_plugin import LFError
from lfsr_plugin.archs import build_network
from lfsr_plugin.data.options import PairedOptions, SyntheticOptions
from lfsr_plugin.integration.launch import parse_arguments
from lfsr_plugin.integration.options import load_options
from lfsr_plugin.integration.yaml_loader import BUNDLED_OPTIONS_DIRECTORY
from lfsr_plugin.training.lr_scheduler import LRSchedule
from lfsr_plugin.training.objective import Objective
from lfsr_plugin.training.optimizers import build_optimizers
from lfsr_plugin.training.options import TrainOptions
from tests.helpers.pipelines import run_pipeline, write_train_options


@pytest.mark.parametrize("package", ["wandb", "tensorboard"])
def test_logger_with_missing_package_raises(tmp_path, stores, monkeypatch, package):
    monkeypatch.setattr("lfsr_plugin.integration.options.find_spec", lambda name: name != package)
    option_file = write_train_options(tmp_path, stores, logger={"wandb": {"project": "a"}})
    with pytest.raises(LFError, match=f"pip install {package}"):
        run_pipeline("train", option_file)


@pytest.mark.parametrize(("num_gpu", "device"), [("auto", "mps"), (1, "mps"), (0, "cpu")])
def test_mps_is_selected_without_cuda(monkeypatch, num_gpu, device):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    args = parse_arguments(["-opt", "train_demo", "--force_yml", f"num_gpu={num_gpu}"])
    opt = load_options(args, Path(), is_train=True)
    assert (opt["device"], opt["num_gpu"]) == (device, 0)


@pytest.mark.parametrize(
    "path", sorted(BUNDLED_OPTIONS_DIRECTORY.glob("*.yml")), ids=lambda path: path.stem
)
def test_bundled_option_file_is_valid(path):
    is_train = path.stem.startswith("train")
    opt = load_options(parse_arguments(["-opt", str(path)]), Path(), is_train)
    for entry in opt["datasets"].values():
        (SyntheticOptions if entry["type"] == "LFSyntheticDataset" else PairedOptions).parse(entry)
    if not opt["network_g"]:
        assert opt["path"]["pretrain_network_g"]
    elif opt["network_g"]["type"] not in ("ShearAttention", "BasicLFSRNet"):  # These need files.
        assert build_network(opt["network_g"]).upscale == opt["scale"]
    if is_train:
        options = TrainOptions.parse(opt["train"])
        Objective(options).validate_shape((1, 1, 2, 2, 8, 8))
        optimizers = build_optimizers(build_network({"type": "EPIResNet"}), options)
        assert LRSchedule(optimizers, options).advance_to(2)[0]["lr"] > 0
