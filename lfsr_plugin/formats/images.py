"""Decoding and encoding of image files, with their Exif orientation, color profile and text tag.

The tag records what this package wrote the image as, such as "view" or "mosaic 5x5".
"""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import (
    BmpImagePlugin,
    ExifTags,
    Image,
    ImageSequence,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats import mpo, pfm, png, tiff
from lfsr_plugin.formats.color_profile import ColorProfile
from lfsr_plugin.formats.registry import JPEG_SUFFIXES, TIFF_SUFFIXES
from lfsr_plugin.lightfield.alpha import split_alpha
from lfsr_plugin.lightfield.validation import validate_sample_count

AnyPath = Path | zipfile.Path

_MAX_PIXEL_COUNT = 2**30  # OpenCV's limit.
_MAX_JPEG_SIZE = 65500
JPEG_MAGIC = b"\xff\xd8"
# These classes are used directly, because Image.open rejects images as large as a mosaic can be.
_PILLOW_CLASSES: dict[bytes, Callable[[IO[bytes]], Image.Image]] = {
    png.MAGIC_NUMBER: PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    JPEG_MAGIC: JpegImagePlugin.JpegImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
} | dict.fromkeys((b"P2", b"P3", b"P5", b"P6"), PpmImagePlugin.PpmImageFile)
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_PNM_MAX_VALUE_PATTERN = re.compile(rb"P\d(?:(?:\s|#[^\n]*\n)+(\d+)){3}")
_TAG_KEY = "light field"  # The key of a PNG text chunk, and the prefix of other formats' comments.


@dataclass(frozen=True)
class ImageHeader:
    """The metadata of an image file.

    Attributes:
        stored_shape: (H, W, C) before `orientation` is applied, with C = 1 or 3.
        page_count: The number of pages, frames or MPO views.
        orientation: The Exif orientation, 1 to 8.
        color_profile: The ICC profile and PNG color chunks.
        tag: The tag that was passed to `encode_image`, or "".
    """

    stored_shape: tuple[int, int, int]
    page_count: int = 1
    orientation: int = 1
    color_profile: ColorProfile | None = None
    tag: str = ""

    @property
    def size(self) -> tuple[int, int]:
        """The width and height after `orientation` is applied."""
        height, width, _ = self.stored_shape
        return (height, width) if self.orientation in _TRANSPOSED_ORIENTATIONS else (width, height)


def to_comment(tag: str) -> str:
    """Return the comment that stores `tag` in a JPEG, TIFF, GIF or MP4 file."""
    return f"{_TAG_KEY}: {tag}" if tag else ""


def _parse_comment(comment: str | bytes) -> str:
    text = comment if isinstance(comment, str) else comment.decode("latin-1")
    return text.removeprefix(f"{_TAG_KEY}: ") if text.startswith(f"{_TAG_KEY}: ") else ""


def parse_image_header(file: IO[bytes]) -> ImageHeader:
    """Parse an image's metadata and check its size limits, without decoding any pixels."""
    magic = file.read(2)
    file.seek(0)
    if magic in pfm.MAGIC_NUMBERS:
        header = ImageHeader(pfm.read_pfm_shape(file))
    elif magic in tiff.MAGIC_NUMBERS:
        shape, page_count, orientation, icc, comment = tiff.read_tiff_metadata(file)
        header = ImageHeader(
            shape, page_count, orientation, ColorProfile(icc), _parse_comment(comment)
        )
    elif magic in _PILLOW_CLASSES:
        image = _PILLOW_CLASSES[magic](file)
        exif = Image.Image.getexif(image)  # PngImageFile.getexif would decode the pixels.
        is_grayscale = image.mode in ("1", "L", "LA") or image.mode.startswith("I")
        page_count = getattr(image, "n_frames", 1)
        png_chunks = png.read_color_chunks(file) if magic == png.MAGIC_NUMBER else ()
        header = ImageHeader(
            (image.height, image.width, 1 if is_grayscale else 3),
            len(mpo.list_view_frames(file)) if magic == JPEG_MAGIC else page_count,
            exif.get(ExifTags.Base.Orientation, 1),
            ColorProfile(image.info.get("icc_profile"), png_chunks),
            image.info.get(_TAG_KEY) or _parse_comment(image.info.get("comment", "")),
        )
    else:
        raise LFError("the file is not a PNG, BMP, JPEG, TIFF, WebP, PPM or PFM image")
    width, height = header.size
    if width * height > _MAX_PIXEL_COUNT:
        raise LFError(f"{width}x{height} exceeds the limit of {_MAX_PIXEL_COUNT:,} pixels")
    validate_sample_count((header.page_count, *header.stored_shape))
    return header


def read_image_header(path: Path) -> ImageHeader:
    """Apply `parse_image_header` to the file at `path`."""
    with path.open("rb") as file:
        return parse_image_header(file)


def has_tag(path: Path, tag: str) -> bool:
    """Return whether `path` is an image that was written with `tag`."""
    try:
        return read_image_header(path).tag == tag
    except Exception:  # Parsers raise arbitrary exception types for other files.
        return False


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Transpose and flip (..., H, W, C) pixels as an Exif `orientation` specifies."""
    if orientation in _TRANSPOSED_ORIENTATIONS:
        pixels = pixels.swapaxes(-3, -2)
    if orientation in (2, 3, 6, 7):
        pixels = np.flip(pixels, -2)
    if orientation in (3, 4, 7, 8):
        pixels = np.flip(pixels, -3)
    return pixels


def _decode_with_opencv(data: bytes, is_grayscale: bool) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise LFError("the image is truncated or corrupted")
    pixels = np.atleast_3d(pixels)
    channels = pixels.shape[2]
    if channels > 2 and is_grayscale:  # OpenCV expands gray with alpha to BGRA.
        pixels = pixels[..., ::3]
    elif channels > 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGRA2RGBA)
    max_value = _PNM_MAX_VALUE_PATTERN.match(data[:4096])
    # OpenCV scales 8-bit ASCII PNM files by their maximum value, but no other PNM files.
    is_scaled = data[:2] in (b"P2", b"P3") and pixels.itemsize == 1
    if max_value and not is_scaled and int(max_value[1]) not in (255, 65535):
        return np.divide(pixels, int(max_value[1]), dtype=np.float32).clip(0, 1)
    return pixels


def _decode_with_pillow(data: bytes, mode: str) -> np.ndarray:
    image = _PILLOW_CLASSES[data[:2]](io.BytesIO(data))
    mode += "A" * image.has_transparency_data
    frames = ImageSequence.Iterator(image)
    pages = [np.atleast_3d(np.asarray(frame.convert(mode))) for frame in frames]
    return np.stack(pages) if len(pages) > 1 else pages[0]


def _decode_pixels(data: bytes, header: ImageHeader) -> np.ndarray:
    magic, is_grayscale = data[:2], header.stored_shape[2] == 1
    is_png, mode = magic == png.MAGIC_NUMBER, "L" if is_grayscale else "RGB"
    if magic in pfm.MAGIC_NUMBERS:
        return pfm.decode_pfm(data)
    if magic in tiff.MAGIC_NUMBERS:
        return tiff.decode_tiff(data)
    if header.page_count > 1 and magic == JPEG_MAGIC:
        return mpo.decode_views(data, mode)
    if header.page_count > 1 and is_png and png.is_16_bit(data):
        return png.decode_animation(data)
    if header.page_count > 1 or magic == JPEG_MAGIC:  # OpenCV accepts a truncated JPEG.
        return _decode_with_pillow(data, mode)
    if is_png and is_grayscale and png.has_transparency_chunk(data):
        return png.decode_gray_png(data)
    return _decode_with_opencv(data, is_grayscale)


def decode_image(data: bytes, keep_alpha: bool = False) -> np.ndarray:
    """Decode the contents of an image file and apply its Exif orientation.

    Returns:
        (H, W, C) grayscale or RGB samples of the stored dtype, followed by straight alpha if the
        file has it and `keep_alpha` is true. A multi-page file has additional leading axes.
    """
    header = parse_image_header(io.BytesIO(data))
    pixels = apply_orientation(_decode_pixels(data, header), header.orientation)
    return pixels if keep_alpha else split_alpha(pixels)[0]


def _encode_jpeg(pixels: np.ndarray, comment: str, icc_profile: bytes | None) -> bytes:
    if (size := max(pixels.shape)) > _MAX_JPEG_SIZE:
        raise LFError(f"JPEG allows {_MAX_JPEG_SIZE} pixels per axis, got {size}; use PNG or TIFF")
    file = io.BytesIO()
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    image.save(file, "JPEG", quality=95, subsampling=0, comment=comment, icc_profile=icc_profile)
    return file.getvalue()


def encode_image(
    pixels: np.ndarray, suffix: str, tag: str = "", color_profile: ColorProfile | None = None
) -> bytes:
    """Encode an image and return the file's contents.

    Args:
        pixels: (H, W, C) uint8 with C = 1 or 3. PNG and TIFF also accept uint16 and an additional
            alpha channel, and TIFF accepts float32.
        suffix: Selects the file format, such as ".png".
        tag: Stored in PNG, TIFF and JPEG files.
        color_profile: Stored in PNG, TIFF and JPEG files.
    """
    suffix, is_rgb = suffix.lower(), pixels.shape[2] > 2
    color_profile = color_profile or ColorProfile()
    if suffix == ".png":
        return png.encode_png(pixels, {_TAG_KEY: tag} if tag else {}, color_profile)
    if suffix in TIFF_SUFFIXES:
        return tiff.encode_tiff(pixels, to_comment(tag), color_profile.to_icc(is_rgb))
    if suffix in JPEG_SUFFIXES:
        color = split_alpha(pixels)[0]
        return _encode_jpeg(color, to_comment(tag), color_profile.to_icc(is_rgb))
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if is_rgb else pixels
    success, encoded = cv2.imencode(suffix, bgr)
    if not success:
        raise LFError(f"cannot encode an image of shape {pixels.shape} as {suffix}")
    return encoded.tobytes()
