"""JPEG 2000 and 16-bit PNG, whose colour Pillow cuts to the top byte: near black, for 12-bit data."""

import io

import imagecodecs
import numpy as np
from PIL import Image, Jpeg2KImagePlugin

from coverset.images import refusals
from coverset.images.codestreams import jpeg2000_header
from coverset.images.depth import Samples, from_samples
from coverset.images.limits import Limits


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
    # The decoder applies a palette, so one channel may become three.
    samples = np.atleast_3d(imagecodecs.jpeg2k_decode(data))
    colours = "CMYK" if header.mode == "CMYK" else _colours(samples)
    image = from_samples(samples, colours, None if header.mode in ("P", "PA") else bits)
    image.info = header.info
    return image


def _colours(samples: Samples) -> str:
    return "RGB" if samples.shape[2] >= 3 else "L"
