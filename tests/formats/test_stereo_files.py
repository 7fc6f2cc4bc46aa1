"""Reading quilts, MPO files and stereo pairs, which record the direction of their views."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from lfsr_plugin import LFError, read
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.discovery import find_scenes
from lfsr_plugin.formats.quilt_reader import parse_quilt_name
from lfsr_plugin.formats.reader import decode_light_field
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.pipelines import run_cli

ROW = make_planar_scene((1, 3), disparity=4)[0]


def decode_path(path):
    return decode_light_field(path, ReadOptions())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("scene_qs8x6a0.75.png", ("scene", 8, 6, 0.75)),
        ("Scene-QS5x9.jpg", ("Scene", 5, 9, None)),
        ("a_qs11x6a0.5625_0007.png", ("a_0007", 11, 6, 0.5625)),
        ("a_qs8x6a1 (1).png", ("a (1)", 8, 6, 1)),
        ("faqs8x6.png", None),
        ("a_qs0x6.png", None),
    ],
)
def test_parse_quilt_name(name, expected):
    assert parse_quilt_name(Path(name)) == expected


def save_quilt(path, views, columns, size, stride):
    """Paste `views` from the bottom left, at multiples of the (y, x) `stride`."""
    image = Image.new("RGB", size[::-1])
    for index, view in enumerate(views):
        row, column = divmod(index, columns)
        position = round(column * stride[1]), size[0] - round(row * stride[0]) - len(view)
        image.paste(Image.fromarray(view), position)
    image.save(path)


@pytest.mark.parametrize(
    ("size", "stride"), [((63, 55), (7, 11)), ((69, 58), (7, 11)), ((69, 58), (69 / 9, 58 / 5))]
)
def test_quilt_is_read_from_bottom_left(tmp_path, size, stride):
    views = make_random_array(45, 7, 11, 3)
    save_quilt(tmp_path / "a_qs5x9a1.6.png", views, 5, size, stride)
    (scene,) = find_scenes(tmp_path, ReadOptions())
    np.testing.assert_array_equal(scene.read().samples, views[None])
    assert scene.read().is_left_to_right
    for options in ({"grid": "1x45"}, {"grid": "9x5"}):
        np.testing.assert_array_equal(read(scene.path, **options), read(scene.path))
    renamed = scene.path.rename(tmp_path / "a.png")
    assert read(renamed, grid="9x5", layout="quilt").shape == (1, 45, 7, 11, 3)


def test_converted_quilt_keeps_views_and_display_aspect_ratio(tmp_path, capsys):
    views = make_planar_scene((1, 45), (20, 36))[0]
    save_quilt(tmp_path / "in_qs5x9a0.75.png", views, 5, (180, 180), (20, 36))
    run_cli("convert", tmp_path / "in_qs5x9a0.75.png", tmp_path / "out.png", "--format", "quilt")
    path = Path(capsys.readouterr().out.strip().rpartition(" into ")[2])
    assert parse_quilt_name(path).aspect_ratio == 0.75
    np.testing.assert_array_equal(decode_path(path).samples, views[None])
    with pytest.raises(LFError, match="--layout quilt"):
        read(path.rename(tmp_path / "renamed.png"))


def test_mosaic_made_from_quilt_is_not_read_as_quilt(tmp_path):
    views = make_random_array(6, 7, 11, 3)
    save_quilt(tmp_path / "a_qs3x2.png", views, 3, (14, 33), (7, 11))
    run_cli("convert", tmp_path / "a_qs3x2.png", tmp_path / "out", "--format", "mosaic")
    np.testing.assert_array_equal(decode_path(tmp_path / "out/a_qs3x2.png").samples, views[None])


def test_quilt_beside_stereo_pair_does_not_replace_it(tmp_path):
    for name, view in zip(("left", "right", "a_qs2x1"), ROW, strict=True):
        Image.fromarray(view).save(tmp_path / f"{name}.png")
    assert [scene.path for scene in find_scenes(tmp_path, ReadOptions())] == [tmp_path]


def save_mpo(path, views, **options):
    first, *others = map(Image.fromarray, views)
    first.save(path, "MPO", save_all=True, append_images=others, **options)


def assert_similar(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("name", ["a.MPO", "a.jpg", "a.png", "a.3d", "a"])
def test_mpo_is_read_with_any_suffix(tmp_path, name):
    save_mpo(tmp_path / name, ROW)
    (scene,) = find_scenes(tmp_path, ReadOptions())
    assert_similar(scene.read().samples, ROW[None])
    assert scene.read().is_left_to_right


def encode_camera_mpo(views, viewpoint_numbers):
    """Return the two-picture layout of CIPA DC-007, with a viewpoint number per picture."""

    def encode_picture(index, sizes):
        file = io.BytesIO()
        Image.fromarray(views[index]).save(file, "JPEG")
        body = b"MM\0*" + struct.pack(">I", 8)
        if index == 0:
            body += struct.pack(">HHHIIHHIII", 2, 0xB001, 4, 1, 2, 0xB002, 7, 32, 38, 70)
            for size, offset in zip(sizes, (0, max(sizes[0] - 10, 0)), strict=True):
                body += struct.pack(">IIIHH", 0x020002, size, offset, 0, 0)
        body += struct.pack(">HHHIII", 1, 0xB101, 4, 1, viewpoint_numbers[index], 0)
        segment = b"\xff\xe2" + struct.pack(">H", len(body) + 6) + b"MPF\0" + body
        return b"\xff\xd8" + segment + file.getvalue()[2:]

    sizes = [len(encode_picture(index, (0, 0))) for index in range(2)]
    return [encode_picture(index, sizes) for index in range(2)]


def test_mpo_views_are_ordered_by_viewpoint_number(tmp_path):
    pictures = encode_camera_mpo(ROW[1::-1], (2, 1))
    (tmp_path / "a.mpo").write_bytes(b"".join(pictures))
    assert_similar(decode_path(tmp_path / "a.mpo").samples, ROW[None, :2])
    (tmp_path / "a.mpo").write_bytes(pictures[0])
    with pytest.raises(LFError, match="picture 2 is missing"):
        read(tmp_path / "a.mpo")


def test_mpo_orientation_also_turns_the_cameras(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    save_mpo(tmp_path / "a.mpo", ROW[::-1, ::-1, ::-1], exif=exif)
    assert_similar(decode_path(tmp_path / "a.mpo").samples, ROW[None])


def test_gain_map_or_thumbnail_is_not_a_view(tmp_path):
    save_mpo(tmp_path / "view_0_0.jpg", [ROW[0], ROW[2]], xmp=b'<x hdrgm:Version="1.0"/>')
    save_mpo(tmp_path / "view_0_1.jpg", [ROW[1], ROW[2, ::2, ::2]])
    assert_similar(decode_path(tmp_path).samples, ROW[None, :2])


@pytest.mark.parametrize(("names", "expected"), [(("a_L", "a_R"), True), (("0_0", "0_1"), False)])
def test_only_stereo_names_give_direction(tmp_path, names, expected):
    for name, view in zip(names, ROW, strict=False):
        Image.fromarray(view).save(tmp_path / f"{name}.png")
    assert decode_path(tmp_path).is_left_to_right == expected
