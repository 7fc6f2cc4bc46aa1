"""Writing light fields: round trips, streaming and atomicity."""

import cv2
import hdf5storage
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from lfsr_plugin import LFError, read, write
from lfsr_plugin.formats import arrays, images
from lfsr_plugin.formats.pfm import write_pfm
from lfsr_plugin.formats.registry import FORMATS
from lfsr_plugin.formats.writer import OutputTarget, infer_format
from lfsr_plugin.lightfield.color import to_float
from tests.helpers.light_fields import make_planar_scene, make_random_array

LF = make_random_array(3, 4, 9, 11, 3)
EXPECTED = to_float(LF)
OUTPUT_NAMES = ["views", "a.mat", "a.h5", "a.npy", "a.png", "a.zip"]


@given(
    st.sampled_from([*OUTPUT_NAMES, "a_eslf.png", "a.eslf.tif", "Ünï 光.MAT", "scene.v2"]),
    st.tuples(
        st.integers(1, 4),
        st.integers(2, 6),
        st.integers(7, 12),
        st.integers(7, 15),
        st.sampled_from([1, 3]),
    ),
    st.sampled_from([np.uint8, np.uint16]),
)
def test_round_trip_is_lossless(tmp_path_factory, name, shape, dtype):
    dtype = np.uint8 if name == "a.zip" else dtype
    path, lf = tmp_path_factory.mktemp("out") / name, make_random_array(*shape, dtype=dtype)
    write(path, lf)
    np.testing.assert_array_equal(read(path), to_float(lf))
    assert [entry.name for entry in path.parent.iterdir()] == [name]


@given(
    st.sampled_from(["a.npy", "a.h5", "a.mat"]),
    st.tuples(*[st.sampled_from([1, 2, 3, 4, 5, 9, 40])] * 4, st.sampled_from([1, 3])),
)
@example("a.npy", (9, 9, 3, 4, 3))
@example("a.npy", (40, 36, 5, 5, 3))
def test_array_of_any_shape_reads_back(tmp_path_factory, name, shape):
    path, lf = tmp_path_factory.mktemp("out") / name, make_random_array(*shape, dtype="f4")
    write(path, lf)
    np.testing.assert_array_equal(read(path), lf)
    if name == "a.npy":
        np.testing.assert_array_equal(np.load(path, mmap_mode="r"), lf)


def test_written_row_is_not_rearranged_into_grid(tmp_path):
    lf = make_planar_scene((3, 4)).reshape(1, 12, 40, 56, 3)
    write(tmp_path / "a.npy", lf)
    np.testing.assert_array_equal(read(tmp_path / "a.npy"), to_float(lf))


@pytest.mark.parametrize("format", FORMATS)
def test_every_registered_format_can_be_written_and_overwritten(tmp_path, format):
    if format == "video":
        pytest.importorskip("imageio_ffmpeg")
    path = tmp_path / f"out{next(iter(FORMATS[format].suffixes), '')}"
    for overwrite in (False, True):
        with OutputTarget(path, format, overwrite).open_writer(LF[:1].shape) as writer:
            writer.write_views(LF[:1])
        assert list(tmp_path.iterdir()) == [path]


def test_npy_file_is_identical_to_numpy_save(tmp_path):
    write(tmp_path / "actual.npy", LF)
    np.save(tmp_path / "expected.npy", EXPECTED)
    assert (tmp_path / "actual.npy").read_bytes() == (tmp_path / "expected.npy").read_bytes()


def test_large_mat_file_uses_version_73(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MAX_MAT5_BYTES", 0)
    write(tmp_path / "a.mat", LF)
    np.testing.assert_array_equal(hdf5storage.loadmat(str(tmp_path / "a.mat"))["LF"], EXPECTED)
    np.testing.assert_array_equal(read(tmp_path / "a.mat"), EXPECTED)


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 3)])
def test_opencv_reads_written_pfm(tmp_path, shape):
    expected = make_random_array(*shape, dtype="f4") * 9 - 4
    write_pfm(tmp_path / "a.pfm", expected)
    actual = cv2.imread(tmp_path / "a.pfm", cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(actual if actual.ndim == 2 else actual[..., ::-1], expected)


def test_preview_plays_forward_and_backward(tmp_path):
    write(tmp_path / "a.gif", LF)
    with Image.open(tmp_path / "a.gif") as preview:
        assert (preview.n_frames, preview.size) == (22, (11, 9))


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_existing_output_requires_overwrite(tmp_path, name):
    write(tmp_path / name, LF)
    with pytest.raises(LFError, match="already exists"):
        write(tmp_path / name, LF[:2])
    write(tmp_path / name, LF[:2], overwrite=True)
    np.testing.assert_array_equal(read(tmp_path / name), EXPECTED[:2])


def test_failed_write_keeps_previous_views(tmp_path, monkeypatch):
    write(tmp_path / "views", LF[:2])
    expected_paths = set(tmp_path.rglob("*"))
    monkeypatch.setattr(images, "encode_image", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "views", LF, overwrite=True)
    np.testing.assert_array_equal(read(tmp_path / "views"), EXPECTED[:2])
    assert set(tmp_path.rglob("*")) == expected_paths


@pytest.mark.parametrize(("name", "created_name"), [("a.h5", "a.h5"), (".", "view_00_00.png")])
def test_file_created_during_write_is_not_replaced(tmp_path, name, created_name):
    target = OutputTarget(tmp_path / name, infer_format(tmp_path / name))
    with pytest.raises(LFError, match="already exists"), target.open_writer(LF.shape) as writer:
        writer.write_views(LF)
        (tmp_path / created_name).write_text("user data")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_incomplete_light_field_is_discarded(tmp_path, name):
    target = OutputTarget(tmp_path / name, infer_format(tmp_path / name))
    with (
        pytest.raises(ValueError, match=r"\(0, 1\) was never written"),
        target.open_writer(LF.shape) as writer,
    ):
        writer.write_view(0, 0, LF[0, 0])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_views_can_be_written_in_any_order_from_one_buffer(tmp_path, name):
    target = OutputTarget(tmp_path / name, infer_format(tmp_path / name))
    buffer = np.empty_like(LF[0, 0])
    with target.open_writer(LF.shape) as writer:
        for v, u in reversed(list(np.ndindex(4, 3))):
            buffer[:] = LF[u, v]
            writer.write_view(u, v, buffer)
    np.testing.assert_array_equal(read(tmp_path / name), EXPECTED)
