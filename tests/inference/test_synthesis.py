import numpy as np
import pytest

from lfsr_plugin import LFError, read, synthesize_views, write
from lfsr_plugin.archs import LFNetwork
from lfsr_plugin.lightfield.color import to_float, to_luma
from tests.helpers.disparity import make_two_layer_scene
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.pipelines import run_cli


class NearestViewNetwork(LFNetwork):
    """Maps 2x2 to 4x4 views by repeating each."""

    def __init__(self):
        super().__init__(1)
        self.grid, self.output_grid = (2, 2), (4, 4)

    def forward(self, lf):
        return lf.repeat_interleave(2, 2).repeat_interleave(2, 3)


@pytest.mark.parametrize(
    ("input_grid", "grid", "weights", "message"),
    [
        ((1, 1), 3, None, "at least 2 input views, got 1"),
        ((3, 4), "5x3", None, "at least the input's 3x4 views, got 5x3"),
        ((1, 2), 9, None, "1 row, as the input does, such as 1x9, got 9x9"),
        ((2, 2), 500, None, "exceeds the limit"),
        ((2, 2), 4, "bicubic", "must be an angular network"),
        ((2, 2), 5, NearestViewNetwork(), "must be 4x4 for these weights, got 5x5"),
        ((3, 3), 4, NearestViewNetwork(), "require 2x2 input views, got 3x3"),
    ],
)
def test_invalid_grid_or_weights_raise(input_grid, grid, weights, message):
    with pytest.raises(LFError, match=message):
        synthesize_views(make_planar_scene(input_grid), grid, weights)


@pytest.mark.parametrize("column_step", [1, -1])
def test_network_sets_luma_and_warping_sets_chroma(column_step):
    lq = to_float(make_two_layer_scene((2, 2))[0][:, ::column_step]) / 2 + 0.25
    fractions = []
    actual = synthesize_views(lq, 4, NearestViewNetwork(), progress=fractions.append)
    np.testing.assert_array_equal(actual[::3, ::3], lq)
    np.testing.assert_allclose(to_luma(actual[1, 2]), to_luma(lq[0, 1]), atol=1e-4)
    expected_chroma = np.diff(synthesize_views(lq, 4)[1, 2])
    np.testing.assert_allclose(np.diff(actual[1, 2]), expected_chroma, atol=1e-4)
    assert sum(fractions) == pytest.approx(1)


def test_command_keeps_16_bit_input_views_and_writes_quilts(tmp_path, capsys):
    gt = make_planar_scene((1, 5), (40, 56), 1).astype(np.uint16) * 251
    write(tmp_path / "in", gt[:, ::4])
    run_cli("synthesize", tmp_path / "in", tmp_path / "out", "--to", "1x5")
    actual = read(tmp_path / "out")
    np.testing.assert_array_equal(actual[:, ::4], to_float(gt[:, ::4]))
    assert np.abs(actual - to_float(gt))[..., 4:-4, :].mean() < 0.003

    run_cli("synthesize", tmp_path / "in", tmp_path / "a.png", "--to", "1x6", "--format", "quilt")
    assert "a_qs2x3a1.4.png" in capsys.readouterr().out.splitlines()[-1]
    assert read(tmp_path / "a_qs2x3a1.4.png").shape == (1, 6, 40, 56, 3)
