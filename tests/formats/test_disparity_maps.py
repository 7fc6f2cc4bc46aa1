import numpy as np
import pytest

from lfsr_plugin.formats.disparity_maps import read_gt_disparity
from lfsr_plugin.formats.pfm import write_pfm
from tests.helpers.disparity import make_two_layer_scene


@pytest.mark.parametrize("sign", [1, -1])
def test_read_gt_disparity_matches_size_and_sign_of_views(tmp_path, sign):
    lf, expected = make_two_layer_scene()
    assert read_gt_disparity(tmp_path, lf) is None
    write_pfm(tmp_path / "gt_disp_highres.pfm", expected.repeat(2, 0))
    write_pfm(tmp_path / "gt_disp_lowres.pfm", sign * expected)
    np.testing.assert_array_equal(read_gt_disparity(tmp_path, lf), expected)
