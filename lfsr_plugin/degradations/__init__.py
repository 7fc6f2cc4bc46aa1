"""Degradations that turn ground truth into network input."""

from lfsr_plugin.degradations.batch_rng import BatchRNG
from lfsr_plugin.degradations.pipeline import Degradation
from lfsr_plugin.degradations.registry import DegradationType, register

__all__ = ["BatchRNG", "Degradation", "DegradationType", "register"]
