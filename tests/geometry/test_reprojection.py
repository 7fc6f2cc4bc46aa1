import numpy as np
import pytest
import torch

from lfsr_plugin.geometry.cameras import Camera
from lfsr_plugin.geometry.reprojection import project_disparity


@pytest.mark.parametrize("near_sign", [-1, 1])
@pytest.mark.parametrize("offset", [(0, 1), (-1, 0), (1, -1), (-2, 1)])
def test_foreground_occludes_and_holes_continue_the_background(near_sign, offset):
    disparity = torch.full((30, 40), -1.0 * near_sign)
    disparity[10:18, 14:26] = 2.0 * near_sign
    shift = 2 * near_sign * np.array(offset) + (1, 0)
    actual = project_disparity(disparity, Camera((0, 0), offset, (1, 0)), near_sign)
    torch.testing.assert_close(actual, disparity.roll(shift.tolist(), (0, 1)))
