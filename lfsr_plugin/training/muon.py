"""Muon (Jordan et al., 2024): momentum with orthogonalized updates, for hidden layers.

`torch.optim.Muon` rejects convolution weights and iterates one matrix at a time in bfloat16,
which most CPUs emulate slowly. This version flattens kernels and batches equal shapes.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from lfsr_plugin.utils.torch_private import foreach_mul_, foreach_sub_


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of (N, rows, columns) `matrices` toward 1 by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """The Muon optimizer, with Nesterov momentum and decoupled weight decay.

    As in PyTorch's fused optimizers, `lr` may be a tensor, and `found_inf = 1` skips the step
    without a host synchronization. The gradients must be finite even in a skipped step.
    """

    found_inf: Tensor | float = 0.0

    def __init__(
        self, params: Iterable[Tensor], lr: float, momentum: float = 0.95, weight_decay: float = 0
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the parameters, unless `found_inf` is 1."""
        step_mask = 1 - self.found_inf
        for group in self.param_groups:
            lr, gradient_weight = step_mask * group["lr"], step_mask * (1 - group["momentum"])
            foreach_mul_(group["params"], 1 - lr * group["weight_decay"])
            params_by_shape = defaultdict(list)
            for param in group["params"]:
                params_by_shape[param.shape].append(param)
            for shape, params in params_by_shape.items():
                gradients = torch.stack([param.grad.flatten(1) for param in params])
                state = self.state[params[0]]  # All parameters of a shape share one buffer.
                if not state:
                    state["momentum"] = torch.zeros_like(gradients)
                state["momentum"].lerp_(gradients, gradient_weight)
                updates = orthogonalize(gradients.lerp_(state["momentum"], group["momentum"]))
                updates = updates * (lr * max(1, updates.shape[1] / updates.shape[2]) ** 0.5)
                foreach_sub_(params, updates.reshape(-1, *shape).contiguous().unbind())
