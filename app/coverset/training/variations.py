"""Variations of an image, from which a head learns to disregard orientation, framing and the depth of the stain."""

import numpy as np
from PIL import Image

from coverset.images import Pixels, PreparedImage
from coverset.model.bundle import VIEWS

# The most that the frame moves, as a share of half its side, and that its scale changes.
_REFRAMING = 0.2
# The spread of the logarithm of a gamma: one for all the channels, and one for each.
_DARKENING, _TINT = 0.12, 0.05
_LEVELS = np.linspace(0, 1, 256)


def varied(view: int, image: PreparedImage) -> PreparedImage:
    """View 0 is the image itself. The others depend only on their number and the image, so a job can be repeated."""
    if not view:
        return image
    (swap, axes), random = VIEWS[view], np.random.default_rng([view, *image.digest[:8]])
    is_square = len(image.pixels) == image.pixels.shape[1]
    pixels = np.flip(image.pixels.swapaxes(0, 1) if swap and is_square else image.pixels, axes)
    return PreparedImage((_reframed if view % 2 else _restained)(pixels, random), image.digest)


def _reframed(pixels: Pixels, random: np.random.Generator) -> Pixels:
    height, width = pixels.shape[:2]
    angle, scale = random.uniform(0, 2 * np.pi), np.exp(random.uniform(-_REFRAMING, _REFRAMING))
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    half, margin = np.array([width, height]) / 2, max(height, width) // 2
    origin = margin + half * (1 + random.uniform(-_REFRAMING, _REFRAMING, 2)) - turn @ half
    mirrored = Image.fromarray(np.pad(pixels, [(margin, margin), (margin, margin), (0, 0)], "symmetric"))
    matrix = np.column_stack([turn, origin]).ravel().tolist()
    return np.asarray(mirrored.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))


def _restained(pixels: Pixels, random: np.random.Generator) -> Pixels:
    gammas = np.exp(random.normal(0, _DARKENING) + random.normal(0, _TINT, (3, 1)))
    return np.asarray(Image.fromarray(pixels).point(np.rint(255 * _LEVELS**gammas).astype(int).ravel().tolist()))
