"""Attribution maps: the input pixels, in all views, on which a patch of the output depends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.data.base import Example
from lfsr_plugin.evaluation.crops import Box, get_crop_box
from lfsr_plugin.evaluation.methods import Method
from lfsr_plugin.evaluation.scoring import get_scene_label
from lfsr_plugin.lightfield.color import to_luma
from lfsr_plugin.lightfield.layout import to_tensor

_INPUT_SIZE = 32
_PATCH_SIZE = 8
_PROBE_COUNT = 8


@dataclass
class Attribution:
    """The attribution maps of all networks for one patch of the central view.

    Attributes:
        label: The scene and the position of the patch.
        gt_crop: The region of the central ground-truth view that the input crop covers.
        patch: The position of the patch in `gt_crop`.
        maps: For each method, a (U, V, H, W) map of the input crop, or None without gradients.
    """

    label: str
    gt_crop: np.ndarray
    patch: Box
    maps: dict[str, np.ndarray | None]


def compute_sensitivity(
    network: LFNetwork, lf: Tensor, view_index: tuple[int, int], patch: Box
) -> Tensor | None:
    """Estimate the L2 norm of the gradient of an output patch with respect to each input pixel.

    The column norms of the Jacobian are estimated from sums of the patch with random signs. In an
    unsigned sum, the high frequencies that the network adds would cancel.

    Args:
        network: It is set to eval mode.
        lf: The input, (C, U, V, H, W).
        view_index: The (u, v) index of the output view.
        patch: The position of the patch in that view.

    Returns:
        A (U, V, H, W) tensor on the CPU, or None if no gradient reaches the input.
    """
    lf = lf.to(network.device).clone().requires_grad_()
    generator, sum_of_squares = torch.Generator().manual_seed(0), torch.zeros_like(lf[0])
    with torch.enable_grad():
        output = network.eval()(lf[None].clone())[0, :, *view_index, *patch]
    if not output.requires_grad:
        return None
    for _ in range(_PROBE_COUNT):
        signs = (2 * torch.randint(2, output.shape, generator=generator) - 1).to(output)
        (gradient,) = torch.autograd.grad(output, lf, signs, retain_graph=True, allow_unused=True)
        if gradient is None:
            return None
        sum_of_squares += gradient.square().sum(0)
    return (sum_of_squares / _PROBE_COUNT).sqrt().cpu()


def _compute_heatmap(network: LFNetwork, lq: np.ndarray, patch: Box) -> np.ndarray | None:
    """The network receives the same window of views as in inference; other views map to zero."""
    central_index = len(lq) // 2, lq.shape[1] // 2
    window = get_crop_box(lq.shape, central_index, network.grid or lq.shape[:2])
    u, v = (index - span.start for index, span in zip(central_index, window, strict=True))
    lf = to_tensor(to_luma(lq[window]) if network.channels == 1 else lq[window])
    lf = lf.expand(network.channels, -1, -1, -1, -1)
    sensitivity = compute_sensitivity(network, lf, (u, v), patch)
    if sensitivity is None:
        return None
    heatmap = np.zeros(lq.shape[:4], np.float32)
    heatmap[window] = sensitivity.numpy()
    return heatmap


def compute_attribution(
    methods: Sequence[Method], example: Example, center: tuple[int, int]
) -> Attribution:
    """Compute the attribution map of each method that is a network.

    Args:
        methods: Those that are not networks are skipped.
        example: A test scene with ground truth.
        center: The (y, x) center of the patch, in pixels of the ground truth.
    """
    assert example.gt is not None
    scale = example.gt.shape[2] // example.lq.shape[2]
    lq_box = get_crop_box(example.lq.shape[2:4], [index // scale for index in center], _INPUT_SIZE)
    gt_box = [slice(span.start * scale, span.stop * scale) for span in lq_box]
    gt_crop = example.gt[len(example.gt) // 2, example.gt.shape[1] // 2, *gt_box]
    center_in_crop = [index - span.start for index, span in zip(center, gt_box, strict=True)]
    patch = get_crop_box(gt_crop.shape, center_in_crop, _PATCH_SIZE)
    maps = {
        method.name: _compute_heatmap(method.predictor.network, example.lq[:, :, *lq_box], patch)
        for method in methods
        if method.predictor
    }
    label = f"{get_scene_label(example)} at {center[1]}, {center[0]}"
    return Attribution(label, gt_crop.copy(), patch, maps)
