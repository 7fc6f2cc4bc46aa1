"""Losses for light fields."""

from lfsr_plugin.losses.base import LOSSES, LFLoss, register
from lfsr_plugin.losses.losses import EpipolarGradientLoss, FourierLoss, LumaChromaLoss

__all__ = ["LOSSES", "EpipolarGradientLoss", "FourierLoss", "LFLoss", "LumaChromaLoss", "register"]
