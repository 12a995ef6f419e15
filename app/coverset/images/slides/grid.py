"""Where a slide's tiles lie, and which level of its pyramid they are read from."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coverset.errors import InvalidInput
from coverset.images.limits import Limits
from coverset.images.preprocessing import Preprocessing

# A row for each tile: its column and its row in the grid.
TilePositions = NDArray[np.int64]

# A file that claims a scale outside this range is repeating a printer's or a screen's dots per inch.
PLAUSIBLE_MPP = (0.05, 10.0)
_FEWEST_PIXELS = 8
# Levels are rarely exact halves or quarters, so one that is a hair too small still counts.
_LEVEL_SLACK = 1.02
_BAND_PIXELS = 2048


@dataclass(frozen=True)
class Geometry:
    """What a slide says of itself. `bounds` is the scanned area in level-0 pixels: x, y, width and height."""

    bounds: tuple[int, int, int, int]
    downsamples: tuple[float, ...]
    mpp: tuple[float, float] | None

    def level_for(self, downsample: float) -> int:
        """The coarsest level that has the detail."""
        return max((n for n, each in enumerate(self.downsamples) if each <= downsample * _LEVEL_SLACK), default=0)


@dataclass(frozen=True)
class Grid:
    """Whole tiles, side by side, from the corner of the scanned area. Lengths are in level-0 pixels."""

    x: int
    y: int
    width: int
    height: int
    tile_width: int
    tile_height: int
    mpp_x: float
    mpp_y: float
    level: int
    downsample: float

    @property
    def columns(self) -> int:
        return self.width // self.tile_width

    @property
    def rows(self) -> int:
        return self.height // self.tile_height

    @property
    def tile_mm2(self) -> float:
        return self.tile_width * self.mpp_x * self.tile_height * self.mpp_y / 1e6

    @property
    def size_as_read(self) -> tuple[int, int]:
        return round(self.tile_width / self.downsample), round(self.tile_height / self.downsample)

    def corners(self, positions: TilePositions) -> NDArray[np.int64]:
        corners: NDArray[np.int64] = positions * (self.tile_width, self.tile_height) + (self.x, self.y)
        return corners

    def in_reading_order(self, positions: TilePositions) -> TilePositions:
        """Go down each column of a band, so that a small cache holds what neighbouring tiles share."""
        band = max(1, _BAND_PIXELS // self.size_as_read[1])
        return positions[np.lexsort((positions[:, 1], positions[:, 0], positions[:, 1] // band))]


def lay_grid(
    geometry: Geometry, mpp: float | None, tile_microns: float, preprocessing: Preprocessing, limits: Limits
) -> Grid:
    """`mpp`, if given, overrules the slide's own scale."""
    mpp_x, mpp_y = (mpp, mpp) if mpp else _own_scale(geometry)
    width, height = round(tile_microns / mpp_x), round(tile_microns / mpp_y)
    if min(width, height) < _FEWEST_PIXELS:
        raise InvalidInput(
            f"At {mpp_x:.3g} µm a pixel, the model's tile of {tile_microns:g} µm is under {_FEWEST_PIXELS} pixels "
            "wide. Check `mpp`, or scan at a higher magnification."
        )
    level = geometry.level_for(min(width / preprocessing.width, height / preprocessing.height))
    grid = Grid(*geometry.bounds, width, height, mpp_x, mpp_y, level, geometry.downsamples[level])
    limits.check("slide_tiles", math.ceil(grid.width / width) * math.ceil(grid.height / height))
    if math.prod(grid.size_as_read) > limits.pixels:
        raise InvalidInput(f"At {mpp_x:.3g} µm a pixel, one tile has over {limits.pixels:,} pixels. Check `mpp`.")
    return grid


def require_scale(tile_microns: float | None) -> float:
    if tile_microns is None:
        raise InvalidInput(
            "The model is for single cells, or states no scale, so a slide can't be cut into tiles like the images "
            "that it knows. Use a tissue model, which states its tiles' side with --tile-microns on `coverset train` "
            "or `coverset import`, or with `tile_microns` when it is adapted."
        )
    return tile_microns


def _own_scale(geometry: Geometry) -> tuple[float, float]:
    remedy = "Give `mpp`, the microns per pixel at full resolution: about 0.5 for a 20x scan and 0.25 for 40x."
    if geometry.mpp is None:
        raise InvalidInput(f"The slide doesn't state its scale. {remedy}")
    for claimed in geometry.mpp:
        if not PLAUSIBLE_MPP[0] <= claimed <= PLAUSIBLE_MPP[1]:
            raise InvalidInput(f"The slide claims {claimed:.3g} µm a pixel, which is not plausible. {remedy}")
    return geometry.mpp
