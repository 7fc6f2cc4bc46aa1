"""Reading files from other tools, and rejecting invalid files."""

import contextlib
import struct
import zlib

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
from einops import rearrange
from PIL import Image

from lfsr_plugin import LFError, read, write
from lfsr_plugin.formats.base import ReadOptions
from lfsr_plugin.formats.reader import decode_light_field
from lfsr_plugin.lightfield.color import to_float
from tests.helpers.light_fields import make_planar_scene, make_random_array

LF = make_random_array(3, 4, 9, 11, 3)
EXPECTED = to_float(LF)
LF_WITH_ALPHA = np.concatenate([LF, make_random_array(3, 4, 9, 11, 1, seed=1)], axis=4)


def save_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def save_mat73(path, values):
    hdf5storage.savemat(str(path), {"LF": values}, store_python_metadata=False)


def save_views_with_pillow(directory, lf, suffix=".png"):
    directory.mkdir(parents=True, exist_ok=True)
    for u, v in np.ndindex(lf.shape[:2]):
        Image.fromarray(lf[u, v].squeeze()).save(directory / f"v_{u}_{v}{suffix}")
    return directory


ARRAY_WRITERS = {
    "double.mat": lambda path: scipy.io.savemat(path, {"LF": LF / 255}, do_compression=True),
    "0 to 255.mat": lambda path: scipy.io.savemat(path, {"data": LF.astype("f4"), "fps": 3}),
    "struct.mat": lambda path: scipy.io.savemat(path, {"LF": {"LF": LF, "parameters": "none"}}),
    "v7.3 & co..mat": lambda path: save_mat73(path, LF / 255),
    "Bikes__Decoded.mat": lambda path: save_mat73(path, LF_WITH_ALPHA.astype("u2") * 257),
    "lf.h5": lambda path: save_hdf5(path, LF=LF, GT_DEPTH=np.zeros((3, 4, 9, 11))),
    "plus.h5": lambda path: save_hdf5(path, LF=np.moveaxis(EXPECTED, 4, 0)),
    "half.npy": lambda path: np.save(path, EXPECTED.astype("f2")),
    "big-endian.npy": lambda path: np.save(path, (LF.astype("u2") * 257).astype(">u2")),
    "integers.npy": lambda path: np.save(path, np.asfortranarray(LF.astype("i8"))),
}


@pytest.mark.parametrize("name", ARRAY_WRITERS)
def test_reads_third_party_array(tmp_path, name):
    ARRAY_WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name), EXPECTED)


@pytest.mark.parametrize("order", ["c u v h w", "u v c h w", "h w u v c", "(u v) h w c"])
def test_infers_unambiguous_axis_order_from_shape(tmp_path, order):
    lf = make_random_array(5, 5, 40, 36, 3)
    np.save(tmp_path / "a.npy", rearrange(lf, f"u v h w c -> {order}"))
    np.testing.assert_array_equal(read(tmp_path / "a.npy"), to_float(lf))


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".tiff", ".ppm"])
@pytest.mark.parametrize("lf", [LF, LF_WITH_ALPHA, LF[..., :1], LF[..., :1].astype("u2") * 257])
def test_reads_views_saved_by_pillow(tmp_path, suffix, lf):
    suffix = ".png" if lf.itemsize == 2 and suffix == ".BMP" else suffix
    directory = save_views_with_pillow(tmp_path / "Größe 光", lf, suffix)
    np.testing.assert_array_equal(read(directory), EXPECTED[..., : lf.shape[4]])


def test_reads_views_with_mixed_channels_and_bit_depths(tmp_path):
    gray = LF[..., :1]
    save_views_with_pillow(tmp_path, gray.repeat(3, axis=4))
    Image.fromarray(gray[1, 2, ..., 0].astype("u2") * 257).save(tmp_path / "v_1_2.png")
    np.testing.assert_array_equal(read(tmp_path), to_float(gray).repeat(3, axis=4))


@pytest.mark.parametrize(("max_value", "dtype"), [(1023, ">u2"), (100, "u1")])
def test_jpeg_pleno_is_column_first_and_scaled_by_max_value(tmp_path, max_value, dtype):
    lf = make_random_array(2, 3, 4, 5, 3, dtype="u2") % (max_value + 1)
    header = b"P6\n# 7 8\n5 4\n%d\n" % max_value
    for u, v in np.ndindex(2, 3):
        (tmp_path / f"{v:03}_{u:03}.ppm").write_bytes(header + lf[u, v].astype(dtype).tobytes())
    np.testing.assert_allclose(read(tmp_path), lf / max_value, atol=1e-7)


def test_eslf_image_defaults_to_lytro_grid_and_drops_partial_lenslets(tmp_path):
    lf = make_random_array(14, 14, 3, 4, 4)
    image = np.pad(rearrange(lf, "u v h w c -> (h u) (w v) c"), [(0, 5), (0, 9), (0, 0)])
    Image.fromarray(image).save(tmp_path / "IMG_1_ESLF.png")
    np.testing.assert_array_equal(read(tmp_path / "IMG_1_ESLF.png"), to_float(lf[..., :3]))


def test_untagged_image_is_mosaic_unless_interleaved(tmp_path):
    lf = make_planar_scene()
    for layout, pattern in (("mosaic", "(u h) (v w) c"), ("lenslet", "(h u) (w v) c")):
        path = tmp_path / f"{layout}.bmp"
        Image.fromarray(rearrange(lf, f"u v h w c -> {pattern}")).save(path)
        np.testing.assert_array_equal(read(path, grid="3x5", layout=layout), to_float(lf))
    np.testing.assert_array_equal(read(tmp_path / "mosaic.bmp", grid=(3, 5)), to_float(lf))
    with pytest.raises(LFError, match="--layout"):
        read(tmp_path / "lenslet.bmp", grid=(3, 5))


def test_float_file_with_8_bit_values_decodes_to_uint8(tmp_path):
    for lf, expected_dtype in ((EXPECTED, np.uint8), (EXPECTED * 0.9, np.float32)):
        write(tmp_path / "a.npy", lf, overwrite=True)
        assert decode_light_field(tmp_path / "a.npy", ReadOptions()).samples.dtype == expected_dtype


def save_oversized_png(path):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0), b"IDAT"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def save_oversized_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("LF", (9, 9, 50_000, 50_000, 3), "u1", chunks=True)


INVALID_FILES = {
    "nan.npy": (lambda path: np.save(path, np.where(LF == 7, np.nan, EXPECTED)), "NaN"),
    "10-bit.npy": (lambda path: np.save(path, LF.astype("i4") * 4), "0 to 1 or 0 to 255"),
    "signed.npy": (lambda path: np.save(path, EXPECTED * 2 - 1), "0 to 1 or 0 to 255"),
    "image.npy": (lambda path: np.save(path, LF[0, 0]), "not a light field"),
    "ambiguous.npy": (
        lambda path: np.save(path, make_random_array(3, 40, 50, 5, 5)),
        "cwhvu or chwuv.*--layout",
    ),
    "pickle.npy": (lambda path: np.save(path, LF.astype(object)), "allow_pickle"),
    "two.h5": (lambda path: save_hdf5(path, left=LF, right=LF), "--key.*left.*right"),
    "no_grid.h5": (lambda path: save_hdf5(path, Lr_SAI_y=np.zeros((10, 10))), "--grid"),
    "photo.jpg": (lambda path: Image.fromarray(LF[0, 0]).save(path), "single image"),
    "IMG_0001.LFR": (lambda path: path.write_bytes(b"\x89LFP"), "Decode it first"),
    "oversized_eslf.png": (save_oversized_png, "limit"),
    "oversized.h5": (save_oversized_hdf5, "limit"),
    "missing.mat": (lambda path: None, "no such file"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_error_names_file_and_cause(tmp_path, name):
    save_file, message = INVALID_FILES[name]
    save_file(tmp_path / name)
    with pytest.raises(LFError, match=f"{name}: .*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".ppm"])
def test_invalid_view_error_names_the_view(tmp_path, suffix):
    view_path = save_views_with_pillow(tmp_path, make_planar_scene(), suffix) / f"v_0_0{suffix}"
    view_path.write_bytes(view_path.read_bytes()[: view_path.stat().st_size * 3 // 4])
    with pytest.raises(LFError, match=rf"v_0_0{suffix} cannot be read"):
        read(tmp_path)
    Image.fromarray(LF[0, 0]).save(view_path)
    with pytest.raises(LFError, match=rf"v_0_0{suffix} is 11x9, but the other views are 56x40"):
        read(tmp_path)


@pytest.mark.parametrize(
    "name", ["views", "a.mat", "a.h5", "a.npy", "a.png", "a_eslf.png", "a.eslf.tif", "a.zip"]
)
def test_corrupted_file_gives_valid_array_or_lf_error(tmp_path, name):
    write(tmp_path / name, LF)
    path = tmp_path / name if "." in name else tmp_path / name / "view_01_01.png"
    original, rng = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 10, len(original) // 2):
        path.write_bytes(original[:length])
        with pytest.raises(LFError):
            read(tmp_path / name)
    for _ in range(150):
        corrupted, values = np.frombuffer(original, np.uint8).copy(), rng.integers(256, size=3)
        max_offset = min(len(original), rng.choice([250, 10**6]))  # The header, or anywhere.
        corrupted[rng.integers(max_offset, size=3)] = values
        path.write_bytes(corrupted.tobytes())
        with contextlib.suppress(LFError):
            lf = read(tmp_path / name)
            assert lf.ndim == 5 and np.isfinite(lf).all()


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_truncated_tiff_stack_raises(tmp_path, compression):
    path = tmp_path / "stack.tif"
    first, *others = (Image.fromarray(view) for row in make_planar_scene((3, 3)) for view in row)
    first.save(path, save_all=True, append_images=others, compression=compression)
    original = path.read_bytes()
    assert read(path).shape[:2] == (3, 3)
    for page_count in range(1, 9):
        for extra_bytes in (0, 500):
            path.write_bytes(original[: page_count * len(original) // 9 + extra_bytes])
            with pytest.raises(LFError):
                read(path)
