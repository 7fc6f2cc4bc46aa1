"""The files of a report, written by `lfsr compare` for every type of method."""

import csv
import json
import os
import shutil

import pytest
import torch

from lfsr_plugin import write
from lfsr_plugin.checkpoints.checkpoint import make_checkpoint_content, save_checkpoint
from lfsr_plugin.utils.device import select_device
from tests.helpers.latex import assert_latex_compiles, requires_latex
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.networks import SAMSSR_OPTIONS, build_random_network
from tests.helpers.pipelines import read_scores, run_cli, run_pipeline, write_test_options

# Names with the special characters of spreadsheets, HTML, LaTeX and Matplotlib.
SPECIAL_SET_NAME = "=1+1 <b>&_{$x^$}%#|"
SPECIAL_METHOD_NAME = "@SUM(1) <img src> \\input{a} [$\\frac$]"


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    data, weights = root / "data", root / "net.pth"
    torch.manual_seed(0)
    for seed, name in enumerate([f"{SPECIAL_SET_NAME}/a", "regular/b", "regular/c"]):
        write(data / name, make_planar_scene((3, 3), (50, 61), seed=seed))
    save_checkpoint(weights, make_checkpoint_content(build_random_network(SAMSSR_OPTIONS)))
    val = {"save_img": True, "tiling": "basiclfsr"}
    option_file = write_test_options(root, data, weights, val=val)
    saved = run_pipeline("test", option_file) / "visualization/test"
    methods = ["bicubic", f"{SPECIAL_METHOD_NAME}=light_x2", weights, option_file, f"saved={saved}"]
    run_cli(
        "compare",
        *methods,
        "--data",
        data,
        "--scale",
        2,
        "--added-disparity",
        "--out",
        root / "out",
    )
    return root / "out"


def compare_bicubic(data, output_directory, *flags):
    argv = "compare", "bicubic", "--data", data, "--scale", 2, "--views", 3
    run_cli(*argv, "--out", output_directory, *flags)


def test_scores_match_test_pipeline(report_directory):
    methods = json.loads((report_directory / "scores.json").read_text())["methods"]
    expected = read_scores(report_directory.parent / "results/scored")["mean"]
    # The pipeline ran on the CPU, and the comparison on a GPU if there is one.
    tolerance = 0 if select_device().type == "cpu" else 1e-4
    actual = {metric: methods["scored"]["mean"][metric] for metric in expected}
    assert actual == pytest.approx(expected, abs=tolerance)
    # The same checkpoint without the option file's tiling.
    assert methods["net"]["mean"]["psnr"] != pytest.approx(expected["psnr"], abs=1e-3)
    assert methods["saved"]["mean"]["psnr"] == pytest.approx(expected["psnr"], abs=0.2)
    assert methods["bicubic"]["cost"]["parameters"] == 0
    assert methods["saved"]["cost"] is None
    assert len(methods["net"]["psnr_by_added_disparity"]) == 2


@pytest.mark.parametrize(
    "name", ["table.csv", "table.md", "table.tex", "scores.json", "report.html"]
)
def test_file_describes_protocol(report_directory, name):
    assert "BT.601" in (report_directory / name).read_text()


def test_names_are_escaped_in_csv_and_latex(report_directory):
    rows = list(csv.reader((report_directory / "table.csv").read_text().splitlines()))
    assert rows[2][0] == f"'{SPECIAL_METHOD_NAME}"
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row)
    assert r"\textbackslash{}input\{a\}" in (report_directory / "table.tex").read_text()


def test_figures_are_written_as_png_and_pdf(report_directory):
    names = "crops", "view_maps", "cost", "disparity"
    expected = {f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")}
    assert {path.name for path in (report_directory / "figures").iterdir()} == expected


@requires_latex
def test_latex_table_compiles(report_directory, tmp_path):
    assert_latex_compiles(report_directory / "table.tex", tmp_path)


def test_existing_report_requires_overwrite(report_directory):
    with pytest.raises(SystemExit, match=r"already exists.*--overwrite"):
        compare_bicubic(report_directory.parent / "data", report_directory)


def test_overwrite_replaces_report_and_keeps_other_files(report_directory, tmp_path):
    directory = shutil.copytree(report_directory, tmp_path / "copy")
    user_files = [directory / name for name in ("a.txt", "figures/a.png", "figures/depth.png")]
    for path in user_files:
        path.write_text("user data")
    # Only the previous report requested the disparity figure.
    write(tmp_path / "scene", make_planar_scene((3, 3), (24, 32)))
    compare_bicubic(tmp_path / "scene", directory, "--overwrite")
    assert list(json.loads((directory / "scores.json").read_text())["methods"]) == ["bicubic"]
    assert all(path.read_text() == "user data" for path in user_files)
    assert not list(directory.glob("figures/disparity.*"))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_overwrite_rejects_link_to_input(tmp_path, link):
    write(tmp_path / "scene", make_planar_scene((3, 3), (24, 32)))
    (tmp_path / "out/figures").mkdir(parents=True)
    link(tmp_path / "scene/view_01_01.png", tmp_path / "out/figures/crops.png")
    with pytest.raises(SystemExit, match="is an input"):
        compare_bicubic(tmp_path / "scene", tmp_path / "out", "--overwrite")


@pytest.fixture
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("requires Chromium")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run"
    flags += " disable-background-networking disable-component-update disable-sync"
    for flag in flags.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument("--window-size=1200,1400")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_page_is_self_contained_and_slider_moves_split(report_directory, browser, tmp_path):
    from selenium.webdriver import ActionChains
    from selenium.webdriver.support.select import Select

    shutil.copy(report_directory / "report.html", tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    is_loaded = browser.execute_script("return [...document.images].map(i => i.naturalWidth > 0)")
    assert is_loaded == [True] * 6
    table = browser.find_element("id", "scores").text
    assert SPECIAL_SET_NAME in table and SPECIAL_METHOD_NAME in table

    slider = browser.find_element("id", "slider")
    Select(browser.find_element("id", "after-method")).select_by_visible_text("net")
    initial_screenshot = slider.screenshot_as_png
    ActionChains(browser).click_and_hold(slider).move_by_offset(-200, 0).release().perform()
    clip_path = browser.find_element("id", "after").value_of_css_property("clip-path")
    assert 10 < int(clip_path.split()[-1].rstrip("%)")) < 25
    assert slider.screenshot_as_png != initial_screenshot
