"""`--overwrite` replaces the files that a command writes, but never an input or any other file."""

import os
import shutil
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

from lfsr_plugin import LFError, read, write
from lfsr_plugin.data.prepare import StoreEntry, write_stores
from lfsr_plugin.data.store import open_store
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.light_fields import make_planar_scene
from tests.helpers.pipelines import run_cli

LF = make_planar_scene((3, 4), (10, 12))
BICUBIC_FLAGS = ["--weights", "bicubic", "--scale", "2"]


@pytest.fixture(autouse=True)
def _input_scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("Real/in", LF)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_cli_error(message, *argv):
    """Assert that the command fails with `message` and changes no file."""
    expected = read_all_files()
    with pytest.raises(SystemExit, match=message):
        run_cli(*argv)
    assert read_all_files() == expected


def save_untagged_views(directory, grid):
    Path(directory).mkdir()
    for u, v in np.ndindex(grid):
        Image.fromarray(LF[0, 0]).save(f"{directory}/view_{u:02}_{v:02}.png")


@pytest.mark.parametrize("suffix", ["npy", "mat", "h5", "zip", "png", "tif", "jpg", "gif"])
def test_named_file_is_replaced_only_with_overwrite(suffix):
    path = Path(f"out.{suffix}")
    path.write_bytes(b"previous contents")
    assert_cli_error("already exists.*--overwrite", "convert", "Real/in", path)
    run_cli("convert", "Real/in", path, "--overwrite")
    assert path.read_bytes() != b"previous contents"
    if suffix != "gif":
        assert read(path).shape == LF.shape


@pytest.mark.parametrize("name", ["overview.png", "overview.bmp"])
def test_inspect_replaces_its_output_only_with_overwrite(name):
    argv = ["inspect", "Real/in", "--save", name]
    run_cli(*argv)
    assert_cli_error("already exists", *argv)
    run_cli(*argv, "--overwrite")


def test_file_and_directory_never_replace_each_other():
    Path("out.npy").mkdir()
    Path("out.npy/notes.txt").write_text("user data")
    assert_cli_error("expected a file", "convert", "Real/in", "out.npy", "--overwrite")
    Path("notes").write_text("user data")
    assert_cli_error("expected a directory", "convert", "Real/in", "notes", "--overwrite")


@pytest.mark.parametrize(
    "name",
    ["view_02_02_depth.png", "a.txt", "notes/a.txt", ".notes", ".DS_Store", "._view_00_00.png"],
)
def test_other_files_in_output_directory_are_kept(name):
    other_file = Path("out", name)
    other_file.parent.mkdir(parents=True)
    other_file.write_text("user data")
    run_cli("convert", "Real/in", "out", "--views", "2")
    assert_cli_error("already exists.*--overwrite", "convert", "Real/in", "out")
    run_cli("upscale", "Real/in", "out", "--overwrite", *BICUBIC_FLAGS)
    assert read("out").shape == (3, 4, 20, 24, 3)
    assert other_file.read_text() == "user data"


def test_views_of_previous_larger_grid_are_deleted():
    run_cli("convert", "Real/in", "out")
    run_cli("convert", "Real/in", "out", "--views", "1x2", "--overwrite")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "view_00_00.png",
        "view_00_01.png",
    ]


def test_untagged_views_are_replaced_only_inside_output_grid():
    save_untagged_views("out", (3, 4))
    argv = ["convert", "Real/in", "out", "--overwrite"]
    assert_cli_error("view_00_02.png is outside the 2x2 output grid", *argv, "--views", "2")
    run_cli(*argv)
    np.testing.assert_array_equal(read("out"), read("Real/in"))


def test_target_of_symlinked_view_is_kept(tmp_path):
    Path("notes.txt").write_text("user data")
    Path("out").mkdir()
    Path("out/view_00_00.png").symlink_to(tmp_path / "notes.txt")
    run_cli("convert", "Real/in", "out", "--overwrite")
    assert Path("notes.txt").read_text() == "user data"


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize(
    "command",
    [
        "upscale Real/in Real/../Real/in --weights bicubic --scale 2",
        "upscale Real/in w.npy --weights w.pth",
        "convert a.png b.png",
        "convert b.png a.png",
        "convert linked Real/in",
        "convert Real/in linked",
        "convert Real Real",
        "depth a.png b.png",
        "refocus a.png b.png",
        "inspect a.png --save b.png",
        "inspect Real/in --save Real/in/view_01_01.png",
        "export w.pth w.onnx",
    ],
)
def test_input_is_never_replaced_through_any_path_or_link(tmp_path, command, create_link):
    write("a.png", LF)
    create_link(tmp_path / "a.png", "b.png")
    shutil.copytree(tmp_path / "Real/in", "linked", copy_function=create_link)
    shutil.copy(REPOSITORY_ROOT / "lfsr_plugin/weights/light_x2.pth", "w.pth")
    for name in ("w.onnx", "w.npy"):
        create_link(tmp_path / "w.pth", name)
    assert_cli_error("is an input", *command.split(), "--overwrite")


@pytest.mark.parametrize("output_path", ["Real/out", "Real/a/b", "Real/entry.zip"])
def test_rerun_does_not_read_previous_output(capsys, output_path):
    write("Real/other", LF)
    for _ in range(2):
        run_cli("upscale", "Real", output_path, "--overwrite", *BICUBIC_FLAGS)
        assert "2 of 2 scenes" in capsys.readouterr().out


def test_prepare_replaces_store_only_with_overwrite():
    argv = ["prepare", "Real", "--split", "train"]
    run_cli(*argv)
    assert_cli_error("already exists.*--overwrite", "prepare", "--synthetic", 1)
    run_cli(*argv, "--overwrite")


def test_prepare_never_replaces_third_party_store():
    Path("out").mkdir()
    with lmdb.open("out/train.lmdb") as store, store.begin(write=True) as transaction:
        transaction.put(b"0001", b"an image")
    argv = ["prepare", "Real", "--split", "train", "--out", "out", "--overwrite"]
    assert_cli_error("train.lmdb.*lfsr prepare", *argv)
    lmdb.open("out/train.lmdb").close()  # Fails if the command left the store open.


def test_concurrent_prepare_raises(tmp_path):
    def load_scene():
        with pytest.raises(LFError, match="another `lfsr prepare`"):
            write_stores([StoreEntry("test", "set", "b", lambda: LF // 2)], tmp_path)
        return LF

    (store,) = write_stores([StoreEntry("train", "set", "a", load_scene)], tmp_path)
    np.testing.assert_array_equal(open_store(store)[0].read(), LF)


def test_replacing_open_store_keeps_hard_linked_copy(tmp_path):
    (store,) = write_stores([StoreEntry("train", "set", "a", lambda: LF)], tmp_path)
    shutil.copytree(store, "copy.lmdb", copy_function=os.link)
    (original,), (copy,) = open_store(store), open_store(tmp_path / "copy.lmdb")
    np.testing.assert_array_equal(original.read(), copy.read())
    write_stores([StoreEntry("train", "set", "a", lambda: LF // 2)], tmp_path)
    np.testing.assert_array_equal(open_store(store)[0].read(), LF // 2)
    np.testing.assert_array_equal(copy.read(), LF)
