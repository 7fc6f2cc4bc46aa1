import numpy as np
import pytest
from PIL import Image

from lfsr_plugin import write
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.pipelines import run_cli
from tests.helpers.rigs import FAR, NEAR, make_regular_positions, render_rig, rotate_view
from tests.helpers.view_orders import VIEW_ORDERS


def run_inspect(capsys, path, *flags):
    """Run `lfsr inspect` on one scene and return the printed text of each label."""
    run_cli("inspect", path, *flags)
    lines = capsys.readouterr().out.splitlines()[1:]
    return {line[:13].strip(): line[13:] for line in lines}


def test_inspect_lists_dark_duplicated_and_misaligned_views(tmp_path, capsys):
    lf = make_planar_scene((5, 5), (80, 96), 2)[:, ::-1].copy()
    lf[0, 0] //= 4
    lf[4, 4] = lf[4, 3]
    lf[1, [0, 3]] = lf[1, [3, 0]]
    write(tmp_path / "scene", lf)
    report = run_inspect(capsys, tmp_path / "scene", "--save", tmp_path / "overview.png")
    assert report["dark"] == "view_00_00.png"
    assert report["duplicated"] == "view_04_03.png = view_04_04.png"
    assert report["misaligned"] == "view_01_00.png, view_01_03.png, view_04_04.png"
    assert report["parallax"].startswith("opposite")
    assert report["disparity"].startswith(("+1.9", "+2.0"))
    assert Image.open(tmp_path / "overview.png").width == 1000


@pytest.mark.parametrize("order_name", ["in order", "swapped axes", "snake order"])
def test_inspect_and_upscale_detect_same_views(tmp_path, capsys, order_name):
    lf = VIEW_ORDERS[order_name](make_planar_scene((4, 5), (64, 80), 1)).copy()
    lf[1, 0] = lf[1, 0] * 0.6
    lf[3, 1] = np.roll(lf[3, 1], (2, -3), (0, 1))
    write(tmp_path / "scene", lf)
    report = run_inspect(capsys, tmp_path / "scene")
    assert report["order"] == order_name
    assert (report["dark"], report["misaligned"]) == ("view_01_00.png", "view_03_01.png")

    run_cli("upscale", tmp_path / "scene", tmp_path / "sr.npy", "--weights", "light_x2")
    output = "".join(capsys.readouterr())
    for expected in (order_name, " 1 dark", " 1 misaligned"):
        assert expected in output


@pytest.mark.parametrize("order_name", ["swapped axes", "snake order"])
def test_inspect_reports_calibration_of_corrected_grid(tmp_path, capsys, order_name):
    lf = render_rig(make_regular_positions((4, 5)) * (0.5, 1))
    lf[0, 0] *= [0.9, 1, 1.2]
    lf[3, 4] = rotate_view(lf[3, 4], 3)
    write(tmp_path / "scene.h5", VIEW_ORDERS[order_name](lf))
    report = run_inspect(capsys, tmp_path / "scene.h5")
    low, _, high = report["disparity"].split()[:3]
    assert [float(low), float(high)] == pytest.approx([NEAR, FAR], abs=0.1)
    assert report["baselines"] == "0.50 between rows, 1.00 between columns"
    assert report["gains"] == "0.90 to 1.20"
    assert report["unfit"] == {"swapped axes": "(4, 3)", "snake order": "(3, 0)"}[order_name]


@pytest.mark.parametrize(
    "lf",
    [np.zeros((2, 2, 5, 5, 1), "u1"), make_random_array(1, 3, 1, 1, 3), make_planar_scene((1, 5))],
)
def test_inspect_handles_degenerate_scenes(tmp_path, capsys, lf):
    write(tmp_path / "scene.h5", lf)
    report = run_inspect(capsys, tmp_path / "scene.h5", "--save", tmp_path / "overview.png")
    assert report["misaligned"] == "none"


def test_overview_is_replaced_only_with_overwrite(tmp_path, capsys):
    write(tmp_path / "scene.h5", make_planar_scene())
    arguments = tmp_path / "scene.h5", "--save", tmp_path / "overview.bmp"
    run_inspect(capsys, *arguments)
    with pytest.raises(SystemExit, match="already exists"):
        run_inspect(capsys, *arguments)
    run_inspect(capsys, *arguments, "--overwrite")
