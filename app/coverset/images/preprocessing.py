"""The one path from a file's bytes to a model's input, for training, calibration and prediction."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coverset.images.signatures import Signature, signature_of

Pixels = NDArray[np.uint8]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
ColourPolicy = Literal["stored", "srgb"]

_BAND_ROWS = 512


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its images. `colour` says whether an embedded ICC profile is ignored or applied."""

    height: int
    width: int
    interpolation: Interpolation = "bicubic"
    colour: ColourPolicy = "stored"


@dataclass(frozen=True)
class PreparedImage:
    """RGB pixels of shape (height, width, 3), and the SHA-256 of the full-size pixels that they came from."""

    pixels: Pixels
    digest: bytes

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.pixels)


def prepare_decoded(image: Image.Image, preprocessing: Preprocessing) -> PreparedImage:
    """Resize the whole of an RGB image: nothing is cropped."""
    resampling = Image.Resampling[preprocessing.interpolation.upper()]
    resized = image.resize((preprocessing.width, preprocessing.height), resampling)
    return PreparedImage(np.asarray(resized), pixel_digest(image))


def pixel_digest(image: Image.Image) -> bytes:
    digest = hashlib.sha256(b"%dx%d:" % image.size)
    for top in range(0, image.height, _BAND_ROWS):  # Copying a large image whole would more than double its memory.
        band = (0, top, image.width, min(top + _BAND_ROWS, image.height))
        digest.update((image if image.height <= _BAND_ROWS else image.crop(band)).tobytes())
    return digest.digest()
