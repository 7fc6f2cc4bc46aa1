"""The model subclasses of docs/extending.md under torchrun, and an error on one rank."""

import os
import subprocess
import time

import torch

from tests.end_to_end.test_launchers import run_process
from tests.helpers.documentation import write_example_file
from tests.helpers.networks import EPI_RESNET_OPTIONS
from tests.helpers.pipelines import (
    build_launcher_command,
    load_saved_checkpoint,
    run_pipeline,
    write_train_options,
)
from tests.helpers.trainers import GLOO_ON_LOOPBACK

FAILING_MODEL = """
import pathlib, torch

@MODEL_REGISTRY.register()
class FailingModel(AdversarialModel):
    def init_training_settings(self):
        torch.manual_seed(self.opt["rank"])  # Only the broadcast makes the discriminators equal.
        super().init_training_settings()

    def feed_data(self, data):
        if self.opt["rank"] == 1 and self.iteration == 4:
            pathlib.Path(__file__).with_name("failed").touch()
            raise OSError("No space left on device")
        super().feed_data(data)
"""


def test_distillation_example_resumes_exactly_on_two_ranks(tmp_path):
    model_file, option_file = (
        write_example_file(tmp_path, f"distillation.{s}") for s in ("py", "yml")
    )
    overrides = [
        f"path:experiments_root={tmp_path}",
        "train:total_iter=4",
        "datasets:val=~",
        "num_gpu=0",
    ]
    overrides += ["logger={print_freq: 1, save_checkpoint_freq: 2, use_tb_logger: false}"]
    argv, directory = (
        ["--model_file", model_file, "--force_yml", *overrides],
        tmp_path / "distillation",
    )
    run_process(build_launcher_command("train", option_file, *argv, world_size=2))
    assert "l_distill" in next(directory.glob("*.log")).read_text()
    expected = load_saved_checkpoint(directory)["params"]
    for path in (*directory.glob("models/*"), directory / "training_states/4.state"):
        path.unlink()
    run_process(build_launcher_command("train", option_file, "--auto_resume", *argv, world_size=2))
    assert not (directory / "models/net_g_2.pth").exists()
    torch.testing.assert_close(load_saved_checkpoint(directory)["params"], expected, atol=0, rtol=0)


def test_ranks_share_discriminator_until_error_on_rank_1_ends_both(
    tmp_path, stores, restore_registries
):
    model_file = write_example_file(tmp_path, "adversarial.py")
    model_file.write_text(model_file.read_text() + FAILING_MODEL)
    flags = ["--model_file", str(model_file)]
    overrides = [
        "model_type=FailingModel",
        "datasets:val=~",
        f"network_g={EPI_RESNET_OPTIONS}",
        "network_d={type: UNetDiscriminatorSN, num_in_ch: 1, num_feat: 2}",
        "train:optim_g={type: SGD, lr: 0.1}",
        "train:optim_d={type: SGD, lr: 1}",
        "train:gan_opt={type: GANLoss, gan_type: lsgan}",
    ]
    option_file = write_train_options(tmp_path / "ranks", stores)
    command = build_launcher_command(
        "train", option_file, *flags, "--force_yml", *overrides, world_size=2
    )
    environment = os.environ | GLOO_ON_LOOPBACK
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=200)
    assert time.time() - (tmp_path / "failed").stat().st_mtime < 25  # torchrun kills after 30 s.
    assert result.returncode == 1
    assert "error: No space left on device\n" in result.stderr
    assert "[rank0]: Traceback" not in result.stderr

    overrides += ["datasets:train:batch_size_per_gpu=4", "train:total_iter=4"]
    single = run_pipeline("train", write_train_options(tmp_path, stores), *overrides, flags=flags)
    for name in ("net_g_4.pth", "net_d_4.pth"):
        actual = torch.load(tmp_path / "ranks/experiments/run/models" / name)["params"]
        expected = torch.load(single / "models" / name)["params"]
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
