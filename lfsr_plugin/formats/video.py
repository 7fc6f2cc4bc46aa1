"""Animations: GIF, and MP4 through the encoder of imageio-ffmpeg."""

import importlib.util
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.images import to_comment
from lfsr_plugin.formats.palette import compute_palette
from lfsr_plugin.formats.view_sequence import make_preview_frames
from lfsr_plugin.lightfield.color import convert_dtype

_FRAME_MILLISECONDS = 80
_MAX_FRAME_SIZE = 16384  # The H.264 encoder's limit.
_MP4_METADATA_BYTES = 512  # The metadata is within this distance of the end of the file.
# Without color metadata, players guess the color space from the frame size.
_FILTERS = "scale=out_color_matrix=bt709,setparams=color_primaries=bt709:color_trc=iec61966-2-1"


def require_encoder(path: Path) -> None:
    """Raise `LFError` if `path` is an MP4 file and imageio-ffmpeg is not installed."""
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise LFError("MP4 needs the video extra: pip install imageio-ffmpeg")


def _to_rgb8(frame: np.ndarray) -> np.ndarray:
    return np.broadcast_to(convert_dtype(frame, np.uint8), (*frame.shape[:2], 3))


def _has_mp4_metadata(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MP4_METADATA_BYTES))
        return b"ilst" in file.read()


def write_video(
    path: Path, frames: Iterable[np.ndarray], tag: str = "", milliseconds: int = _FRAME_MILLISECONDS
) -> None:
    """Encode (H, W, C) frames of any dtype as H.264, one at a time, with `tag` as the comment."""
    require_encoder(path)
    import imageio_ffmpeg

    frames = iter(frames)
    first_frame = next(frames)
    if (max_size := max(first_frame.shape)) > _MAX_FRAME_SIZE:
        raise LFError(f"video width and height must be at most {_MAX_FRAME_SIZE}, got {max_size}")
    height, width = (size + size % 2 for size in first_frame.shape[:2])  # Players need even sizes.
    encoder = imageio_ffmpeg.write_frames(
        str(path.absolute()),
        (width, height),
        fps=1000 / milliseconds,
        quality=7,
        codec="libx264",
        macro_block_size=1,
        ffmpeg_log_level="error",
        output_params=[
            *("-vf", _FILTERS, "-colorspace", "bt709", "-preset", "veryfast"),
            *("-metadata", f"comment={to_comment(tag)}"),
        ],
    )
    with closing(encoder):
        encoder.send(None)
        for frame in chain([first_frame], frames):
            padding = (0, height - frame.shape[0]), (0, width - frame.shape[1]), (0, 0)
            encoder.send(np.pad(_to_rgb8(frame), padding, mode="edge").tobytes())
    # imageio-ffmpeg ignores the encoder's exit status. The metadata is written last.
    if not _has_mp4_metadata(path):
        raise LFError(f"the encoder could not finish {path.name}; is the disk full?")


def _write_gif(path: Path, frames: Sequence[np.ndarray], tag: str, milliseconds: int) -> None:
    # All frames share one palette, or the colors would flicker.
    frames, palette = [_to_rgb8(frame) for frame in frames], Image.new("P", (1, 1))
    palette.putpalette(compute_palette(frames).tobytes())
    images = [Image.fromarray(frame).quantize(palette=palette) for frame in frames]
    images[0].save(
        path,
        save_all=True,
        append_images=images[1:] + images[-2:0:-1],
        duration=milliseconds,
        loop=0,
        optimize=False,
        comment=to_comment(tag),
    )


def write_animation(
    path: Path, frames: Sequence[np.ndarray], tag: str, milliseconds: int = _FRAME_MILLISECONDS
) -> None:
    """Write (H, W, C) frames forward and then backward, as GIF or MP4 according to the suffix."""
    if path.suffix.lower() == ".gif":
        _write_gif(path, frames, tag, milliseconds)
    else:
        write_video(path, chain(frames, frames[-2:0:-1]), tag, milliseconds)


def write_preview(path: Path, lf: np.ndarray, color_profile: ColorProfile | None) -> None:
    """Animate a continuous path through `lf`, (U, V, H, W, C). `color_profile` is not stored."""
    frames = list(make_preview_frames(lf))
    has_inserted_frames = len(frames) > lf.shape[0] * lf.shape[1]
    write_animation(path, frames, "preview", _FRAME_MILLISECONDS // (1 + has_inserted_frames))
