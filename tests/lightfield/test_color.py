import numpy as np
from skimage.color import rgb2ycbcr

from lfsr_plugin.lightfield.color import convert_dtype, to_luma, ycbcr_to_rgb
from tests.helpers.light_fields import make_random_array


def test_color_conversion_matches_scikit_image():
    rgb = make_random_array(2, 3, 4, 5, 3)
    ycbcr = rgb2ycbcr(rgb) / 255
    np.testing.assert_allclose(to_luma(rgb), ycbcr[..., :1], atol=1e-6)
    np.testing.assert_array_equal(convert_dtype(ycbcr_to_rgb(ycbcr), np.uint8), rgb)
