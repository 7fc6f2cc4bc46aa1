"""The bundled weights and their catalog."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import captures
from lfsr_plugin import load_network, read, upscale, weights, write
from lfsr_plugin.checkpoints.checkpoint import Checkpoint
from lfsr_plugin.evaluation.flops import measure_cost
from lfsr_plugin.inference.predictor import Predictor
from lfsr_plugin.lightfield.color import convert_dtype
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample
from lfsr_plugin.metrics import calculate_lf_psnr
from lfsr_plugin.rendering import render_scene
from lfsr_plugin.weights import CATALOG
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.pipelines import run_cli

TRAINED_ENTRIES = [entry for entry in CATALOG.values() if entry.recipe]
PAPER_ENTRIES = [entry for entry in TRAINED_ENTRIES if entry.fallback_for]
REFINER_ENTRIES = [entry for entry in TRAINED_ENTRIES if entry.backbone]


def render_gt(seed, size, grid=(5, 5)):
    return render_scene(np.random.default_rng(seed), grid, (size, size), max_disparity=3)


def measure_gain_over_bicubic(gt, name, scale):
    """Return the PSNR gain in dB of the weights `name` on the bicubic downsampling of `gt`."""
    lq = to_array(downsample(to_tensor(gt), scale))
    psnr, baseline = (calculate_lf_psnr(upscale(lq, n, scale), gt) for n in (name, "bicubic"))
    return psnr - baseline


def test_catalog_and_weights_command_list_every_file(capsys):
    files = set(Path(weights.__file__).parent.glob("*.pth"))
    assert files == {entry.path for entry in TRAINED_ENTRIES}
    run_cli("weights")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == list(CATALOG)


@pytest.mark.parametrize("entry", TRAINED_ENTRIES, ids=lambda entry: entry.name)
def test_metadata_records_finished_run_on_rendered_scenes(entry):
    checkpoint = Checkpoint.read(entry.name)
    network, recipe = checkpoint.build_network(), checkpoint.metadata["recipe"]
    assert (type(network).__name__, network.upscale) == (entry.network, entry.scale)
    assert entry.fallback_for or measure_cost(network).within_ntire_limits
    assert recipe["datasets"]["train"]["type"] == "LFSyntheticDataset"
    assert checkpoint.metadata["iter"] == recipe["train"]["total_iter"]


def test_compressed_files_fit_in_60_mb_wheel():
    size = sum(len(zlib.compress(entry.path.read_bytes(), 1)) for entry in TRAINED_ENTRIES)
    assert size < 59e6


@pytest.mark.parametrize("entry", REFINER_ENTRIES, ids=lambda entry: entry.name)
def test_refiner_file_omits_backbone(entry):
    assert all(key.startswith("fusion.") for key in torch.load(entry.path)["params"])
    actual, expected = load_network(entry.name).backbone, load_network(entry.backbone)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("entry", PAPER_ENTRIES, ids=lambda entry: entry.name)
def test_paper_networks_outperform_bicubic(entry):
    assert measure_gain_over_bicubic(render_gt(1, 24 * entry.scale), entry.name, entry.scale) > 2


@pytest.mark.parametrize("family", ["capture", "light"])
@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("grid", [(5, 5), (3, 3), (1, 4)])
def test_weights_outperform_bicubic_on_clean_input(family, scale, grid):
    scenes = (render_gt(seed, 96, grid) for seed in range(3))
    gains = [measure_gain_over_bicubic(gt, f"{family}_x{scale}", scale) for gt in scenes]
    assert np.mean(gains) > (2.5 if grid == (5, 5) else 1)


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("degradation", captures.DEGRADATIONS)
def test_default_weights_outperform_bicubic_on_opencv_degradations(degradation, scale):
    gains = []
    for seed in range(3):
        gt = convert_dtype(render_gt(seed, 24 * scale), "u1")
        lq = captures.degrade_light_field(gt, degradation, scale)
        psnr, baseline = (captures.measure_upscale_psnr(lq, gt, name) for name in (None, "bicubic"))
        gains.append(psnr - baseline)
    assert np.mean(gains) > (0 if degradation == "JPEG 80" else 1)


def test_default_weights_keep_gray_input_gray():
    sr = upscale(make_planar_scene(size=(24, 32), channels=1).repeat(3, axis=4), dtype="uint8")
    assert np.ptp(sr, axis=4).mean() < 0.5


def test_upscale_command_reports_alignment_and_matches_function(tmp_path, capsys):
    lf = make_planar_scene((3, 4), (48, 56), disparity=2).swapaxes(0, 1)
    write(tmp_path / "rail.npy", lf)
    run_cli("upscale", tmp_path / "rail.npy", tmp_path / "out", "--scale", 3)
    expected = (
        "rail: 4x3 views, swapped axes (corrected), sheared by +2 pixels per view; "
        "x3 with capture_x4"
    )
    assert expected in capsys.readouterr().out
    np.testing.assert_allclose(read(tmp_path / "out"), upscale(lf, scale=3), atol=0.51 / 255)


def test_upscale_command_streams_its_output(tmp_path, monkeypatch):
    monkeypatch.delattr(Predictor, "predict_tensor")
    write(tmp_path / "in", make_planar_scene(size=(12, 16)))
    run_cli("upscale", tmp_path / "in", tmp_path / "out", "--precision", "fp32", "--no-mending")
    assert read(tmp_path / "out").shape == (3, 5, 48, 64, 3)
