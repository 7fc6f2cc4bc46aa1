"""Single training steps: non-finite gradients, precision, accumulation and micro-batches."""

import copy

import pytest
import torch

from lfsr_plugin import LFError
from lfsr_plugin.training.trainer import Trainer
from tests.helpers.environment import requires_gpu
from tests.helpers.networks import (
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    SAMSSR_OPTIONS,
    SHEAR_ATTENTION_OPTIONS,
    build_random_network,
)
from tests.helpers.trainers import compute_gradient, get_trainer_state, make_batch, make_trainer


class ChannelsLastBatchNorm(torch.nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.flatten(0, -2)).view(x.shape)


@pytest.mark.parametrize("corrupted_index", [0, 1], ids=["lq", "gt"])
@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "AdamW", "weight_decay": 0.1},
        {"type": "Adam", "foreach": True},
        {"type": "Muon", "weight_decay": 0.1},
        {"type": "SGD", "momentum": 0.9, "weight_decay": 0.1},
        {"type": "Rprop"},
    ],
)
def test_non_finite_step_changes_no_state(corrupted_index, optimizer):
    network = build_random_network(EPI_RESNET_OPTIONS)
    network.stem = torch.nn.Sequential(network.stem, ChannelsLastBatchNorm(8))
    options = {"ema_decay": 0.5, "optim_g": optimizer | {"lr": 0.01}}
    trainer, reference = (make_trainer(copy.deepcopy(network), **options) for _ in range(2))
    corrupted_batch = make_batch()
    corrupted_batch[corrupted_index][0, 0, 0, 0, 0, 0] = torch.nan
    for _ in range(3):  # Covers the first step, and later ones that have momentum.
        trainer.step(*corrupted_batch)
        trainer.step(*make_batch())
        reference.step(*make_batch())
    actual, expected = get_trainer_state(trainer), get_trainer_state(reference)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert trainer.pop_log() == reference.pop_log() | {"non_finite_steps": 3}


def test_consecutive_non_finite_steps_raise():
    trainer, (lq, gt) = make_trainer(EPI_RESNET_OPTIONS), make_batch(1)
    for _ in range(50):
        trainer.step(lq, gt * torch.inf)
    with pytest.raises(LFError, match="NaN or infinite for 50 steps"):
        trainer.pop_log()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
@pytest.mark.parametrize("network", [SAMSSR_OPTIONS, INTERNET_OPTIONS, SHEAR_ATTENTION_OPTIONS])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"accumulate": 2}, 1e-5),
        ({"checkpointing": True}, 1e-6),
        ({"precision": "bf16"}, 0.1),
        ({"precision": "fp16"}, 0.02),
    ],
)
def test_speed_and_memory_options_preserve_gradient(device, network, options, tolerance):
    reference, trainer = make_trainer(network), make_trainer(network, device, **options)
    reference.dataset_options.use_rot = trainer.dataset_options.use_rot = False
    expected = compute_gradient(reference)
    relative_error = (compute_gradient(trainer) - expected).norm() / expected.norm()
    assert relative_error < max(tolerance, 1e-2 * (device == "cuda"))
    assert relative_error > 1e-5 or "precision" not in options


@pytest.mark.parametrize("network", [SAMSSR_OPTIONS, INTERNET_OPTIONS, EPI_RESNET_OPTIONS])
def test_checkpointing_reduces_saved_activations(network):
    def measure_saved_bytes(checkpointing):
        trainer = make_trainer(network | {"num_block": 8}, checkpointing=checkpointing)
        storages = {}

        def record_storage(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
            trainer.step(*make_batch())
        return sum(storage.nbytes() for storage in storages.values())

    assert measure_saved_bytes(True) < 0.6 * measure_saved_bytes(False)


@pytest.mark.parametrize(
    ("batch_size", "reduction", "has_batch_norm", "expected_sizes"),
    [
        (6, "mean", False, [2, 2, 2]),
        (3, "mean", False, [1, 1, 1]),
        (6, "sum", False, [6]),
        (6, "mean", True, [6]),
    ],
)
def test_cpu_splits_large_batch_only_if_gradient_is_preserved(
    batch_size, reduction, has_batch_norm, expected_sizes
):
    trainer = make_trainer(EPI_RESNET_OPTIONS, pixel_opt={"type": "L1Loss", "reduction": reduction})
    network = trainer.network
    if has_batch_norm:
        network.stem = torch.nn.Sequential(network.stem, ChannelsLastBatchNorm(8))
        trainer = Trainer(network, trainer.options, trainer.dataset_options)
    lq, gt = (torch.rand(batch_size, 1, 3, 3, size, size) for size in (50, 100))
    loss = torch.nn.functional.l1_loss(network(lq), gt, reduction=reduction)
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*network.parameters()])])
    sizes = []
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    trainer.step(lq, gt)
    assert sizes == expected_sizes
    assert (trainer.gradients.flat - expected).norm() < 1e-4 * expected.norm()
    assert trainer.pop_log()["l_pix"] == pytest.approx(loss.item(), rel=1e-4)


def test_clip_grad_norm_limits_gradient_norm():
    assert compute_gradient(make_trainer()).norm() > 1e-2
    assert compute_gradient(make_trainer(clip_grad_norm=1e-3)).norm() == pytest.approx(1e-3)
