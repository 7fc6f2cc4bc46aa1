"""The registry and the base class of losses."""

from torch import nn

LOSSES: dict[str, type[nn.Module]] = {}


def register[Loss: type[nn.Module]](loss: Loss) -> Loss:
    """Register a loss class under its name, for option files."""
    LOSSES[loss.__name__] = loss
    return loss


class LFLoss(nn.Module):
    """Base class of losses whose `forward(pred, target)` maps two light fields to a scalar.

    Both are (B, C, U, V, H, W). A loss that is not an `LFLoss` receives the views as a batch of
    images, (N, C, H, W). In both cases the optimizer also trains the parameters of the loss.
    """

    reduction: str | None = None
    """Set to "mean" if the loss is a mean over samples, so that a CPU may use micro-batches."""
    capturable = False
    """Whether the loss can be captured in a CUDA graph; see `LFNetwork.capturable`."""
