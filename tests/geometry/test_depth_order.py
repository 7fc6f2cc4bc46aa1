import numpy as np
import pytest
from PIL import Image

from lfsr_plugin.geometry.api import order_row_views
from lfsr_plugin.geometry.cost_volume import StereoMatcher
from tests.helpers.disparity import make_two_layer_scene
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.pipelines import run_cli


def test_file_names_overrule_occlusions(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(StereoMatcher, "estimate_near_sign", lambda matcher, disparity: 1)
    (tmp_path / "pair").mkdir()
    for name, view in zip(("left", "right"), make_planar_scene((1, 2))[0], strict=True):
        Image.fromarray(view).save(tmp_path / "pair" / f"{name}.png")
    run_cli("depth", tmp_path / "pair", tmp_path / "depth.png")
    assert "lower is nearer" in capsys.readouterr().out
    run_cli("convert", tmp_path / "pair", tmp_path / "quilt.png", "--format", "quilt")
    quilt = np.asarray(Image.open(next(tmp_path.glob("quilt_qs*.png"))))
    np.testing.assert_array_equal(quilt[-40:, :56], Image.open(tmp_path / "pair/left.png"))


@pytest.mark.parametrize("step", [1, -1])
def test_occlusions_order_the_cameras_without_file_names(step):
    lf, _ = make_two_layer_scene((3, 5))
    assert order_row_views(lf[:, ::step]) == [(1, v) for v in range(5)][::step]


def test_known_column_order_holds_with_opposite_parallax_signs():
    lf = make_planar_scene((3, 4))[::-1]
    assert order_row_views(lf, is_left_to_right=True) == [(1, v) for v in range(4)]
