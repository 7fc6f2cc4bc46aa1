"""Which end of the disparity range is near, and so the order of the cameras from left to right.

Parallax alone is ambiguous, because rigs number their cameras in either direction.
"""

import numpy as np
import torch
from torch import Tensor

from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.cost_volume import StereoMatcher
from lfsr_plugin.geometry.disparity import estimate_disparity


def estimate_near_sign(
    lf: np.ndarray,
    cameras: list[Camera],
    disparity: Tensor | None,
    device: torch.device,
    is_left_to_right: bool = False,
) -> int:
    """Determine which end of the disparity range is near, from the file or else from occlusions.

    Args:
        lf: Light field of shape (U, V, H, W, C).
        cameras: Two or more cameras, from `estimate_cameras`.
        disparity: The (H, W) map of the reference view; if None, it is estimated when required.
        device: The device of the computation.
        is_left_to_right: Whether the stored columns are known to run from the left camera to the
            right one, as in a pair of files named `left` and `right`.

    Returns:
        +1 if higher disparities are nearer, -1 if lower ones are, and 0 if undetermined.
    """
    reference_row, reference_column = cameras[0].view
    direction = sum(
        (camera.view[1] - reference_column) * camera.offset[1]
        for camera in cameras
        if camera.view[0] == reference_row and not camera.steps[0]
    )
    if is_left_to_right and direction:
        return -1 if direction > 0 else 1  # As the camera moves right, near objects move left.
    if disparity is None:
        disparity = estimate_disparity(lf, cameras, device)
    return StereoMatcher.from_light_field(lf, cameras, device).estimate_near_sign(disparity)


def order_row_cameras(cameras: list[Camera], near_sign: int) -> list[Camera]:
    """Return the cameras level with the reference camera, from left to right.

    If `near_sign` is 0, the stored order is taken to be from left to right.
    """
    row = sorted((c for c in cameras if not c.steps[0]), key=lambda camera: camera.offset[1])
    is_reversed = near_sign > 0 if near_sign else row[0].view > row[-1].view
    return row[::-1] if is_reversed else row
