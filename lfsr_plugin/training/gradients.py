"""One flat gradient buffer, so that reducing, checking and clipping are one operation each.

It replaces DistributedDataParallel, which rebuilds its buckets after the first step and therefore
rounds differently in a resumed run. These networks are too small to benefit from its overlap of
communication and computation.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lfsr_plugin.training import distributed

_INITIAL_LOSS_SCALE = 2.0**16
_GROWTH_INTERVAL = 2000  # Consecutive finite steps after which the loss scale doubles.


class GradientBuffer:
    """Makes each parameter's `grad` a view of the 1-D tensor `flat`.

    Args:
        parameters: The trainable parameters.
        use_loss_scaling: Whether to scale the loss for fp16, by `GradScaler`'s algorithm. That
            class keeps state in Python, which a failed graph capture would leave inconsistent.
    """

    def __init__(self, parameters: Sequence[Tensor], use_loss_scaling: bool) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes))
        for parameter, gradient in zip(parameters, self.flat.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        self.use_loss_scaling = use_loss_scaling
        self.loss_scale = self.flat.new_full((), _INITIAL_LOSS_SCALE if use_loss_scaling else 1)
        self._growth_tracker = self.flat.new_zeros(())

    def zero_grad(self) -> None:
        """Set all gradients to zero, in place."""
        self.flat.zero_()

    def backward(self, loss: Tensor) -> None:
        """Accumulate the gradient of the scaled `loss`."""
        (loss * self.loss_scale).backward()
        # A non-finite loss makes the gradient NaN, which `all_reduce` propagates to all ranks.
        self.flat[0].add_(0 * loss.detach())

    def all_reduce(self) -> None:
        """Average the gradient over all ranks."""
        distributed.all_reduce_mean_(self.flat)

    def unscale_and_clip(self, max_norm: float | None) -> Tensor:
        """Unscale the gradient and clip its L2 norm to `max_norm`; zero it if it is not finite.

        Returns:
            A boolean scalar that is true if the norm was finite.
        """
        if self.use_loss_scaling:
            self.flat /= self.loss_scale
        norm = torch.linalg.vector_norm(self.flat)
        is_finite = norm.isfinite()
        if max_norm:
            self.flat *= (max_norm / norm).clamp(max=1)
        self.flat.masked_fill_(~is_finite, 0)
        if self.use_loss_scaling:
            self._update_loss_scale(is_finite)
        return is_finite

    def _update_loss_scale(self, is_finite: Tensor) -> None:
        self._growth_tracker.add_(1).mul_(is_finite)
        should_grow = self._growth_tracker >= _GROWTH_INTERVAL
        self._growth_tracker.masked_fill_(should_grow, 0)
        self.loss_scale.mul_(torch.where(is_finite, 1.0 + should_grow, 0.5))

    def state_dict(self) -> dict[str, Any]:
        """Return the loss-scaling state, under `GradScaler`'s keys."""
        if not self.use_loss_scaling:
            return {}
        return {"scale": float(self.loss_scale), "_growth_tracker": int(self._growth_tracker)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load the result of `state_dict` or of `GradScaler.state_dict`."""
        if state_dict and self.use_loss_scaling:
            self.loss_scale.fill_(state_dict["scale"])
            self._growth_tracker.fill_(state_dict["_growth_tracker"])
