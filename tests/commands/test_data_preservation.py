"""`convert` and `upscale` keep float ranges, alpha, color metadata and unusual names."""

import io
import os

import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from lfsr_plugin import LFError, read, write
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.discovery import find_scenes
from lfsr_plugin.formats.reader import decode_light_field
from lfsr_plugin.lightfield.color import to_float
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.pipelines import run_cli

LF = make_planar_scene((2, 3), (12, 16))
BICUBIC_X2 = ("--weights", "bicubic", "--scale", "2")


def decode_path(path):
    return decode_light_field(path, ReadOptions())


def save_views(directory, lf, **options):
    directory.mkdir()
    for u, v in np.ndindex(lf.shape[:2]):
        Image.fromarray(lf[u, v].squeeze()).save(directory / f"{u}_{v}.png", **options)
    return directory


def make_hdr_scene(peak):
    return (to_float(LF) ** 2 * 1.01 - 0.01) * np.float32(peak)


@pytest.mark.parametrize("name", ["out.npy", "out.h5", "out.mat", "out.tif", "out"])
@pytest.mark.parametrize("peak", [2, 60, 5000])
def test_convert_keeps_float_range(tmp_path, name, peak):
    np.save(tmp_path / "in.npy", make_hdr_scene(peak))
    run_cli("convert", tmp_path / "in.npy", tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name), make_hdr_scene(peak))


@pytest.mark.parametrize("peak", [0.01, 7, 250])
def test_upscale_and_write_keep_float_range(tmp_path, peak):
    lf = make_hdr_scene(peak)
    write(tmp_path / "in.npy", lf)
    np.testing.assert_allclose(np.load(tmp_path / "in.npy"), lf, rtol=1e-6)
    run_cli("upscale", tmp_path / "in.npy", tmp_path / "out.npy", *BICUBIC_X2)
    sr = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose([sr.mean(), sr.max()], [lf.mean(), lf.max()], rtol=0.03)


def test_very_small_floats_are_not_rounded_to_zero(tmp_path):
    np.save(tmp_path / "in.npy", make_hdr_scene(1e-7))
    np.testing.assert_array_equal(read(tmp_path / "in.npy"), make_hdr_scene(1e-7))


def test_integer_image_rejects_data_that_it_would_clip(tmp_path):
    np.save(tmp_path / "in.npy", make_hdr_scene(60))
    with pytest.raises(SystemExit, match="would be clipped"):
        run_cli("convert", tmp_path / "in.npy", tmp_path / "out.png")
    with pytest.raises(LFError, match="would be clipped"):
        write(tmp_path / "out", make_hdr_scene(60), bits=16)


def test_float_and_integer_views_overwrite_each_other(tmp_path):
    for lf in (to_float(LF), make_hdr_scene(9), to_float(LF[:1])):
        write(tmp_path, lf, overwrite=True)
        np.testing.assert_array_equal(read(tmp_path), lf)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/view_00_00.tif").write_text("user data")
    with pytest.raises(LFError, match="already exists"):
        write(tmp_path / "other", make_hdr_scene(9))


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize(
    "name", ["out", "out.png", "out_eslf.png", "out.tif", "out.npy", "out.h5", "out.mat"]
)
def test_convert_keeps_alpha(tmp_path, name, channels):
    lf = make_random_array(2, 3, 12, 16, channels)
    run_cli("convert", save_views(tmp_path / "in", lf), tmp_path / name)
    np.testing.assert_array_equal(decode_path(tmp_path / name).stack_alpha(), lf)
    assert read(tmp_path / name).shape[4] == channels - 1


def test_view_without_alpha_is_opaque(tmp_path):
    lf = make_random_array(2, 3, 12, 16, 4)
    lf[1, 1, ..., 3] = 255
    Image.fromarray(lf[1, 1, ..., :3]).save(save_views(tmp_path / "in", lf) / "1_1.png")
    np.testing.assert_array_equal(decode_path(tmp_path / "in").stack_alpha(), lf)


def test_opaque_or_weight_channel_is_not_alpha(tmp_path):
    opaque = np.pad(LF, [(0, 0)] * 4 + [(0, 1)], constant_values=255)
    assert decode_path(save_views(tmp_path / "in", opaque)).alpha is None
    scipy.io.savemat(tmp_path / "a.mat", {"LF": make_random_array(2, 3, 12, 16, 4, dtype="u2")})
    assert decode_path(tmp_path / "a.mat").alpha is None


def test_format_without_alpha_gets_white_background(tmp_path):
    lf = np.broadcast_to(np.uint8([255, 0, 0, 51]), (2, 3, 12, 16, 4))
    run_cli("convert", save_views(tmp_path / "in", lf), tmp_path / "out.jpg")
    np.testing.assert_allclose(
        Image.open(tmp_path / "out.jpg").getpixel((5, 5)), (255, 204, 204), 0.01
    )


def test_upscaled_alpha_has_no_ringing_and_no_dark_outline(tmp_path):
    lf = np.zeros((2, 3, 12, 16, 4), np.uint8)
    lf[:, :, 3:9, 4:12] = 200, 150, 100, 255
    run_cli("upscale", save_views(tmp_path / "in", lf), tmp_path / "out", *BICUBIC_X2)
    view = np.asarray(Image.open(tmp_path / "out/view_01_02.png"))
    alpha = view[..., 3]
    assert (alpha[8:16, 10:22] == 255).all() and not view[:4].any()
    assert 0 < alpha[5, 16] < 128 < alpha[6, 16] < 255
    np.testing.assert_allclose(view[alpha > 0, :3] - [200, 150, 100], 0, atol=1)


def test_upscale_keeps_image_content_under_a_mask(tmp_path):
    lf = np.pad(LF, [(0, 0)] * 4 + [(0, 1)])
    lf[:, :, :6, :, 3] = 255
    for name, views in (("masked", lf), ("opaque", LF)):
        run_cli("upscale", save_views(tmp_path / name, views), tmp_path / f"{name}.h5", *BICUBIC_X2)
    np.testing.assert_array_equal(read(tmp_path / "masked.h5"), read(tmp_path / "opaque.h5"))


def test_premultiplied_tiff_is_converted_to_straight_alpha(tmp_path):
    pixels = np.broadcast_to(np.uint8([51, 17, 0, 51]), (4, 5, 4))
    for name in ("left.tif", "right.tif"):
        tifffile.imwrite(tmp_path / name, pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert decode_path(tmp_path).stack_alpha()[0, 0, 0, 0].tolist() == [255, 85, 0, 51]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_animated_png_keeps_all_bits(tmp_path, channels):
    lf = make_random_array(2, 3, 7, 9, channels, dtype="u2")
    (tmp_path / "a.png").write_bytes(imagecodecs.apng_encode(lf.reshape(6, 7, 9, channels)))
    decoded = decode_light_field(tmp_path / "a.png", ReadOptions((2, 3)))
    np.testing.assert_array_equal(decoded.stack_alpha(), lf)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_white_is_zero_tiff_stack_is_inverted(tmp_path, dtype, white):
    pages = make_random_array(6, 7, 9, dtype=dtype)
    tifffile.imwrite(tmp_path / "a.tif", white - pages, photometric="miniswhite")
    actual = read(tmp_path / "a.tif", grid="2x3")
    np.testing.assert_allclose(actual.reshape(pages.shape), pages / white, atol=1e-6)


def save_views_with_chunks(directory, chunks, lf=LF):
    metadata = PngImagePlugin.PngInfo()
    for chunk in chunks.items():
        metadata.add(*chunk)
    return save_views(directory, lf, pnginfo=metadata)


def test_png_color_chunks_are_copied_to_mosaic(tmp_path):
    chunks = {
        b"cICP": bytes([9, 18, 0, 1]),
        b"gAMA": (55555).to_bytes(4),
        b"cHRM": bytes(range(32)),
    }
    source = save_views_with_chunks(tmp_path / "in", chunks)
    run_cli("convert", source, tmp_path / "out.png")
    data = (tmp_path / "out.png").read_bytes()
    assert all(data.index(key + body) < data.index(b"IDAT") for key, body in chunks.items())
    with pytest.raises(SystemExit, match="write PNG instead"):
        run_cli("convert", source, tmp_path / "out.tif")


@pytest.mark.parametrize(
    "chunks", [{b"gAMA": (100_000).to_bytes(4)}, {b"cICP": bytes([1, 8, 0, 1])}]
)
@pytest.mark.parametrize(("name", "mode"), [("out.tif", "RGB"), ("out.jpg", "L")])
def test_linear_png_gives_linear_icc_profile(tmp_path, chunks, name, mode):
    source = save_views_with_chunks(tmp_path / "in", chunks, LF[..., : len(mode)])
    run_cli("convert", source, tmp_path / name)
    with Image.open(tmp_path / name) as image:
        profile = io.BytesIO(image.info["icc_profile"])
    gray, srgb = Image.new(mode, (1, 1), "#808080"), ImageCms.createProfile("sRGB")
    displayed = ImageCms.profileToProfile(gray, profile, srgb, outputMode="RGB")
    np.testing.assert_allclose(displayed.getpixel((0, 0)), 188, atol=1)


@pytest.mark.parametrize("channels", [1, 3])
def test_preview_is_converted_to_srgb(tmp_path, channels):
    lf = np.full((1, 2, 12, 16, channels), 128, np.uint8)
    source = save_views_with_chunks(tmp_path / "in", {b"gAMA": (100_000).to_bytes(4)}, lf)
    run_cli("convert", source, tmp_path / "out.gif", "--grid", "1x2")
    with Image.open(tmp_path / "out.gif") as image:
        np.testing.assert_allclose(image.convert("RGB").getpixel((5, 5)), 188, atol=1)


@pytest.mark.parametrize(
    ("template", "grid", "flags"),
    [
        ("{u}_{v}.png", (5, 7), ()),
        ("x{v}_y{u}.png", (5, 7), ()),
        ("cam{n:03}.png", (7, 7), ()),
        ("cam{n:03}.png", (5, 7), ("--grid", "5x7")),
    ],
)
def test_views_flag_allows_missing_corners(tmp_path, template, grid, flags):
    lf, source = make_random_array(*grid, 6, 8, 3), tmp_path / "in"
    source.mkdir()
    for n, (u, v) in enumerate(np.ndindex(grid)):
        if 0 < u < grid[0] - 1 or 0 < v < grid[1] - 1:
            Image.fromarray(lf[u, v]).save(source / template.format(u=u, v=v, n=n + 1))
    run_cli("convert", source, tmp_path / "out.h5", "--views", f"{grid[0] - 2}x7", *flags)
    np.testing.assert_array_equal(read(tmp_path / "out.h5"), to_float(lf[1:-1]))
    for views in ((), ("--views", f"{grid[0]}x7")):
        with pytest.raises(SystemExit, match=r"missing the views.*--views 5 selects"):
            run_cli("convert", source, tmp_path / "all.h5", *views, *flags)
    outer_view = source / template.format(u=0, v=1, n=2)
    with pytest.raises(SystemExit, match="is an input"):
        run_cli("convert", source, outer_view, "--views", "3", "--overwrite", *flags)


def test_latin_1_names_are_decoded_and_paths_are_kept(tmp_path, monkeypatch):
    relative_path = os.fsdecode(b"\xe9t\xe9/Gr\xf6\xdfe")
    write(tmp_path / "in" / relative_path, LF)
    (scene,) = find_scenes(tmp_path / "in", ReadOptions())
    assert (scene.set_name, scene.name) == ("été", "Größe")
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "utf-8"))
    run_cli("convert", tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(read(tmp_path / "out" / relative_path), to_float(LF))
    write(tmp_path / f"{relative_path}.zip", LF)
