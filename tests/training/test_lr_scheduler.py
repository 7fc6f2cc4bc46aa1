"""Learning-rate schedules and the warm-up."""

import pytest
import torch

from lfsr_plugin.archs import build_network
from lfsr_plugin.training.lr_scheduler import LRSchedule
from lfsr_plugin.training.optimizers import build_optimizers
from lfsr_plugin.training.options import TrainOptions
from tests.helpers.networks import EPI_RESNET_OPTIONS
from tests.helpers.trainers import ADAM, make_trainer


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (
            {"type": "MultiStepLR", "milestones": [2, 5], "gamma": 0.5},
            [0.25, 0.5, 0.375, 0.5, 0.5, 0.25],
        ),
        ({"type": "StepLR", "step_size": 2, "gamma": 0.5}, [0.25, 0.5, 0.375, 0.5, 0.25, 0.25]),
        ({"type": "LinearDecayLR"}, [0.25, 0.45, 0.6, 0.7, 0.6, 0.5]),
    ],
)
def test_warmup_scales_schedule(scheduler, expected):
    trainer, lr_factors = make_trainer(scheduler=scheduler, warmup_iter=4), []
    for step in range(1, 7):
        trainer.update_learning_rate(step)
        lr_factors.append(float(trainer.optimizers[0].param_groups[0]["lr"]) / ADAM["lr"])
    assert lr_factors == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "arguments", "implicit_arguments"),
    [
        ("CosineAnnealingLR", {"eta_min": 1e-4}, {"T_max": 10}),
        ("CosineAnnealingWarmRestarts", {"T_0": 3}, {}),
        ("ExponentialLR", {"gamma": 0.9}, {}),
        ("PolynomialLR", {"power": 2}, {"total_iters": 10}),
        ("OneCycleLR", {"max_lr": 0.01, "anneal_strategy": "linear"}, {"total_steps": 10}),
    ],
)
def test_torch_schedulers_match_standard_loop(name, arguments, implicit_arguments):
    trainer = make_trainer(EPI_RESNET_OPTIONS, scheduler={"type": name, **arguments})
    optimizer = torch.optim.Adam([torch.zeros(1)], ADAM["lr"])
    scheduler_class = getattr(torch.optim.lr_scheduler, name)
    scheduler = scheduler_class(optimizer, **arguments, **implicit_arguments)
    for step in range(1, 11):
        trainer.update_learning_rate(step)
        (actual,), (expected,) = trainer.optimizers[0].param_groups, optimizer.param_groups
        assert float(actual["lr"]) == pytest.approx(expected["lr"])
        assert actual["betas"] == pytest.approx(expected["betas"])
        optimizer.step()
        scheduler.step()


def test_quoted_numbers_are_parsed():
    options = TrainOptions.parse(
        {
            "total_iter": "9",
            "optim_g": {"type": "Adam", "lr": "2e-4"},
            "scheduler": {"type": "MultiStepLR", "milestones": ["3"]},
        }
    )
    (optimizer,) = build_optimizers(build_network({"type": "EPIResNet", "num_block": "1"}), options)
    assert optimizer.defaults["lr"] == 2e-4
    assert LRSchedule([optimizer], options).advance_to(4) == [{"lr": pytest.approx(2e-5)}]
