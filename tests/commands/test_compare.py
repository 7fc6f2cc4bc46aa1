"""The options of `lfsr compare`: degradations, multiple runs, optional metrics, published rows."""

import csv
import json
import os
import re
import sys
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

from lfsr_plugin import load_network, upscale, write
from lfsr_plugin.archs import LFBicubic
from lfsr_plugin.checkpoints.checkpoint import make_checkpoint_content, save_checkpoint
from lfsr_plugin.evaluation import comparison
from lfsr_plugin.formats.pfm import write_pfm
from lfsr_plugin.lightfield.color import to_float
from lfsr_plugin.lightfield.color_tensor import to_luma
from lfsr_plugin.lightfield.layout import to_array, to_tensor
from lfsr_plugin.lightfield.resize import downsample
from lfsr_plugin.metrics import calculate_lf_psnr
from lfsr_plugin.report import writer
from tests.helpers.latex import assert_latex_compiles, requires_latex
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.networks import (
    EPI_RESNET_OPTIONS,
    INTERNET_OPTIONS,
    SAMSSR_OPTIONS,
    build_random_network,
)
from tests.helpers.pipelines import read_scores, run_cli, run_pipeline, write_test_options

VIEW_SIZE = (24, 32)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Three scenes under `data/set/`, two checkpoints of one network, and one of another."""
    directory = tmp_path_factory.mktemp("compare")
    networks = {"seed0": EPI_RESNET_OPTIONS, "seed1": EPI_RESNET_OPTIONS, "other": SAMSSR_OPTIONS}
    for seed, (name, options) in enumerate(networks.items()):
        write(directory / f"data/set/{seed}", make_planar_scene((3, 3), VIEW_SIZE, seed=seed))
        torch.manual_seed(seed)
        content = make_checkpoint_content(build_random_network(options))
        save_checkpoint(directory / f"{name}.pth", content)
    return directory


@pytest.fixture(scope="module")
def benchmark_data(tmp_path_factory):
    """Two grayscale scenes, scaled so that bicubic gets its published PSNR for HCIold at x2."""
    directory = tmp_path_factory.mktemp("benchmark")
    for seed in range(2):
        texture = make_random_array(5, 5, 16, 16, 1, dtype="f4", seed=seed) - 0.5
        psnr = calculate_lf_psnr(LFBicubic(2)(downsample(to_tensor(texture), 2)[None]), texture)
        write(directory / f"HCI_old/test/{seed}.npy", 0.5 + texture * 10 ** ((psnr - 37.686) / 20))
    return directory


@pytest.fixture
def run_compare(input_directory, tmp_path, monkeypatch):
    """A function that writes a report to `tmp_path` and returns its scores.

    It skips the figures, which take most of the time.
    """
    monkeypatch.setattr(writer, "render_figures", lambda comparisons: [])
    monkeypatch.chdir(input_directory)

    def run_command(*argv, data="data", views=3):
        flags = ["--data", data, "--scale", 2, *(["--views", views] if views else [])]
        first_flag = next((i for i, a in enumerate(argv) if str(a).startswith("--")), len(argv))
        flags += [*argv[first_flag:], "--out", tmp_path, "--overwrite"]
        run_cli("compare", *argv[:first_flag], *flags)
        return json.loads((tmp_path / "scores.json").read_text())

    return run_command


def get_psnr(report, method="bicubic"):
    return report["methods"][method]["mean"]["psnr"]


def save_random_network(path, options):
    save_checkpoint(path, make_checkpoint_content(build_random_network(options)))
    return path


def read_captions(directory):
    """Return the text that a reader of each table format sees. LaTeX comments do not count."""
    latex = (directory / "table.tex").read_text()
    captions = [(directory / name).read_text() for name in ("table.md", "table.csv", "report.html")]
    return [*captions, re.search(r"^\\caption.*", latex, re.MULTILINE)[0]]


def assert_captions_contain(directory, *texts):
    for caption in read_captions(directory):
        assert [text for text in texts if text not in caption] == []


def test_views_are_aligned_only_on_request_and_for_all_methods(run_compare, tmp_path):
    gt = make_planar_scene((3, 3), (96, 112), disparity=6)
    write(tmp_path / "wide.npy", gt)
    compare = partial(run_compare, data=tmp_path / "wide.npy")
    with torch.no_grad():
        sr = load_network("seed0.pth")(downsample(to_luma(to_tensor(gt), 0), 2)[None])
    unaligned = get_psnr(compare("seed0.pth"), "seed0")
    assert unaligned == pytest.approx(calculate_lf_psnr(sr, gt), abs=1e-3)
    assert_captions_contain(tmp_path, "No shear, shift or gain")

    aligned = get_psnr(compare("seed0.pth", "--align"), "seed0")
    assert aligned != pytest.approx(unaligned, abs=0.01)
    assert_captions_contain(tmp_path, "aligned by shears, shifts and gains")
    option_file = write_test_options(tmp_path, "data", "seed0.pth", val={"mend_parallax": True})
    report = compare(option_file, "seed0.pth")
    assert get_psnr(report, "scored") == get_psnr(report, "seed0") == aligned


def test_captions_state_each_methods_tiles_ensemble_and_clipping(run_compare, tmp_path):
    option_file = write_test_options(tmp_path, "data", "seed0.pth")
    overrides = "val:self_ensemble=true", "val:tiling=basiclfsr"
    run_compare("seed1.pth", option_file, "saved=data", "--force_yml", *overrides)
    assert_captions_contain(
        tmp_path,
        "whole views (seed1)",
        "32x32 tiles, self-ensemble of 8 orientations (scored)",
        "clipped and rounded to 8 bits (saved)",
    )
    run_compare("bicubic", "--tiling", 8)
    assert_captions_contain(tmp_path, "tiles of up to 8x10 input pixels")


def test_saved_results_match_scene_with_reversed_columns(run_compare, tmp_path):
    write(tmp_path / "data/scene", make_planar_scene((3, 3), (64, 80), disparity=2)[:, ::-1])
    option_file = write_test_options(tmp_path, tmp_path / "data", "seed0.pth")
    saved = run_pipeline("test", option_file, "val:save_img=true") / "visualization/test"
    report = run_compare("seed0.pth", f"saved={saved}", data=tmp_path / "data")
    assert get_psnr(report, "saved") == pytest.approx(get_psnr(report, "seed0"), abs=0.5)
    assert_captions_contain(tmp_path, "view columns of data/scene are reversed")
    assert not run_compare("bicubic", "--published", data=tmp_path / "data")["flipped_scenes"]


def test_each_scale_and_grid_uses_the_matching_source(run_compare, tmp_path):
    for scale, views in [(2, 3), (4, 3), (2, 1), (4, 1)]:
        options = INTERNET_OPTIONS | {"upscale": scale, "ang_res": views}
        save_random_network(tmp_path / f"x{scale}_{views}.pth", options)
    methods = f"glob={tmp_path}/x*.pth", f"template={tmp_path}/x{{scale}}_{{views}}.pth"
    first = run_compare(*methods, "--scale", 2, 4, "--views", 1, 3)
    blocks = [first, *first["other_inputs"]]
    for block, name in zip(blocks, ["x2_1", "x2_3", "x4_1", "x4_3"], strict=True):
        assert block["methods"]["glob"]["sources"] == [f"{tmp_path}/{name}.pth"]
        assert get_psnr(block, "glob") == get_psnr(block, "template")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [(row["Scale"], row["Views"]) for row in rows[3:5]] == [("x2", "3x3"), ("x4", "1x1")]
    assert "Scale: x4; Views: 3x3" in (tmp_path / "table.tex").read_text()
    single = run_compare(tmp_path / "x4_3.pth", "--scale", 4)
    assert get_psnr(single, "x4_3") == get_psnr(blocks[3], "glob")


def test_selected_scene_keeps_its_noise_and_score(run_compare, tmp_path):
    expected = run_compare("bicubic", "--noise", 9)["methods"]["bicubic"]["scenes"][2:]
    report = run_compare("bicubic", "--noise", 9, "--scenes", "2", "--sets", "set")
    assert report["methods"]["bicubic"]["scenes"] == expected
    assert_captions_contain(tmp_path, "1 of 3 scenes (set/2)")


def test_progress_advances_within_a_scene(run_compare, monkeypatch):
    increments = []
    monkeypatch.setattr(comparison.tqdm, "update", lambda bar, n: increments.append(n))
    run_compare("seed0.pth", "--tiling", 8, "--scenes", "0")
    assert max(increments) <= 1 / 4 and sum(increments) == pytest.approx(1)


def test_no_gt_upscales_data_and_crops_at_chosen_point(run_compare, tmp_path, monkeypatch):
    comparisons = []
    monkeypatch.setattr(writer, "render_figures", lambda blocks: comparisons.extend(blocks) or [])
    lf = make_planar_scene((3, 3), (50, 70))
    write(tmp_path / "scene", lf)
    report = run_compare("bicubic", "--no-gt", "--crop", "scene", 40, 20, data=tmp_path / "scene")
    assert report["methods"]["bicubic"]["mean"] == {}
    assert not any("PSNR" in caption for caption in read_captions(tmp_path))
    ((result, reference),) = [crops.panels for crops in comparisons[0].crops]
    np.testing.assert_array_equal(reference.crop[::2, ::2], lf[1, 1, 4:36, 24:56])
    expected = upscale(lf, "bicubic", 2, dtype="uint8")[1, 1, 8:72, 48:112]
    np.testing.assert_allclose(result.crop, expected, atol=1)


def test_angular_comparison_scores_baselines_and_draws_error_maps(tmp_path):
    gt = make_planar_scene((3, 3), (64, 72))
    write(tmp_path / "scene", gt)
    options = {"type": "DistgASR", "input_ang_res": 2, "ang_res": 3, "num_feat": 8}
    weights = save_random_network(tmp_path / "net.pth", options | {"num_group": 1, "num_block": 1})
    run_cli("compare", "linear", "warp", weights, "--data", tmp_path / "scene", "--out", tmp_path)
    report = json.loads((tmp_path / "scores.json").read_text())
    corners = to_float(gt[::2, ::2])
    blends = {(1, 1): corners.mean((0, 1))}
    for i in (0, 1):
        blends |= {(2 * i, 1): corners[i].mean(0), (1, 2 * i): corners[:, i].mean(0)}
    inner = np.s_[None, None, 22:-22, 22:-22]
    expected = np.mean([calculate_lf_psnr(v[inner], gt[i][inner]) for i, v in blends.items()])
    assert get_psnr(report, "linear") == pytest.approx(expected, abs=1e-3)
    assert get_psnr(report, "warp") > expected + 5 > get_psnr(report, "net")
    assert_captions_contain(tmp_path, "central 3x3 views", "22 pixels", "5 synthesized views")
    assert (tmp_path / "figures/error_maps.png").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="requires file names that are not UTF-8")
def test_names_that_are_not_utf8_are_decoded(run_compare, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    write(tmp_path / name / name, make_planar_scene((3, 3), VIEW_SIZE))
    report = run_compare(tmp_path / name, "--scenes", name, data=tmp_path / name)
    assert report["methods"]["caf\xe9"]["scenes"][0]["name"] == "caf\xe9"


def test_option_file_degradation_applies_to_all_methods(run_compare, input_directory):
    dataset = {"type": "LFPairedImageDataset", "dataroot_gt": "data", "ang_res": [1, 3]}
    datasets = {"test": dataset | {"blur": 1.5, "noise": 15}}
    option_file = write_test_options(
        input_directory, "data", "bicubic", datasets=datasets, network_g={"upscale": 2}
    )
    expected = read_scores(run_pipeline("test", option_file))["mean"]["psnr"]
    report = run_compare("bicubic", option_file, views=None)
    assert report["input"] == "bicubic, blur 1.5, noise 15"
    assert [get_psnr(report), get_psnr(report, "scored")] == pytest.approx([expected] * 2, abs=1e-4)
    assert run_compare(option_file, "--noise", 0)["input"] == "bicubic, blur 1.5"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], "basiclfsr"), (["--tiling", "auto"], "auto"), (["--tiling", "whole"], "whole")],
)
def test_tiling_flag_overrides_option_file(run_compare, input_directory, flags, expected):
    val = {"tiling": "basiclfsr"}
    option_file = write_test_options(input_directory, "data", "seed0.pth", val=val)
    report = run_compare(option_file, *flags)
    assert report["methods"]["scored"]["tiling"] == expected
    reference = run_compare("seed0.pth", "--tiling", expected)
    assert get_psnr(report, "scored") == get_psnr(reference, "seed0")


def test_all_methods_get_the_same_input_for_each_degradation(run_compare, tmp_path):
    first = run_compare("bicubic", "copy=bicubic", "--blur", 0, 2, "--noise", 0, 15)
    reports = {report["input"]: report for report in [first, *first["other_inputs"]]}
    assert all(get_psnr(report) == get_psnr(report, "copy") for report in reports.values())
    clean, noisy, blurred, both = map(get_psnr, reports.values())
    assert clean > noisy > both and clean > blurred > both
    assert (tmp_path / "table.tex").read_text().count("Input: bicubic") == 4
    single = run_compare("bicubic", "--blur", 2, "--noise", 15)
    assert get_psnr(single) == get_psnr(reports["bicubic, blur 2, noise 15"])
    assert get_psnr(run_compare("bicubic", "--degradation", "camera")) != clean


def test_multiple_runs_report_mean_std_and_paired_interval(run_compare, tmp_path):
    report = run_compare("bicubic", "both=seed?.pth", "seed0.pth", "seed1.pth")
    methods, run_psnrs = report["methods"], [get_psnr(report, f"seed{seed}") for seed in (0, 1)]
    assert get_psnr(report, "both") == pytest.approx(np.mean(run_psnrs))
    assert methods["both"]["std"]["psnr"] == pytest.approx(abs(np.diff(run_psnrs)[0]) / 2**0.5)
    scene_psnrs = [[s["psnr"] for s in methods[name]["scenes"]] for name in ("both", "bicubic")]
    difference = methods["both"]["difference_from_first"]["psnr"]
    interval = stats.ttest_rel(*scene_psnrs).confidence_interval()
    assert (difference["low"], difference["high"]) == pytest.approx(interval)
    row = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))[1]
    assert float(row["set PSNR std"]) == pytest.approx(methods["both"]["std"]["psnr"])
    assert float(row["PSNR gain low"]) == pytest.approx(interval.low)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["a=seed0.pth", "a=other.pth"], "must have the same network"),
        (["a=seed0.pth", "a=./seed0.pth"], "duplicate run"),
        (["bicubic", "bicubic"], "duplicate method name 'bicubic'"),
        (["a=none*.pth"], "no file matches"),
        (["data", "--noise", 0, 5], "1 degradation, got 2"),
        (["bicubic", "--attribution", "0"], "SCENE X Y, with X and Y from 0, got '0'"),
        (["bicubic", "--attribution", "none", 1, 1], "'none' matches no scene"),
        (["bicubic", "--crop", "0", 32, 1], "--crop: x=32, y=1 is outside"),
        (["bicubic", "--crop", "0", 1, 1, "--scenes", "1"], "exactly one selected scene, got 0"),
        (["bicubic", "--scenes", "set/9"], "--scenes: 'set/9' matches no scene"),
        (["bicubic", "--sets", "none"], "has no set 'none'"),
        (["bicubic", "light_x4"], "light_x4: scale must be 4 for these weights, got 2"),
        (["data", "--scale", 2, 4], r"put \{scale\} or"),
        (["bicubic", "--force_yml", "scale=2"], "requires an option file"),
        (["bicubic", "--no-gt", "--rgb"], "--rgb cannot be combined with --no-gt"),
        (["bicubic", "--align", "--published"], "tiling basiclfsr, which never aligns"),
        (["bicubic", "--added-disparity"], "requires views of 28 pixels per side, got 24x32"),
        (["linear"], "requires --input-views"),
        (["bicubic", "--input-views", 2], "from 2x2 to 3x3 views, but this method is for spatial"),
        (["linear", "--input-views", 2, "--scale", 1], "requires views of 55x55 pixels, got 24x32"),
        (["bicubic", "--attribution", "0", 1, 24], "y=24 is outside"),
        (["bicubic", "--lpips", "data"], "model.safetensors of a VGG-16"),
    ],
)
def test_invalid_arguments_raise_before_writing(run_compare, tmp_path, argv, message):
    with pytest.raises(SystemExit, match=message):
        run_compare(*argv)
    assert not list(tmp_path.iterdir())


def test_ensemble_multiplies_cost_by_eight(run_compare):
    single = run_compare("seed0.pth")["methods"]["seed0"]["cost"]
    ensemble = run_compare("seed0.pth", "--ensemble")["methods"]["seed0"]["cost"]
    assert ensemble["multiply_adds"] == 8 * single["multiply_adds"]


def test_rgb_psnr_and_lpips_match_reference_implementations(run_compare, tmp_path, monkeypatch):
    import lpips
    from safetensors.torch import save_file

    with pytest.warns(UserWarning), monkeypatch.context() as patch:
        # The checkpoint that ships in the lpips package does not load with `weights_only`.
        patch.setattr(torch, "load", partial(torch.load, weights_only=False))
        reference = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    weights = {f"features.{k.split('.', 1)[1]}": w for k, w in reference.net.state_dict().items()}
    save_file(weights, tmp_path / "model.safetensors")
    report = run_compare("seed0.pth", "--rgb", "--lpips", tmp_path, data="data/set/0")
    (scene,) = report["methods"]["seed0"]["scenes"]

    gt = to_float(make_planar_scene((3, 3), VIEW_SIZE))
    sr = upscale(to_array(downsample(to_tensor(gt), 2)), "seed0.pth", precision="fp32")
    views = (torch.tensor(lf[0, 2]).permute(2, 0, 1)[None] * 2 - 1 for lf in (sr, gt))
    assert scene["views"]["lpips"][0][2] == pytest.approx(reference(*views).item(), rel=1e-3)
    mse = np.square(sr - gt).mean((2, 3, 4))
    assert scene["psnr_rgb"] == pytest.approx(-10 * np.log10(mse).mean(), abs=0.01)
    assert "VGG-16" in (tmp_path / "table.tex").read_text()


def test_rgb_psnr_rejects_grayscale_scenes(run_compare, benchmark_data):
    with pytest.raises(SystemExit, match="--rgb requires 3 channels, got 1"):
        run_compare("bicubic", "--rgb", data=benchmark_data)


def test_published_rows_are_labeled_ranked_and_cited(run_compare, benchmark_data, tmp_path):
    run_compare("bicubic", "--published", data=benchmark_data, views=None)
    latex = (tmp_path / "table.tex").read_text()
    assert r"EPIT (quoted) & 1.421 & -- & \textbf{45.08}/\underline{0.9949}" in latex
    assert r"& \underline{45.06}/\textbf{0.9950}" in latex
    assert re.search(r"\nbicubic & .* 37\.69/0\.\d{4} ", latex)
    assert "& 41.13/0.9875" in latex  # 41.125, rounded half up as in papers.
    assert "ZhengyuLiang24/BasicLFSR" in latex and "Gao, Lin" in latex


@pytest.mark.parametrize(
    "flags",
    [["--noise", 0.1], ["--views", 3], ["--tiling", "whole"], ["--tiling", "auto"], ["--ensemble"]],
)
def test_protocol_mismatch_omits_published_rows(run_compare, benchmark_data, tmp_path, flags):
    report = run_compare("bicubic", "--published", *flags, data=benchmark_data, views=None)
    assert not report["published"]["rows"]
    assert "Published scores are omitted: they are for" in (tmp_path / "table.md").read_text()


@requires_latex
def test_latex_compiles_with_runs_and_published_rows(run_compare, benchmark_data, tmp_path):
    flags = "--published", "--noise", 0, 5
    run_compare("bicubic", "[both]=seed?.pth", *flags, data=benchmark_data, views=None)
    assert_latex_compiles(tmp_path / "table.tex", tmp_path)


def test_degradation_and_attribution_figures_are_written(input_directory, tmp_path):
    flags = ["--data", input_directory / "data", "--scale", 2, "--views", 3, "--out", tmp_path]
    flags += ["--noise", 0, 5, "--attribution", "set/1", 30, 2]
    run_cli("compare", input_directory / "seed0.pth", *flags)
    figure_names = {path.stem for path in (tmp_path / "figures").glob("*.pdf")}
    assert {"crops", "degradations", "attribution"} <= figure_names


def test_disparity_error_uses_ground_truth_file_if_present(tmp_path):
    for name in ("known", "unknown"):
        write(tmp_path / "data" / name, make_planar_scene((3, 3), (41, 50), disparity=1))
        write(tmp_path / "wider" / name, make_planar_scene((3, 3), (41, 50), disparity=2))
    write_pfm(tmp_path / "data/known/gt_disp_lowres.pfm", np.full((41, 50), -1.25))
    flags = "--data", tmp_path / "data", "--scale", 2, "--views", 3, "--out", tmp_path / "out"
    run_cli("compare", f"same={tmp_path / 'data'}", tmp_path / "wider", "--depth", *flags)
    report = json.loads((tmp_path / "out/scores.json").read_text())
    same, wider = (report["methods"][name]["scenes"] for name in ("same", "wider"))
    rms_errors = [(scene["disparity_mse"] / 100) ** 0.5 for scene in same + wider]
    assert rms_errors == pytest.approx([0.25, 0, 0.75, 1], abs=0.05)
    assert [scene["bad_pixels"] for scene in same] == pytest.approx([100, 0], abs=2)
    assert report["true_disparity"] == ["data/known"]
    assert (tmp_path / "out/figures/depth.pdf").exists()
