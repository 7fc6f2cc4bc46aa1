import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from lfsr_plugin import LFError
from lfsr_plugin.lightfield.augment import ORIENTATION_COUNT, apply_orientation
from lfsr_plugin.losses import EpipolarGradientLoss, FourierLoss
from tests.helpers.networks import EPI_RESNET_OPTIONS
from tests.helpers.pipelines import (
    assert_same_weights,
    load_saved_checkpoint,
    run_pipeline,
    write_train_options,
)
from tests.helpers.trainers import make_batch, make_trainer

SHAPE = (2, 1, 3, 4, 5, 6)
TRAINABLE_LOSS_SOURCE = """
import torch
from lfsr_plugin.losses import LFLoss, register

@register
class LaplaceLoss(LFLoss):
    def __init__(self, views: int):
        super().__init__()
        self.log_scale = torch.nn.Parameter(torch.zeros(views, views))

    def forward(self, pred, target):
        error = (pred - target).abs().mean((0, 1, 4, 5))
        return (error / self.log_scale.exp() + self.log_scale).mean()
"""


def assert_step_uses_losses(trainer, compute_losses):
    """Assert that one step has the gradient and the log of `compute_losses(sr, gt)`."""
    (lq, gt), parameters = make_batch(), list(trainer.network.parameters())
    losses = compute_losses(trainer.network(lq), gt)
    gradients = torch.autograd.grad(sum(losses.values()), parameters)
    trainer.step(lq, gt)
    torch.testing.assert_close(trainer.gradients.flat, torch.cat([g.flatten() for g in gradients]))
    expected = {name: loss.item() for name, loss in losses.items()}
    assert trainer.pop_log() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("axis", [2, 3, 4, 5])
def test_epipolar_loss_of_ramp_is_quarter_of_slope(axis):
    gt = torch.rand(SHAPE)
    ramp = 0.3 + 0.1 * torch.ones(SHAPE).cumsum(axis)
    assert EpipolarGradientLoss()(gt + ramp, gt) == pytest.approx(0.025, abs=1e-6)


@pytest.mark.parametrize(("angular", "axes"), [(False, (4, 5)), (True, (2, 3, 4, 5))])
def test_fourier_loss_matches_numpy(angular, axes):
    sr, gt = torch.rand(2, *SHAPE)
    spectra = [np.fft.fftn(lf.numpy(), axes=axes, norm="ortho") for lf in (sr, gt)]
    assert FourierLoss(angular)(sr, gt) == pytest.approx(np.abs(np.subtract(*spectra)).mean())


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, ORIENTATION_COUNT - 1))
def test_losses_are_orientation_invariant_with_zero_gradient_at_target(rows, columns, orientation):
    sr, gt = torch.rand(2, 1, 3, rows, columns, 5, 6)
    for loss in (EpipolarGradientLoss(), FourierLoss(), FourierLoss(angular=True)):
        actual = loss(apply_orientation(sr, orientation), apply_orientation(gt, orientation))
        torch.testing.assert_close(actual, loss(sr, gt))
        exact = gt.clone().requires_grad_()
        assert not torch.autograd.grad(loss(exact, gt), exact)[0].any()


def test_losses_are_weighted_summed_and_logged_by_name():
    losses = {
        "epi": {"type": "EpipolarGradientLoss", "loss_weight": 0.5},
        "square": {"type": "MSELoss", "loss_weight": "3"},
        "disabled": None,
    }
    assert_step_uses_losses(
        make_trainer(EPI_RESNET_OPTIONS, losses=losses),
        lambda sr, gt: {
            "l_pix": (sr - gt).abs().mean(),
            "l_epi": 0.5 * EpipolarGradientLoss()(sr, gt),
            "l_square": 3 * (sr - gt).square().mean(),
        },
    )


@pytest.mark.parametrize("key", ["perceptual_opt", "losses"])
def test_perceptual_loss_receives_luma_as_rgb_and_stays_frozen(monkeypatch, key):
    from basicsr.losses.basic_loss import PerceptualLoss

    vgg = torch.nn.Module()
    vgg.features = torchvision.models.vgg.make_layers([4, 4])
    monkeypatch.setattr(torchvision.models.vgg, "vgg19", lambda pretrained: vgg)
    arguments = {"layer_weights": {"conv1_2": 1}, "perceptual_weight": 0.5, "style_weight": 2}
    options = {"type": "PerceptualLoss", **arguments}
    overrides = {key: {"vgg": options} if key == "losses" else options}
    trainer = make_trainer(EPI_RESNET_OPTIONS, pixel_opt=None, **overrides)
    names = ("l_vgg", "l_vgg_style") if key == "losses" else ("l_percep", "l_style")

    def compute_losses(*light_fields):
        images = [lf.reshape(-1, 1, 16, 16).repeat(1, 3, 1, 1) for lf in light_fields]
        return dict(zip(names, PerceptualLoss(**arguments)(*images), strict=True))

    assert_step_uses_losses(trainer, compute_losses)
    assert not trainer.state_dict()["losses"]["trained"]


@pytest.mark.parametrize("optimizer", ["Adam", "Muon"])
def test_loss_parameters_are_trained_and_resumed(tmp_path, stores, optimizer):
    (tmp_path / "loss.py").write_text(TRAINABLE_LOSS_SOURCE)
    flags = ["--model_file", str(tmp_path / "loss.py"), "--auto_resume"]
    base_overrides = [f"train:optim_g={{type: {optimizer}, lr: 0.01}}", "datasets:val=~"]
    overrides = [*base_overrides, "train:losses:laplace={type: LaplaceLoss, views: 3}"]
    option_files = [
        write_train_options(tmp_path / name, stores, network_g=EPI_RESNET_OPTIONS)
        for name in ("uninterrupted", "resumed")
    ]
    run_pipeline("train", option_files[1], *overrides, "train:total_iter=4", flags=flags)
    with pytest.raises(LFError, match=r"has the loss parameters l_laplace\.loss\.log_scale"):
        run_pipeline("train", option_files[1], *base_overrides, flags=flags)
    directories = [run_pipeline("train", file, *overrides, flags=flags) for file in option_files]
    assert_same_weights(*map(load_saved_checkpoint, directories))
    uninterrupted, resumed = (
        torch.load(directory / "training_states/12.state")["losses"] for directory in directories
    )
    torch.testing.assert_close(resumed, uninterrupted, atol=0, rtol=0)
    assert (resumed["trained"]["l_laplace.loss.log_scale"] < -0.005).all()
