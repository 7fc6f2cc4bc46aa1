"""Single-page and multi-page TIFF files. tifffile is slow to import, so it is imported lazily."""

import io
from typing import IO, Any

import numpy as np
from einops import rearrange
from PIL import ExifTags, TiffImagePlugin

from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.alpha import append_alpha, split_alpha
from lfsr_plugin.lightfield.color import convert_dtype, to_float

MAGIC_NUMBERS = (b"II", b"MM")
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB = 0, 1, 2  # Photometric interpretations.
_UNSPECIFIED, _PREMULTIPLIED_ALPHA = 0, 1  # Meanings of an extra sample.


def _list_image_pages(tiff: Any) -> list[Any]:
    """Return the pages that are neither thumbnails nor masks."""
    return [page for page in tiff.pages if not (page.is_reduced or page.is_mask)]


def read_tiff_metadata(file: IO[bytes]) -> tuple[tuple[int, int, int], int, int, bytes | None, str]:
    """Return a page's (H, W, C), the page count, orientation, ICC profile and description."""
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        pages = _list_image_pages(tiff)
        page = pages[0]
        channels = 1 if page.photometric <= _MIN_IS_BLACK else 3
        shape = page.imagelength, page.imagewidth, channels
        orientation = int(page.tags.valueof("Orientation", 1))
        # tifffile saves an array such as (25, H, W) as one page with 25 gray samples per pixel.
        layer_count = page.samplesperpixel if channels == 1 and page.samplesperpixel > 4 else 1
        return shape, len(pages) * layer_count, orientation, page.iccprofile, page.description


def _unpremultiply(color: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    opacity = to_float(alpha)
    return convert_dtype(to_float(color) / np.where(opacity > 0, opacity, 1), color.dtype)


def _decode_page(page: Any) -> np.ndarray:
    if page.photometric > _RGB or page.bitspersample < 8:
        # Pillow converts palette, CMYK and bilevel images.
        page.parent.filehandle.seek(0)
        image = TiffImagePlugin.TiffImageFile(io.BytesIO(page.parent.filehandle.read()))
        image.seek(page.index)
        image.getexif().pop(ExifTags.Base.Orientation, None)  # The caller applies the orientation.
        mode = "L" if page.photometric <= _MIN_IS_BLACK else "RGB"
        return np.atleast_3d(np.asarray(image.convert(mode + "A" * image.has_transparency_data)))
    pixels = page.asarray(squeeze=False)
    pixels = rearrange(pixels, "planes 1 h w samples -> h w (planes samples)")
    if pixels.dtype.kind == "u" and page.bitspersample < 8 * pixels.itemsize:
        pixels = np.divide(pixels, 2**page.bitspersample - 1, dtype=np.float32)
    if page.photometric <= _MIN_IS_BLACK and pixels.shape[2] > 4:
        pixels = rearrange(pixels, "h w n -> n h w 1")
    color, alpha = split_alpha(pixels[..., :4])
    if page.photometric == _MIN_IS_WHITE:
        color = 1 - color if color.dtype.kind == "f" else ~color
    if alpha is None or page.extrasamples[:1] == (_UNSPECIFIED,):
        return color
    if page.extrasamples[:1] == (_PREMULTIPLIED_ALPHA,):
        color = _unpremultiply(color, alpha)
    return append_alpha(color, alpha)


def _reject_truncated_file(tiff: Any, data: bytes) -> None:
    """tifffile silently fills missing pixels with zeros, and stops at a missing page."""
    pages = (zip(page.dataoffsets, page.databytecounts, strict=True) for page in tiff.pages)
    data_end = max(offset + length for segments in pages for offset, length in segments)
    # The last page's pointer to the next page must be present and null.
    pointer, pointer_size = tiff.pages.next_page_offset, tiff.tiff.offsetsize
    if data_end > len(data) or data[pointer : pointer + pointer_size] != bytes(pointer_size):
        raise LFError("the TIFF file is truncated")


def decode_tiff(data: bytes) -> np.ndarray:
    """Return (..., H, W, C) samples. The leading axes are those of a stack's metadata, if any."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        _reject_truncated_file(tiff, data)
        pages = [_decode_page(page) for page in _list_image_pages(tiff)]
        if len(pages) == 1:
            return pages[0]
        if len({(page.shape, page.dtype) for page in pages}) > 1:
            raise LFError(f"the {len(pages)} pages differ in size or bit depth")
        series = tiff.series[0]
        stack_shape = series.shape[: -series.keyframe.ndim]
        stack_shape = stack_shape if np.prod(stack_shape) == len(pages) else (len(pages),)
        return np.stack(pages).reshape(*stack_shape, *pages[0].shape)


def encode_tiff(pixels: np.ndarray, description: str, icc_profile: bytes | None) -> bytes:
    """Encode (H, W, C) pixels, with alpha last if C is 2 or 4, as an LZW-compressed TIFF file."""
    import tifffile

    file, is_rgb = io.BytesIO(), pixels.shape[2] > 2
    tifffile.imwrite(
        file,
        pixels if pixels.shape[2] > 1 else pixels[..., 0],
        extrasamples=["unassalpha"] if pixels.shape[2] in (2, 4) else None,
        photometric="rgb" if is_rgb else "minisblack",
        compression="lzw",
        predictor=True,
        description=description or None,
        metadata=None,
        iccprofile=icc_profile,
        bigtiff=pixels.nbytes > 2**31,
    )
    return file.getvalue()
