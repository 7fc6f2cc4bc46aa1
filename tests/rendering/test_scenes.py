import cv2
import numpy as np
import pytest

from lfsr_plugin.rendering import render_with_disparity


@pytest.mark.parametrize("seed", range(4))
def test_gt_disparity_minimizes_warping_error(seed):
    options = {"min_disparity": 1, "max_disparity": 3, "camera_artifact_probability": 0}
    lf, disparity = render_with_disparity(np.random.default_rng(seed), (3, 3), (60, 80), **options)
    y, x = np.indices(disparity.shape, "f4")

    def compute_warping_error(candidate):
        warped = cv2.remap(lf[2, 0], x - candidate, y + candidate, cv2.INTER_CUBIC)
        return np.abs(warped - lf[1, 1])[4:-4, 4:-4].mean()

    for offset in (0.5, -0.5):
        assert compute_warping_error(disparity) < compute_warping_error(disparity + offset)
