import numpy as np
import pytest

from lfsr_plugin.data.base import Example
from lfsr_plugin.evaluation.crops import CentralViews, select_crops
from lfsr_plugin.lightfield.color import to_float
from tests.helpers.light_fields import make_planar_scene


def test_crop_psnr_is_measured_where_methods_differ_most():
    gt = to_float(make_planar_scene((1, 3), (90, 200), channels=1))
    corrupted = gt.copy()
    corrupted[0, 1, 60:76, 150:166] += 0.4  # 1/16 of the area of a crop.
    example = Example("", "", gt, gt)
    views_by_method = {
        "corrupted": CentralViews.from_light_field(example, corrupted),
        "offset": CentralViews.from_light_field(example, gt + 0.01),
    }
    crops = select_crops(example, 0, views_by_method, CentralViews.from_light_field(example, gt))
    expected = [-10 * np.log10(0.4**2 / 16), 40, None]
    assert [panel.scores and panel.scores[0] for panel in crops.panels] == pytest.approx(
        expected, abs=1e-3
    )
