import numpy as np
import pytest
from PIL import Image

from lfsr_plugin import write
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.discovery import find_scenes
from tests.helpers.light_fields import make_planar_scene

LF = make_planar_scene((3, 4))


def list_scene_paths(root):
    return [str(scene.relative_path) for scene in find_scenes(root, ReadOptions())]


def test_find_scenes_infers_set_and_split_from_directories(tmp_path, capsys):
    root = tmp_path / "data"
    for name in (
        "EPFL/training/Ankylosaurus_&_1.0.mat",
        "HCI/Test/buddha/lf.h5",
        "HCI/training/cotton",
        "a_eslf.png",
        "b_eslf.png",
    ):
        write(root / name, LF)
    for name in ("HCI/training/cotton/depth.npy", "HCI/Test/buddha/gt_depth.npy"):
        np.save(root / name, LF[0, 0])
    (root / "notes").mkdir()
    scenes = find_scenes(root, ReadOptions())
    assert {(scene.set_name, scene.split, scene.name) for scene in scenes} == {
        ("EPFL", "train", "Ankylosaurus_&_1.0"),
        ("HCI", "test", "buddha"),
        ("HCI", "train", "cotton"),
        ("data", None, "a_eslf"),
        ("data", None, "b_eslf"),
    }
    assert capsys.readouterr().err.count("depth.npy") == 2


@pytest.mark.parametrize("other_path", ["scene2.mat", "more/a.npy", "views2"])
def test_generic_file_name_does_not_shadow_other_scenes(tmp_path, other_path):
    write(tmp_path / "scene.mat", LF)
    write(tmp_path / other_path, LF)
    assert set(list_scene_paths(tmp_path)) == {"scene", other_path.partition(".")[0]}


@pytest.mark.parametrize("image_count", [1, 4, 5, 25])
@pytest.mark.parametrize("scene_names", [["a"], ["a", "b.mat", "c"]])
def test_unrelated_images_are_skipped_and_reported(tmp_path, capsys, image_count, scene_names):
    for name in scene_names:
        write(tmp_path / name, LF)
    for index in range(image_count):
        image = make_planar_scene((1, 1), seed=index % 7)[0, 0]
        Image.fromarray(image).save(tmp_path / f"fig{index}.png")
    assert list_scene_paths(tmp_path) == [name[0] for name in scene_names]
    assert f"Skipped in {tmp_path}: fig0.png" in capsys.readouterr().err


def test_other_entries_of_view_directory_are_reported(tmp_path, capsys):
    for index, view in enumerate(LF.reshape(12, *LF.shape[2:])):
        Image.fromarray(view).save(tmp_path / f"{index}.png")
    write(tmp_path / "older", LF)
    (tmp_path / "raw.lfr").touch()
    assert list_scene_paths(tmp_path) == [tmp_path.name]
    assert capsys.readouterr().err.endswith(": older, raw.lfr\n")
