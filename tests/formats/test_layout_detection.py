"""An ambiguous file is either read correctly, or rejected with the flag that resolves it."""

import cv2
import numpy as np
import pytest
import scipy.io
import tifffile
from einops import rearrange
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from lfsr_plugin import LFError, read
from lfsr_plugin.lightfield.color import to_float
from tests.helpers.light_fields import make_planar_scene, make_random_array

GRIDS = st.tuples(st.integers(1, 15), st.integers(1, 15)).filter(lambda grid: grid != (1, 1))
SEEDS = st.integers(0, 999)
AXIS_ORDERS = "uvhwc cuvhw uvchw hwuvc hwcuv huwvc uhvwc uvhw hwuv nhwc nchw cnhw hwcn hwnc nhw hwn"
LF = make_planar_scene((3, 4))


def make_two_plane_scene(grid, seed=0):
    """Return two adjacent planes with disparities of up to one pixel and either sign."""
    rng = np.random.default_rng(seed)
    texture = cv2.GaussianBlur(make_random_array(70, 80, 3, dtype="f4", seed=seed), (0, 0), 1.5)
    texture = cv2.normalize(texture, None, 0, 255, cv2.NORM_MINMAX)
    y, x = np.indices((40, 50), np.float32) + 15
    disparity = np.where(x < 40, *rng.uniform(0.3, 1, 2) * rng.choice([-1, 1], 2)).astype("f4")
    lf = np.empty((*grid, 40, 50, 3), np.uint8)
    for u, v in np.ndindex(grid):
        coordinates = x - disparity * (v - grid[1] // 2), y - disparity * (u - grid[0] // 2)
        lf[u, v] = cv2.remap(texture, *coordinates, cv2.INTER_LINEAR)
    return lf


def flatten_views(lf):
    return lf.reshape(-1, *lf.shape[2:])


def save_with_pillow(path, view):
    Image.fromarray(view).save(path)


def save_sequence(directory, views, save_view=save_with_pillow, suffix="bmp"):
    for index, view in enumerate(views):
        save_view(directory / f"IMG_{index + 7:04}.{suffix}", view)
    return directory


def try_read(path, expected):
    """Return whether `path` is read. Assert the result, or that the error names a flag."""
    try:
        actual = read(path)
    except LFError as error:
        assert "--grid" in str(error) or "--layout" in str(error)
        return False
    np.testing.assert_array_equal(actual, to_float(expected))
    return True


@given(GRIDS, SEEDS, st.sampled_from(["rows", "columns", "snake"]))
@example((1, 2), 0, "rows")
@example((1, 9), 0, "rows")
@example((2, 8), 0, "rows")
@example((15, 15), 0, "snake")
@settings(max_examples=25)
def test_sequence_grid_is_inferred_from_pixels(tmp_path_factory, grid, seed, scan_order):
    lf = make_two_plane_scene(grid, seed)
    scanned = lf.swapaxes(0, 1) if scan_order == "columns" else lf.copy()
    if scan_order == "snake":
        scanned[1::2] = lf[1::2, ::-1]
    assert try_read(save_sequence(tmp_path_factory.mktemp("views"), flatten_views(scanned)), lf)


def save_in_axis_order(path, lf, order):
    """Save `lf` with the axes in `order`; return it, with one channel if `order` has no c."""
    lf, channels = (lf, "c") if "c" in order else (lf[..., :1], "1")
    np.save(path, rearrange(lf, f"u v h w {channels} -> {' '.join(order).replace('n', '(u v)')}"))
    return lf


@pytest.mark.parametrize("grid", [(5, 5), (6, 9)])
@pytest.mark.parametrize("order", AXIS_ORDERS.split())
def test_axis_order_is_inferred_from_pixels(tmp_path, grid, order):
    expected = save_in_axis_order(tmp_path / "a.npy", make_two_plane_scene(grid), order)
    assert try_read(tmp_path / "a.npy", expected)


@given(GRIDS, SEEDS, st.sampled_from(AXIS_ORDERS.split()))
@example((3, 3), 0, "cuvhw")
@example((3, 3), 0, "uvchw")
@example((3, 5), 0, "hwuv")
@example((3, 5), 0, "hwcn")
@example((1, 4), 0, "hwn")
@settings(max_examples=30)
def test_axis_order_is_inferred_or_rejected(tmp_path_factory, grid, seed, order):
    path = tmp_path_factory.mktemp("array") / "a.npy"
    try_read(path, save_in_axis_order(path, make_two_plane_scene(grid, seed), order))


@given(GRIDS, SEEDS, st.booleans())
@example((15, 15), 0, True)
@example((14, 14), 0, True)
@settings(max_examples=25)
def test_lenslet_grid_is_inferred_or_rejected(tmp_path_factory, grid, seed, is_square):
    grid = (max(grid),) * 2 if is_square else grid
    lf, path = make_two_plane_scene(grid, seed), tmp_path_factory.mktemp("lenslet") / "a.eslf.tif"
    save_with_pillow(path, rearrange(lf, "u v h w c -> (h u) (w v) c"))
    assert try_read(path, lf) or not is_square or grid[0] < 5


def test_view_axis_without_parallax_is_not_read_as_channels(tmp_path):
    np.save(tmp_path / "a.npy", make_two_plane_scene((3, 1))[..., 0].repeat(3, axis=1))
    with pytest.raises(LFError, match="uvhw or nchw"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("shape", [(9, 9, 5, 5, 3), (15, 13, 4, 6, 1), (3, 9, 9, 3, 3)])
def test_default_order_wins_without_contrary_evidence(tmp_path, shape):
    lf = make_random_array(*shape)
    np.save(tmp_path / "a.npy", lf)
    assert try_read(tmp_path / "a.npy", lf)


@pytest.mark.parametrize(
    ("order", "grid", "size"), [("uvhwc", (9, 9), 6), ("uvhwc", (13, 15), 8), ("hwuvc", (5, 5), 14)]
)
def test_small_views_are_read_correctly_or_rejected(tmp_path, order, grid, size):
    lf = make_two_plane_scene(grid)[:, :, :size, : size + 1]
    try_read(tmp_path / "a.npy", save_in_axis_order(tmp_path / "a.npy", lf, order))


def test_grid_is_inferred_after_batch_axis(tmp_path):
    np.save(tmp_path / "a.npy", flatten_views(LF)[None])
    assert try_read(tmp_path / "a.npy", LF)


def test_extra_view_is_detected_from_pixels(tmp_path):
    with pytest.raises(LFError, match=r"3x4 requires 12 views, got 13 \(extra: IMG_0019.bmp\)"):
        read(save_sequence(tmp_path, [*flatten_views(LF), LF[2, 3]]))


def test_two_swapped_views_do_not_change_inferred_grid(tmp_path):
    lf = make_two_plane_scene((5, 5))
    lf[0, [1, 2]] = lf[0, [2, 1]]
    assert try_read(save_sequence(tmp_path, flatten_views(lf)), lf)


def test_unrelated_images_are_rejected(tmp_path):
    images = [make_planar_scene((1, 1), seed=seed)[0, 0] for seed in range(4)]
    with pytest.raises(LFError, match=r"1x4, 2x2, 4x1.*--grid"):
        read(save_sequence(tmp_path, images))


def save_stack_with_pillow(path, lf):
    first, *others = map(Image.fromarray, flatten_views(lf))
    first.save(path, save_all=True, append_images=others, lossless=True)


STACK_WRITERS = {
    "pillow.tif": save_stack_with_pillow,
    "animated.png": save_stack_with_pillow,
    "animated.webp": save_stack_with_pillow,
    "shaped.tif": lambda path, lf: tifffile.imwrite(path, lf, compression="lzw"),
    "imagej.tif": lambda path, lf: tifffile.imwrite(path, flatten_views(lf), imagej=True),
    "planes.tif": lambda path, lf: tifffile.imwrite(
        path, np.moveaxis(flatten_views(lf), 3, 1), photometric="minisblack"
    ),
}


@pytest.mark.parametrize("name", STACK_WRITERS)
def test_pages_are_read_as_views(tmp_path, name):
    STACK_WRITERS[name](tmp_path / name, LF)
    assert try_read(tmp_path / name, LF)
    with pytest.raises(LFError, match="--layout mosaic requires 1 page"):
        read(tmp_path / name, grid=(2, 2), layout="mosaic")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save_sequence(
        tmp_path, LF[0, :2], lambda path, view: Image.fromarray(view).save(path, exif=exif), suffix
    )
    with (tmp_path / f"IMG_0008.{suffix}").open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    np.testing.assert_allclose(read(tmp_path, grid="1x2")[0, 1], expected / 255, atol=1e-6)


def save_big_endian_pfm(path, view):
    path.write_bytes(b"PF\n56 40\n1.0\n" + (view[::-1] / 255).astype(">f4").tobytes())


def save_rgb_tiff(path, view):
    tifffile.imwrite(path, view, photometric="rgb")


VIEW_WRITERS = {
    "float.tif": lambda path, view: cv2.imwrite(path, view[..., ::-1].astype("f4") / 255),
    "double.tif": lambda path, view: save_rgb_tiff(path, view * 1.0),
    "planar.tif": lambda path, view: tifffile.imwrite(
        path, np.moveaxis(view, 2, 0) * np.uint16(257), photometric="rgb", planarconfig="separate"
    ),
    "cmyk.tif": lambda path, view: Image.fromarray(view).convert("CMYK").save(path),
    "opencv.webp": lambda path, view: cv2.imwrite(path, view[..., ::-1]),
    "opencv.pfm": lambda path, view: cv2.imwrite(path, view[..., ::-1].astype("f4") / 255),
    "big-endian.pfm": save_big_endian_pfm,
}


@pytest.mark.parametrize("suffix", VIEW_WRITERS)
def test_reads_third_party_views(tmp_path, suffix):
    assert try_read(save_sequence(tmp_path, flatten_views(LF), VIEW_WRITERS[suffix], suffix), LF)


@pytest.mark.parametrize("highlight", [1.6, 4, 40, 255, 1e4])
def test_highlight_does_not_change_inferred_value_range(tmp_path, highlight):
    lf = to_float(LF) * 0.9
    lf[:, :, 3:6, 3:6] = highlight
    scipy.io.savemat(tmp_path / "a.mat", {"LF": lf})
    np.testing.assert_allclose(read(tmp_path / "a.mat"), lf, atol=1e-6)


def test_float_views_share_one_value_range(tmp_path):
    lf = LF.astype("f4")
    lf[0, 0] *= 1.2 / 255
    save_sequence(tmp_path, flatten_views(lf), save_rgb_tiff, "tif")
    np.testing.assert_allclose(read(tmp_path), lf / 255, atol=1e-6)
