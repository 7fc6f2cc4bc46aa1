import numpy as np
import pytest

from lfsr_plugin.data.base import Example
from lfsr_plugin.evaluation.crops import CentralViews
from lfsr_plugin.evaluation.scoring import apply_metric, score_example, to_display_view
from lfsr_plugin.lightfield.color import convert_dtype, to_luma
from lfsr_plugin.lightfield.layout import to_tensor
from lfsr_plugin.metrics import calculate_lf_psnr
from tests.helpers.light_fields import make_random_array


def test_angular_scores_ignore_input_views_and_border():
    gt = make_random_array(4, 5, 56, 60, 1, dtype="f4")
    example, sr = Example("set", "scene", gt[::3, ::2], gt), gt + 1
    sr[:, :, 22:-22, 22:-22] -= 0.99
    sr[::3, ::2] = 0
    for result in (sr, to_tensor(sr)):
        assert score_example(example, result).means["psnr"] == pytest.approx(40, abs=1e-3)
    assert apply_metric(calculate_lf_psnr, example, sr) == pytest.approx(40, abs=1e-3)
    assert score_example(example, sr).scored_views.sum() == 4 * 5 - 2 * 3
    # The central view, (2, 2), is in a column of input views.
    assert CentralViews.from_light_field(example, sr).view_index == (2, 1)


def test_synthesized_luma_gets_blended_chroma():
    lq = 0.2 + 0.6 * make_random_array(2, 2, 5, 6, 3, dtype="f4")
    expected = 0.75 * lq[1, 0] + 0.25 * lq[1, 1]
    sr = np.broadcast_to(to_luma(expected), (3, 5, 5, 6, 1)).copy()
    view = to_display_view(Example("set", "scene", lq, None), sr, (2, 1))
    np.testing.assert_allclose(view, convert_dtype(expected, np.uint8), atol=1)
