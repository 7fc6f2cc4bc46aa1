"""Subclasses of `LFSRModel`, including the examples of docs/extending.md."""

import random

import pytest
import torch
from basicsr.utils.registry import MODEL_REGISTRY

from lfsr_plugin import LFError, load_network
from lfsr_plugin.archs import import_model_file
from lfsr_plugin.integration.model import LFSRModel
from tests.helpers.documentation import write_example_file
from tests.helpers.networks import EPI_RESNET_OPTIONS
from tests.helpers.pipelines import (
    assert_same_weights,
    load_saved_checkpoint,
    run_pipeline,
    write_train_options,
)

pytestmark = pytest.mark.usefixtures("restore_registries")

SHORT_RUN = ["datasets:val=~", "train:total_iter=6", f"network_g={EPI_RESNET_OPTIONS}"]
ADVERSARIAL_OPTIONS = [
    "model_type=AdversarialModel",
    "network_d={type: UNetDiscriminatorSN, num_in_ch: 1, num_feat: 2}",
    "train:optim_d={type: Adam, lr: 1e-2}",
    "train:gan_opt={type: GANLoss, gan_type: vanilla, loss_weight: 0.1}",
]


def train_model(directory, stores, model_class, *overrides, flags=()):
    if model_class.__name__ not in MODEL_REGISTRY:
        MODEL_REGISTRY.register(model_class)
    overrides = [*SHORT_RUN, f"model_type={model_class.__name__}", *overrides]
    return run_pipeline("train", write_train_options(directory, stores), *overrides, flags=flags)


def test_adversarial_model_trains_both_networks_and_resumes_exactly(tmp_path, stores):
    import_model_file(write_example_file(tmp_path, "adversarial.py"))
    model_class = MODEL_REGISTRY.get("AdversarialModel")
    directory = train_model(tmp_path, stores, model_class, *ADVERSARIAL_OPTIONS)
    expected_g, models = load_saved_checkpoint(directory), directory / "models"
    earlier_d, expected_d = (torch.load(models / f"net_d_{n}.pth")["params"] for n in (4, "latest"))
    assert not torch.equal(earlier_d["conv0.weight"], expected_d["conv0.weight"])
    assert "l_d_fake" in next(directory.glob("*.log")).read_text()
    plain = load_saved_checkpoint(train_model(tmp_path / "plain", stores, LFSRModel))
    assert not torch.equal(plain["params"]["stem.weight"], expected_g["params"]["stem.weight"])

    resume = f"path:resume_state={directory / 'training_states/4.state'}"
    train_model(tmp_path, stores, model_class, *ADVERSARIAL_OPTIONS, resume)
    assert_same_weights(load_saved_checkpoint(directory), expected_g)
    actual_d = torch.load(models / "net_d_latest.pth")["params"]
    torch.testing.assert_close(actual_d, expected_d, atol=0, rtol=0)
    assert len(list(directory.parent.glob("run_archived_*/models/net_d_latest.pth"))) == 1

    for override, message in [
        ("network_d:num_feat=4", "training state does not match the model: size mismatch"),
        ("train:gan_op={}", "unknown option train:gan_op; did you mean 'gan_opt'"),
        ("train:optim_d=~", "option train:optim_d is missing"),
        (f"path:pretrain_network_d={models / 'net_g_4.pth'}", "does not match network_d"),
    ]:
        with pytest.raises(LFError, match=message):
            train_model(tmp_path, stores, model_class, *ADVERSARIAL_OPTIONS, resume, override)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_extra_optimizer_gets_schedule_and_unscaled_gradient(tmp_path, stores, precision):
    class JointModel(LFSRModel):
        def init_training_settings(self):
            self.offset = torch.nn.Parameter(torch.zeros(()))
            self.optimizers.append(torch.optim.SGD([{"params": [self.offset], "lr": 6}], lr=1))

        def compute_losses(self, lq, output, gt):
            return {"l_sr": 1e-3 * (output - gt).abs().mean(), "l_offset": 0.25 * self.offset}

        def optimize_extra_networks(self, lq, sr, gt):
            assert (len(lq), sr.shape, sr.requires_grad) == (4, gt.shape, False)
            self.optimizers[-1].step()

    overrides = [f"train:precision={precision}", "train:pixel_opt=~", "train:accumulate=2"]
    state_path = train_model(tmp_path, stores, JointModel, *overrides) / "training_states/6.state"
    learning_rates = [1, 2, 3, 4 / 2, 5 / 2, 6 / 2]  # Six steps of warm-up, halved after the third.
    offset = torch.load(state_path)["extras"]["modules"]["offset"]
    assert offset == pytest.approx(-0.25 * sum(learning_rates))


def test_python_rng_in_step_resumes_exactly(tmp_path, stores):
    class RandomModel(LFSRModel):
        def feed_data(self, data):
            super().feed_data(data)
            self.gt = self.gt * random.random()

    expected = load_saved_checkpoint(train_model(tmp_path / "a", stores, RandomModel))
    train_model(tmp_path / "b", stores, RandomModel, "train:total_iter=3")
    directory = train_model(tmp_path / "b", stores, RandomModel, flags=["--auto_resume"])
    assert_same_weights(load_saved_checkpoint(directory), expected)


def test_edits_in_constructor_take_effect(tmp_path, stores):
    class EditingModel(LFSRModel):
        def __init__(self, opt):
            opt["network_g"]["num_feat"] = 16
            super().__init__(opt | {"train": opt["train"] | {"total_iter": 4}})
            torch.nn.init.ones_(self.net_g.stem.weight).requires_grad_(False)

    checkpoint = load_saved_checkpoint(directory := train_model(tmp_path, stores, EditingModel))
    assert checkpoint["lfsr"]["iter"] == 4
    network = load_network(directory / "models/net_g_latest.pth")
    assert network.options["num_feat"] == len(network.stem.weight) == 16
    assert (network.stem.weight == 1).all()


class SecondGeneratorOptimizer(LFSRModel):
    def init_training_settings(self):
        self.optimizer_g = torch.optim.Adam(self.net_g.parameters())


class ReplacedStep(LFSRModel):
    def optimize_parameters(self, current_iter):
        pass


class VectorLoss(LFSRModel):
    def compute_losses(self, lq, output, gt):
        return {"l_error": output - gt}


class NestedKey(LFSRModel):
    option_keys = ("train:optim_g:extra",)


@pytest.mark.parametrize(
    ("model_class", "message"),
    [
        (SecondGeneratorOptimizer, "optimizer_g may train only modules"),
        (ReplacedStep, "optimize_parameters must call the base method"),
        (VectorLoss, r"must return scalars, but l_error has shape \(2, 1, 3, 3, 16, 16\)"),
        (NestedKey, "option_keys cannot contain 'train:optim_g:extra'"),
    ],
)
def test_unsupported_subclass_raises(tmp_path, stores, model_class, message):
    with pytest.raises(LFError, match=message):
        train_model(tmp_path, stores, model_class)
