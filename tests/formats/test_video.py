import numpy as np
import pytest
from PIL import Image, ImageSequence

from lfsr_plugin import LFError, write
from lfsr_plugin.formats.video import write_animation, write_video
from tests.helpers.light_fields import make_planar_scene, make_random_array
from tests.helpers.video_frames import read_video_frames


def test_video_preserves_colors_and_pads_odd_sizes(tmp_path):
    colors = np.array([[200, 30, 40], [20, 180, 60], [30, 60, 220], [128, 128, 128]], "u1")
    write_video(tmp_path / "-a b.mp4", (np.tile(color, (31, 45, 1)) for color in colors))
    frames = read_video_frames(tmp_path / "-a b.mp4")
    assert frames.shape == (4, 32, 46, 3)
    np.testing.assert_allclose(frames.mean(axis=(1, 2)), colors, atol=4)


def test_write_raises_without_video_encoder(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(LFError, match="video extra"):
        write(tmp_path / "a.mp4", make_planar_scene())


def read_gif_frames(path):
    with Image.open(path) as gif:
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)], int)


@pytest.mark.parametrize("frame_index", [0, 7])
def test_gif_keeps_colors_of_small_objects_in_any_frame(tmp_path, frame_index):
    frames = 96 + make_random_array(8, 60, 80, 3) // 4
    frames[frame_index, :4, :4], frames[frame_index, -4:, -4:] = (0, 255, 255), (255, 40, 0)
    write_animation(tmp_path / "a.gif", list(frames), "")
    assert np.abs(read_gif_frames(tmp_path / "a.gif")[:8] - frames).max() < 32


def test_preview_of_stereo_pair_moves_at_most_a_pixel_per_frame(tmp_path):
    lf = make_planar_scene((1, 2), (40, 72), 6)
    write(tmp_path / "a.gif", lf)
    frames = read_gif_frames(tmp_path / "a.gif")[:, :, 8:-8]
    one_pixel_difference = np.abs(np.diff(frames[0], axis=1)).mean()
    assert np.abs(np.diff(frames, axis=0)).mean((1, 2, 3)).max() < one_pixel_difference
    assert np.abs(frames[len(frames) // 2] - lf[0, 1, :, 8:-8]).mean() < one_pixel_difference
