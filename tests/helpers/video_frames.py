"""Decoding of the videos that tests write."""

import numpy as np
import pytest


def read_video_frames(path):
    """Return the (N, H, W, 3) uint8 frames at `path`. Skips the test without the video extra."""
    reader = pytest.importorskip("imageio_ffmpeg").read_frames(str(path))
    width, height = next(reader)["size"]
    return np.stack([np.frombuffer(frame, "u1").reshape(height, width, 3) for frame in reader])
