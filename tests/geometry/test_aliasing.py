import math

import pytest
import torch

from lfsr_plugin.geometry.aliasing import WarpedView, estimate_aliased_detail
from lfsr_plugin.geometry.cameras import Camera


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("disparity", [0.5, -0.6])
def test_detail_reduces_the_error_of_a_frequency_above_nyquist(axis, disparity):
    coordinates = torch.meshgrid(torch.arange(20.0), torch.arange(30.0), indexing="ij")[axis]

    def warp_view(offset):  # Ideal interpolation shifts 0.6 cycles per pixel as if it were -0.4.
        return torch.cos(2 * math.pi * (0.6 * coordinates - disparity * offset))[None]

    mean, weight = (warp_view(-0.5) + warp_view(0.5)) / 2, torch.full((20, 30), 0.5)
    views = [
        WarpedView(Camera((0, 0), (offset, 0)[:: 1 - 2 * axis]), warp_view(offset) - mean, weight)
        for offset in (-0.5, 0.5)
    ]
    detail = estimate_aliased_detail(views, torch.full((20, 30), disparity))
    assert (mean + detail - warp_view(0)).norm() < 0.8 * (mean - warp_view(0)).norm()
