"""JPEG 2000 and 16-bit PNG, whose colour Pillow cuts to the top byte: near black, for 12-bit data."""

import io
import struct

import imagecodecs
from PIL import Image, Jpeg2KImagePlugin

from coverset.images import refusals
from coverset.images.depth import from_samples
from coverset.images.limits import Limits

_JPEG2000_START = b"\xff\x4f\xff\x51"


def read_deep_png(data: bytes, header: Image.Image) -> Image.Image:
    """Read a 16-bit PNG. `header` is Pillow's reading of it, for the metadata."""
    samples = imagecodecs.png_decode(data)
    image = from_samples(samples, "RGB" if samples.ndim == 3 and samples.shape[2] >= 3 else "L")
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
    if header.mode in ("CMYK", "P", "PA"):
        header.load()
        return header
    image = from_samples(imagecodecs.jpeg2k_decode(data), "RGB" if channels >= 3 else "L", bits)
    image.info = header.info
    return image


def jpeg2000_header(data: bytes) -> tuple[int, int, int, int]:
    """Return the codestream's own width, height, channels and bits, which a container may misstate."""
    start = 0 if data.startswith(_JPEG2000_START) else data.index(b"jp2c")
    right, bottom, left, top, channels, depth = struct.unpack_from(
        ">8x4I16xHB", data, data.index(_JPEG2000_START, start)
    )
    return right - left, bottom - top, channels, (depth & 0x7F) + 1
