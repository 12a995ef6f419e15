"""JPEG 2000 and 16-bit PNG, whose colour Pillow cuts to the top byte: near black, for 12-bit data."""

import io
import struct

import imagecodecs
import numpy as np
from PIL import Image, Jpeg2KImagePlugin

from coverset.images import refusals
from coverset.images.codestreams import jpeg2000_header
from coverset.images.depth import Samples, from_samples
from coverset.images.limits import Limits

_NAMED_COLOUR_SPACE, _SRGB, _GREY = 1, 16, 17


def read_deep_png(data: bytes, header: Image.Image) -> Image.Image:
    """Read a 16-bit PNG. `header` is Pillow's reading of it, for the metadata."""
    samples = np.atleast_3d(imagecodecs.png_decode(data))
    image = from_samples(samples, _colours(samples))
    # The decoder has already turned a transparent colour into alpha.
    image.info = {key: value for key, value in header.info.items() if key != "transparency"}
    return image


def read_jpeg2000(data: bytes, limits: Limits) -> Image.Image:
    """Read a JP2 file or a bare codestream."""
    width, height, channels, bits = jpeg2000_header(data)
    limits.check("pixels", width * height)
    if channels > 4:
        raise refusals.stack()
    header = Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(data))
    data, profile = _without_profile(data)
    # The decoder applies a palette, so one channel may become three.
    samples = np.atleast_3d(imagecodecs.jpeg2k_decode(data))
    colours = "CMYK" if header.mode == "CMYK" else _colours(samples)
    image = from_samples(samples, colours, None if header.mode in ("P", "PA") else bits)
    image.info["icc_profile"] = profile
    return image


def _without_profile(data: bytes) -> tuple[bytes, bytes | None]:
    """Take the ICC profile out of a JP2 file's colour box, or the decoder would apply it whatever the policy."""
    box = data.find(b"colr", 0, max(data.find(b"jp2c"), 0)) - 4
    if box < 0 or data[box + 8] == _NAMED_COLOUR_SPACE:
        return data, None
    profile = data[box + 11 : box + int.from_bytes(data[box : box + 4])]
    named = struct.pack(">BxxI", _NAMED_COLOUR_SPACE, _GREY if profile[16:20] == b"GRAY" else _SRGB)
    return data[: box + 8] + named + data[box + 8 + len(named) :], profile


def _colours(samples: Samples) -> str:
    return "RGB" if samples.shape[2] >= 3 else "L"
