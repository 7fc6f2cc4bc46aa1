"""Trainers, batches and settings for tests of training."""

import sys

import torch

from lfsr_plugin.data.options import DatasetOptions
from lfsr_plugin.training.options import TrainOptions
from lfsr_plugin.training.trainer import Trainer
from tests.helpers.networks import SAMSSR_OPTIONS, build_random_network

ADAM = {"type": "Adam", "lr": 1e-3}
GLOO_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}


def make_trainer(network=SAMSSR_OPTIONS, device="cpu", **train_options):
    """Return a seeded x2 trainer for `network`, which is a module or a `network_g` entry."""
    torch.manual_seed(0)
    network = build_random_network(network) if isinstance(network, dict) else network
    defaults = {"total_iter": 10, "optim_g": ADAM, "pixel_opt": {"type": "L1Loss"}}
    options = TrainOptions(**defaults | train_options)
    return Trainer(network.to(device), options, DatasetOptions(scale=2))


def make_batch(size=4, seed=1, grid=(3, 3), channels=1):
    """Return `[lq, gt]`: random batches with 8x8 and 16x16 pixels per view."""
    generator = torch.Generator().manual_seed(seed)
    return [torch.rand(size, channels, *grid, n, n, generator=generator) for n in (8, 16)]


def get_trainer_state(trainer):
    """Return every tensor that a step updates, in nested containers."""
    modules = filter(None, (trainer.network, trainer.ema, trainer.objective))
    optimizer_states = [optimizer.state_dict()["state"] for optimizer in trainer.optimizers]
    return [module.state_dict() for module in modules], optimizer_states


def compute_gradient(trainer):
    """Run one step on the default batch, and return the flat gradient."""
    trainer.step(*make_batch())
    return trainer.gradients.flat.cpu()
