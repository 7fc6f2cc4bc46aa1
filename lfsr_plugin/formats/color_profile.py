"""The metadata that defines the colors of an image's samples: ICC profiles and PNG chunks."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from lfsr_plugin.errors import LFError
from lfsr_plugin.lightfield.color import convert_dtype

_D65 = (0.3127, 0.329)
# The keys are the code points of ITU-T H.273. The values are the xy of white, red, green and blue.
_CICP_CHROMATICITIES = {
    1: (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),  # BT.709 and sRGB.
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),  # BT.2020.
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3.
}
# The arguments of `imagecodecs.cms_profile`. An ICC tone curve cannot exceed white, as HDR does.
_CICP_TONE_CURVES: dict[int, dict[str, Any]] = {
    4: {"gamma": 2.2},
    5: {"gamma": 2.8},
    8: {"gamma": 1.0},
    13: {"transferfunction": "srgb"},
    **{code: {"transferfunction": "rec709"} for code in (1, 6, 14, 15)},
}
_PNG_UNIT = 100_000  # gAMA and cHRM store multiples of its reciprocal.


def _parse_cicp(body: bytes) -> tuple[tuple[float, ...], dict[str, Any]]:
    primaries, transfer, _, is_full_range = body
    if not (primaries in _CICP_CHROMATICITIES and transfer in _CICP_TONE_CURVES and is_full_range):
        raise LFError(
            f"the input's cICP color space {tuple(body)} has no equivalent ICC profile, which "
            "this output requires; write PNG instead"
        )
    return _CICP_CHROMATICITIES[primaries], _CICP_TONE_CURVES[transfer]


@dataclass(frozen=True)
class ColorProfile:
    """The color metadata of an image.

    Attributes:
        icc: The embedded ICC profile, if any.
        png_chunks: The (type, body) of each PNG color chunk, such as cICP and gAMA.
    """

    icc: bytes | None = None
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()

    def get_embedded_icc(self, is_rgb: bool) -> bytes | None:
        """Return `icc` unless it is for another color space, such as that of a CMYK original."""
        color_space = b"RGB " if is_rgb else b"GRAY"
        return self.icc if self.icc and self.icc[16:20] == color_space else None

    def to_icc(self, is_rgb: bool) -> bytes | None:
        """Return an ICC profile that also expresses `png_chunks`, or None for the default, sRGB.

        Raises:
            LFError: If no ICC profile can express the cICP chunk, as for PQ and HLG.
        """
        chunks, icc = dict(self.png_chunks), self.get_embedded_icc(is_rgb)
        if icc:
            return icc
        if b"cICP" in chunks:
            chromaticities, tone_curve = _parse_cicp(chunks[b"cICP"])
        elif b"sRGB" not in chunks and {b"gAMA", b"cHRM"} & chunks.keys():
            chromaticities, tone_curve = _CICP_CHROMATICITIES[1], _CICP_TONE_CURVES[13]
            if b"cHRM" in chunks:
                chromaticities = tuple(np.divide(struct.unpack(">8I", chunks[b"cHRM"]), _PNG_UNIT))
            if exponent := int.from_bytes(chunks.get(b"gAMA", b"")):
                tone_curve = {"gamma": _PNG_UNIT / exponent}
        else:
            return None
        import imagecodecs

        return imagecodecs.cms_profile(
            "rgb" if is_rgb else "gray",
            whitepoint=chromaticities[:2],
            primaries=chromaticities[2:] if is_rgb else None,
            **tone_curve,
        )

    def convert_to_srgb(self, lf: np.ndarray) -> np.ndarray:
        """Convert `lf`, (U, V, H, W, C) with C = 1 or 3, from this color space to uint16 sRGB.

        If the color space is sRGB by default, `lf` is returned unchanged.
        """
        is_rgb = lf.shape[4] == 3
        if not (icc := self.to_icc(is_rgb)):
            return lf
        import imagecodecs

        color_space = "rgb" if is_rgb else "gray"
        pixels = np.ascontiguousarray(convert_dtype(lf, np.uint16)).reshape(-1, *lf.shape[3:])
        try:
            converted = imagecodecs.cms_transform(
                pixels if is_rgb else pixels[..., 0],
                icc,
                imagecodecs.cms_profile("srgb" if is_rgb else "sgray"),
                colorspace=color_space,
                outcolorspace=color_space,
            )
        except imagecodecs.CmsError as error:
            raise LFError(
                f"the input's ICC profile cannot be converted to sRGB: {error}"
            ) from error
        return converted.reshape(lf.shape)
