"""PNG files: color chunks, animations of any bit depth, and encoding."""

import os
import zlib
from typing import IO

import cv2
import numpy as np

from lfsr_plugin.errors import LFError
from lfsr_plugin.formats.color_profile import ColorProfile

MAGIC_NUMBER = b"\x89P"
_SIGNATURE_BYTES = 8
_HEADER_BYTES = 33  # The signature and the IHDR chunk.
_COLOR_CHUNK_BYTES = {b"cICP": 4, b"mDCV": 24, b"cLLI": 8, b"sRGB": 1, b"gAMA": 4, b"cHRM": 32}
# Photographs have few repeated byte runs: skipping the search is a third faster and no larger.
_OPENCV_OPTIONS = (cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_HUFFMAN_ONLY)


def read_color_chunks(file: IO[bytes]) -> tuple[tuple[bytes, bytes], ...]:
    """Return the (type, body) of the valid color chunks, which precede the pixel data."""
    chunks = []
    file.seek(_SIGNATURE_BYTES)
    while (header := file.read(8))[4:] not in (b"IDAT", b""):
        length, chunk_type = int.from_bytes(header[:4]), header[4:]
        if _COLOR_CHUNK_BYTES.get(chunk_type) == length:
            chunks.append((chunk_type, file.read(length)))
        else:
            file.seek(length, os.SEEK_CUR)
        file.seek(4, os.SEEK_CUR)  # The checksum.
    return tuple(chunks)


def is_16_bit(data: bytes) -> bool:
    """Return whether the PNG file `data` has 16 bits per sample."""
    return data[24] == 16


def has_transparency_chunk(data: bytes) -> bool:
    """Return whether the PNG file `data` declares a transparent color."""
    return data.find(b"tRNS", 0, data.find(b"IDAT")) >= 0


def decode_gray_png(data: bytes) -> np.ndarray:
    """Return (H, W, 1 or 2) samples. Unlike OpenCV, this applies a transparent gray level."""
    import imagecodecs

    return np.atleast_3d(imagecodecs.png_decode(data))


def decode_animation(data: bytes) -> np.ndarray:
    """Return the (N, H, W, C) frames of an APNG file. Pillow would reduce them to 8 bits."""
    import imagecodecs

    frames = imagecodecs.apng_decode(data)
    return frames if frames.ndim == 4 else frames[..., None]


def _encode_chunk(chunk_type: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + chunk_type + body + zlib.crc32(chunk_type + body).to_bytes(4)


def _encode_pixels(pixels: np.ndarray) -> memoryview:
    channels = pixels.shape[2]
    if channels == 2:  # OpenCV cannot write gray with alpha.
        import imagecodecs

        return memoryview(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    if channels > 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_RGBA2BGRA)
    success, encoded = cv2.imencode(".png", pixels, _OPENCV_OPTIONS)
    if not success:
        raise LFError(f"cannot encode an image of shape {pixels.shape} as PNG")
    return encoded.reshape(-1).data


def encode_png(pixels: np.ndarray, text: dict[str, str], color_profile: ColorProfile) -> bytes:
    """Encode (H, W, C) uint8 or uint16 pixels with C = 1 to 4, and a text chunk per item."""
    chunks = [(b"tEXt", f"{key}\0{value}".encode()) for key, value in text.items()]
    if icc := color_profile.get_embedded_icc(is_rgb=pixels.shape[2] > 2):
        chunks.append((b"iCCP", b"profile\0\0" + zlib.compress(icc)))
    metadata = [_encode_chunk(*chunk) for chunk in (*chunks, *color_profile.png_chunks)]
    data = _encode_pixels(pixels)
    return b"".join([data[:_HEADER_BYTES], *metadata, data[_HEADER_BYTES:]])
