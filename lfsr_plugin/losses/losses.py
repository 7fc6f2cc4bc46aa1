"""The built-in losses."""

import torch
from torch import Tensor, nn

from lfsr_plugin.lightfield.color_tensor import to_ycbcr
from lfsr_plugin.losses.base import LFLoss, register


@register
class EpipolarGradientLoss(LFLoss):
    """The L1 error of the four gradients in the (u, y) and (v, x) epipolar planes, averaged.

    An axis with a single view has no epipolar planes and contributes zero.
    """

    reduction = "mean"
    capturable = True

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        error = pred - target
        total = 0 * error.sum()  # Keeps the result differentiable for a 1x1 grid.
        for view_dim, pixel_dim in ((2, 4), (3, 5)):
            if error.shape[view_dim] > 1:
                total = total + error.diff(dim=view_dim).abs().mean()
                total = total + error.diff(dim=pixel_dim).abs().mean()
        return total / 4


@register
class FourierLoss(LFLoss):
    """The mean magnitude of the error spectrum, which emphasizes low-contrast periodic detail.

    The transform is orthonormal, so the loss has the magnitude of the L1 loss at any patch size.

    Args:
        angular: Whether to use the 4-D spectrum instead of the 2-D spectrum of each view.
    """

    reduction = "mean"
    capturable = True

    def __init__(self, angular: bool = False) -> None:
        super().__init__()
        self.dims = (2, 3, 4, 5) if angular else (4, 5)

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        return torch.fft.fftn(pred - target, dim=self.dims, norm="ortho").abs().mean()


@register
class LumaChromaLoss(nn.Module):
    """The mean logarithm of each view's MSE, for luma and chroma separately.

    Like the mean PSNR over views, it weights smooth and textured views equally.

    Args:
        loss_weight: Factor on the result.
        floor: The RMS error in 8-bit levels below which the loss is proportional to the MSE.
    """

    reduction = "mean"
    capturable = True

    def __init__(self, loss_weight: float = 1, floor: float = 3) -> None:
        super().__init__()
        self.loss_weight, self.floor = loss_weight, floor

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        """Return the loss of RGB or luma views, both (N, C, H, W)."""
        if pred.shape[1] == 1:
            errors = [pred - target]
        else:
            errors = list((to_ycbcr(pred, 1) - to_ycbcr(target, 1)).split([1, 2], 1))
        mse = torch.stack([error.square().mean((1, 2, 3)) for error in errors])
        return self.loss_weight * (mse * (255 / self.floor) ** 2).log1p().mean()
