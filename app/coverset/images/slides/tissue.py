"""Tells tissue from glass. The limits are fixed: one fitted to each slide would split a blank or a full one in two."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from coverset.images.slides.grid import Grid, TilePositions

Mask = NDArray[np.bool_]

LEAST_TISSUE = 0.25
_LEAST_STAINED = 0.25
_LEAST_CHROMA = 15
_DARKEST_GLASS = 190
# Some scanners fill what they skipped with black.
_BLACK = 25


def find_tissue(thumbnail: Image.Image, tile_side: int) -> Mask:
    """Where enough pixels nearby are coloured or dark. That fills small gaps, and drops specks of dust."""
    red, green, blue = (np.asarray(band) for band in thumbnail.split())
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    stained = ((brightest - darkest >= _LEAST_CHROMA) | (darkest < _DARKEST_GLASS)) & (brightest > _BLACK)
    nearby = ndimage.uniform_filter(stained.view(np.uint8) * np.uint8(255), tile_side // 16 * 2 + 1)
    mask: Mask = nearby >= 255 * _LEAST_STAINED
    return mask


def cells_with_tissue(mask: Mask, tile_side: int, grid: Grid) -> TilePositions:
    whole_tiles = mask[: grid.rows * tile_side, : grid.columns * tile_side]
    shares = whole_tiles.reshape(grid.rows, tile_side, grid.columns, tile_side).mean(axis=(1, 3))
    return grid.in_reading_order(np.argwhere(shares.T >= LEAST_TISSUE))
