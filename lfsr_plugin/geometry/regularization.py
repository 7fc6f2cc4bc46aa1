"""Smoothing of cost volumes and disparity maps that stops at the color edges of a guide image."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

EdgeWeights = tuple[Tensor, Tensor]
"""The coupling of vertically adjacent pixels, (H - 1, W), and horizontally, (H, W - 1)."""

_EDGE_CONTRAST = 0.8  # The color difference that halves a weight, relative to the mean difference.
_LOCAL_CONTRAST_WEIGHT, _TEXTURE_BLOCK_SIZE = 0.7, 8
_MIN_WEIGHT = 0.05
_NON_MAXIMUM_WEIGHT = 1.2
_STEP_PENALTY = 0.4  # For adjacent pixels on adjacent planes.
_JUMP_PENALTY = 0.8  # For any larger difference.
_MESSAGE_WEIGHT = 0.5  # Each pixel belongs to two chains, a row and a column.
_SOLVER_ITERATION_COUNT = 25


def compute_edge_weights(guide: Tensor) -> EdgeWeights:
    """Return weights that are about 1 within uniform regions of `guide`, (C, H, W).

    A blurred edge spans several pixels. The weight is lowest at its steepest step, which is where
    the occluder covers half of a pixel.
    """
    steps = F.pad(guide.diff(dim=1), (0, 0, 0, 1)), F.pad(guide.diff(dim=2), (0, 1))
    contrasts = torch.stack(steps).square().sum(1).sqrt()
    # An edge must stand out from the texture around it.
    mean = contrasts.mean(0)[None, None]
    local_mean = F.avg_pool2d(mean, _TEXTURE_BLOCK_SIZE, ceil_mode=True)
    local_mean = F.interpolate(local_mean, mean.shape[2:], mode="bilinear")[0, 0]
    scale = _EDGE_CONTRAST * mean.mean().lerp(local_mean, _LOCAL_CONTRAST_WEIGHT) + 1e-6
    weights = []
    for dim, contrast in enumerate(contrasts):
        peak = contrast.maximum(contrast.roll(1, dim)).maximum(contrast.roll(-1, dim))
        non_maximum = _NON_MAXIMUM_WEIGHT * (peak - contrast) / (peak + scale)
        weights.append(1 / (1 + (contrast / scale) ** 2) + non_maximum + _MIN_WEIGHT)
    return weights[0][:-1], weights[1][:, :-1]


def _pass_messages(costs: Tensor, weights: Tensor) -> Tensor:
    """Sum the downward and upward min-sum messages of (H, L, W) `costs`, coupled by `weights`."""
    step_penalties, jump_penalties = _STEP_PENALTY * weights, _JUMP_PENALTY * weights
    total = torch.zeros_like(costs)
    for rows in (range(len(costs)), range(len(costs))[::-1]):
        belief = costs[rows[0]].clone()
        for previous_row, row in pairwise(rows):
            belief -= belief.amin(0)
            message = belief.minimum(jump_penalties[min(previous_row, row)])
            belief += step_penalties[min(previous_row, row)]
            message[1:].clamp_(max=belief[:-1])
            message[:-1].clamp_(max=belief[1:])
            total[row].add_(message)
            belief = message.add_(costs[row])
    return total


def aggregate_costs(costs: Tensor, weights: EdgeWeights, iteration_count: int) -> Tensor:
    """Aggregate (L, H, W) `costs` by tree-reweighted message passing along rows and columns.

    Unlike in semi-global matching, each direction starts from the result of the other. Evidence
    therefore reaches all of a textureless region, and not only the rows and columns through it.
    """
    beliefs = costs.clone()
    for iteration in range(iteration_count):
        messages = _pass_messages(beliefs.permute(2, 0, 1).contiguous(), weights[1].T.contiguous())
        torch.add(costs, messages.permute(1, 2, 0), alpha=_MESSAGE_WEIGHT, out=beliefs)
        messages = _pass_messages(beliefs.transpose(0, 1), weights[0]).transpose(0, 1)
        if iteration < iteration_count - 1:
            torch.add(costs, messages, alpha=_MESSAGE_WEIGHT, out=beliefs)
    return beliefs.add_(messages)


def _apply_laplacian(values: Tensor, weights: EdgeWeights) -> Tensor:
    vertical = F.pad(weights[0] * values.diff(dim=0), (0, 0, 1, 1)).diff(dim=0)
    return -vertical - F.pad(weights[1] * values.diff(dim=1), (1, 1)).diff(dim=1)


def solve_smooth_update(
    values: Tensor, gradient: Tensor, curvature: Tensor, weights: EdgeWeights
) -> Tensor:
    """Minimize a quadratic data term plus the weighted squared differences of adjacent pixels.

    Args:
        values: The (H, W) map at which the data term was expanded.
        gradient: The first derivative of the data term at each pixel.
        curvature: Its second derivative, which must be positive.
        weights: The weights of the squared differences.

    Returns:
        The (H, W) update of `values`, by conjugate gradients with a Jacobi preconditioner.
    """
    vertical, horizontal = F.pad(weights[0], (0, 0, 1, 1)), F.pad(weights[1], (1, 1))
    diagonal = curvature + vertical[1:] + vertical[:-1] + horizontal[:, 1:] + horizontal[:, :-1]
    update, residual = torch.zeros_like(values), -gradient - _apply_laplacian(values, weights)
    direction = residual / diagonal
    norm = (residual * direction).sum()
    for _ in range(_SOLVER_ITERATION_COUNT):
        product = _apply_laplacian(direction, weights).addcmul_(curvature, direction)
        step = norm / ((direction * product).sum() + 1e-20)
        update.addcmul_(step, direction)
        preconditioned = residual.addcmul_(-step, product) / diagonal
        previous_norm, norm = norm, (residual * preconditioned).sum()
        direction = preconditioned.addcmul_(norm / (previous_norm + 1e-20), direction)
    return update
