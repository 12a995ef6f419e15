"""Samples of more than 8 bits, scaled to 8."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coverset.errors import UnreadableImage
from coverset.images.preprocessing import Pixels

Samples = NDArray[Any]

CAMERA_DEPTHS = (8, 10, 12, 14, 16)
# Resampling rings a little past the ends of a float image's range.
FLOAT_OVERSHOOT = 0.25
# Floats that stop short of this are densities or ratios, which would look black if taken for counts.
LEAST_FLOAT_COUNT = 16
# Fewer levels than this could all be multiples of 16 or 256 by design, as in a test card.
LEAST_LEVELS_OF_A_PHOTOGRAPH = 8


def from_samples(
    samples: Samples, colours: str, declared_bits: int | None = None, *, inverted: bool = False
) -> Image.Image:
    """Make an 8-bit image. `colours` is the Pillow mode of the first channels, and one channel more is alpha."""
    samples = np.atleast_3d(samples)
    count = Image.getmodebands(colours)
    colour, bits = _narrow(samples[..., :count], declared_bits)
    image = Image.frombytes(colours, colour.shape[1::-1], (~colour if inverted else colour).tobytes())
    if samples.shape[2] > count:
        alpha, _ = _narrow(samples[..., count], declared_bits, least_bits=bits)
        image.putalpha(Image.fromarray(alpha))
    return image


def _narrow(samples: Samples, declared_bits: int | None, least_bits: int = 0) -> tuple[Pixels, int]:
    """Return the top 8 bits of each sample, and the depth that they were taken from."""
    if samples.dtype == np.uint8 and declared_bits in (None, 8):
        return samples, 8
    low, high = float(samples.min()), float(samples.max())
    is_float = samples.dtype.kind == "f"
    if is_float and -FLOAT_OVERSHOOT <= low <= high <= 1 + FLOAT_OVERSHOOT:
        return np.rint(samples.astype(np.float32).clip(0, 1) * 255).astype(np.uint8), 8
    if not 0 <= low <= high < 2**16 or (is_float and high < LEAST_FLOAT_COUNT):
        raise UnreadableImage(
            "The image's values run neither from 0 to 1 nor over a camera's range, so its brightness has no scale. "
            "Export it with 8 or 16 bits a channel."
        )
    samples = (np.rint(samples) if is_float else samples).astype(np.uint16, copy=False)
    if not is_float and declared_bits is not None and declared_bits < 16 and high < 2**declared_bits:
        bits = declared_bits
    else:
        bits = max(_depth_in_use(samples), least_bits)
    narrow = np.minimum(samples >> (bits - 8), 255) if bits >= 8 else samples * 255 // (2**bits - 1)
    return narrow.astype(np.uint8), bits


def _depth_in_use(samples: NDArray[np.uint16]) -> int:
    """Return the least camera depth that holds every sample, unless they are a dark 8-bit image widened."""
    present = np.zeros(2**16, np.bool_)
    present[samples] = True
    levels = np.flatnonzero(present)
    if len(levels) >= LEAST_LEVELS_OF_A_PHOTOGRAPH and levels[-1] >= 2**8:
        for bits in (16, 12):
            top = levels >> (bits - 8)
            shifted, stretched = top << (bits - 8), top * (2**bits - 1) / 255
            if top[-1] < 2**8 and ((levels == shifted).all() or (abs(levels - stretched) < 1).all()):
                return bits
        if levels[-1] == 2**16 - 1:
            levels = levels[:-1]  # A scale bar drawn in pure white says nothing about the camera.
    return next(bits for bits in CAMERA_DEPTHS if levels[-1] < 2**bits)
