"""Multi-Picture Object files (CIPA DC-007), in which stereo cameras store one JPEG per view."""

import io
from pathlib import Path
from typing import IO

import numpy as np
from PIL import JpegImagePlugin, MpoImagePlugin, TiffImagePlugin

from lfsr_plugin.errors import LFError

_ENTRIES_TAG, _INDIVIDUAL_NUMBER_TAG = 0xB002, 0xB101
_MULTI_FRAME_TYPE = "Multi-Frame"
# Phones append an HDR gain map or a depth map to a photo, and declare it in its metadata.
_AUXILIARY_MARKERS = (b"hdrgm", b"ts:21496", b"HDRGainMap", b"apdi:", b"depthData")


def _read_viewpoint_number(image: MpoImagePlugin.MpoImageFile) -> int:
    """Return the current picture's position, counted from the left camera, or 0 if it has none."""
    file = io.BytesIO(image.info.get("mp", b""))
    if not (header := file.read(8)):
        return 0
    directory = TiffImagePlugin.ImageFileDirectory_v2(header)
    for _ in range(2):  # In the first picture, the index precedes the attributes.
        if directory.next and _INDIVIDUAL_NUMBER_TAG not in directory:
            file.seek(directory.next)
            directory.load(file)
    return directory.get(_INDIVIDUAL_NUMBER_TAG, 0)


def list_view_frames(file: IO[bytes]) -> list[int]:
    """Return the indices of a JPEG file's pictures that are views, from left to right.

    Thumbnails, gain maps and depth maps are not views, so an ordinary photo gives `[0]`.
    """
    file.seek(0)
    if "mp" not in JpegImagePlugin.JpegImageFile(file).info:
        return [0]
    try:
        image = MpoImagePlugin.MpoImageFile(file)
    except (SyntaxError, ValueError):  # The index is malformed, so only the first picture exists.
        return [0]
    assert image.mpinfo
    first_format, numbered_frames = (image.size, image.mode), []
    for frame, entry in enumerate(image.mpinfo[_ENTRIES_TAG]):
        picture_type = entry["Attribute"]["MPType"]
        is_declared_view = picture_type.startswith(_MULTI_FRAME_TYPE)
        if frame and not is_declared_view and picture_type != "Undefined":
            continue
        try:
            image.seek(frame)
        except (SyntaxError, ValueError):  # Editors drop the other pictures, but keep the index.
            if is_declared_view:
                raise LFError(
                    f"the MPO file is truncated: picture {frame + 1} is missing"
                ) from None
            continue
        metadata = b"".join(segment for _, segment in image.applist)
        is_auxiliary = not is_declared_view and any(m in metadata for m in _AUXILIARY_MARKERS)
        if not frame or ((image.size, image.mode) == first_format and not is_auxiliary):
            numbered_frames.append((_read_viewpoint_number(image), frame))
    is_numbered = all(number for number, _ in numbered_frames)
    return [frame for _, frame in (sorted(numbered_frames) if is_numbered else numbered_frames)]


def is_mpo_file(path: Path) -> bool:
    """Return whether `path`, whatever its suffix, is a JPEG file with several views."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return len(list_view_frames(file)) > 1
    except Exception:  # Parsers raise arbitrary exception types for other files.
        return False


def decode_views(data: bytes, mode: str) -> np.ndarray:
    """Return the views from left to right as (N, H, W, C) uint8, in the Pillow `mode` L or RGB."""
    image, views = MpoImagePlugin.MpoImageFile(io.BytesIO(data)), []
    for frame in list_view_frames(io.BytesIO(data)):
        image.seek(frame)
        views.append(np.atleast_3d(np.array(image.convert(mode))))
    return np.stack(views)
