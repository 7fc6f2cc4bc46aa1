"""A list of weights averages the outputs of its members."""

import numpy as np
import pytest

from lfsr_plugin import LFError, read, upscale, write
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.networks import INTERNET_OPTIONS, build_random_network
from tests.helpers.pipelines import run_cli


def test_output_is_mean_of_members_with_different_channels_and_windows():
    lf = make_planar_scene((3, 4), (12, 16))
    members = [build_random_network(INTERNET_OPTIONS), "capture_x2", "bicubic"]
    fractions = []
    actual = upscale(lf, members, 2, progress=fractions.append)
    expected = np.mean([upscale(lf, member, 2) for member in members], axis=0)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert sum(fractions) == pytest.approx(1)


@pytest.mark.parametrize("weights", [["light_x2", "light_x4"], []])
def test_members_without_a_common_scale_raise(weights):
    with pytest.raises(LFError, match="of one scale"):
        upscale(make_planar_scene(), weights)


def test_command_averages_several_weights(tmp_path):
    lf, weights = make_planar_scene((2, 3), (12, 16)), ["light_x2", "capture_x2"]
    write(tmp_path / "in", lf)
    run_cli("upscale", tmp_path / "in", tmp_path / "out", "--weights", *weights)
    np.testing.assert_allclose(read(tmp_path / "out"), upscale(lf, weights), atol=0.51 / 255)


@pytest.mark.parametrize(
    "arguments",
    [
        "--weights bicubic in out --scale 2",
        "in --weights bicubic out --scale 2",
        "--weights bicubic in --scale 2 out",
        "--weights bicubic bicubic --scale 2 in out",
    ],
)
def test_weights_may_precede_input_and_output(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    write("in", make_planar_scene((2, 3), (12, 16)))
    run_cli("upscale", *arguments.split())
    assert read("out").shape == (2, 3, 24, 32, 3)


def test_missing_output_is_a_usage_error(capsys):
    with pytest.raises(SystemExit):
        run_cli("upscale", "in", "--weights", "bicubic")
    assert "required: IN, OUT" in capsys.readouterr().err
