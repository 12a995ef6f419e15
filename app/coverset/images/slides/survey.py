"""A first look at a slide, which settles the tiles that prediction and calibration both use."""

import io
import json
import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from coverset.durable import write_private
from coverset.images.parallel import parallel_map
from coverset.images.preprocessing import PreparedImage, Preprocessing
from coverset.images.slides import pixels
from coverset.images.slides.grid import Geometry, Grid, TilePositions, lay_grid
from coverset.images.slides.pixels import Source
from coverset.images.slides.reader import Reader
from coverset.images.slides.tissue import Mask, cells_with_tissue, find_tissue

_THUMBNAIL_SIDE = 2048
_PATCH_SIDE = 1024
_BYTES_A_CALL = 1 << 20


@dataclass(frozen=True)
class Survey:
    """The thumbnail and the mask start at the grid's corner, and show each tile as a square of `tile_side` pixels."""

    grid: Grid
    tile_side: int
    thumbnail: Image.Image
    mask: Mask
    positions: TilePositions

    def to_bytes(self) -> bytes:
        np.savez(
            encoded := io.BytesIO(),
            grid=json.dumps(asdict(self.grid)),
            tile_side=self.tile_side,
            thumbnail=np.asarray(self.thumbnail),
            mask=self.mask,
            cells=self.positions,
        )
        return encoded.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Survey":
        with np.load(io.BytesIO(content)) as saved:
            grid, thumbnail = Grid(**json.loads(saved["grid"].item())), Image.fromarray(saved["thumbnail"])
            return cls(grid, saved["tile_side"].item(), thumbnail, saved["mask"], saved["cells"])


def survey_slide(
    reader: Reader,
    source: Source,
    mpp: float | None,
    tile_microns: float,
    preprocessing: Preprocessing,
    on_progress: Callable[[int, int], None],
) -> Survey:
    geometry = reader.call(pixels.measure, source)
    grid = lay_grid(geometry, mpp, tile_microns, preprocessing, source.limits)
    tiles_across = max(grid.width / grid.tile_width, grid.height / grid.tile_height)
    tile_side = max(2, min(int(_THUMBNAIL_SIDE / tiles_across), grid.tile_width, grid.tile_height))
    thumbnail = _thumbnail(reader, source, geometry, grid, tile_side, on_progress)
    mask = find_tissue(thumbnail, tile_side)
    return Survey(grid, tile_side, thumbnail, mask, cells_with_tissue(mask, tile_side, grid))


def survey_once(
    saved: Path,
    reader: Reader,
    source: Source,
    mpp: float | None,
    tile_microns: float,
    preprocessing: Preprocessing,
    on_progress: Callable[[int, int], None],
) -> Survey:
    if saved.exists():
        return Survey.from_bytes(saved.read_bytes())
    survey = survey_slide(reader, source, mpp, tile_microns, preprocessing, on_progress)
    write_private(saved, survey.to_bytes())
    return survey


def read_tiles(
    reader: Reader, source: Source, grid: Grid, positions: TilePositions, preprocessing: Preprocessing
) -> Generator[PreparedImage, None, None]:
    """Yield the tiles in order, while every lane of the reader works ahead."""
    step = min(64, max(1, _BYTES_A_CALL // (3 * preprocessing.width * preprocessing.height)))

    def read(start: int) -> list[PreparedImage]:
        return reader.call(pixels.prepare_tiles, source, grid, positions[start : start + step], preprocessing)

    with closing(parallel_map(read, range(0, len(positions), step), reader.lanes)) as runs:
        for run in runs:
            yield from run


def _thumbnail(
    reader: Reader,
    source: Source,
    geometry: Geometry,
    grid: Grid,
    tile_side: int,
    on_progress: Callable[[int, int], None],
) -> Image.Image:
    """Built patch by patch, since a slide may have no level that fits in memory."""
    across, down = grid.tile_width / tile_side, grid.tile_height / tile_side
    width = max(1, grid.width * tile_side // grid.tile_width)
    height = max(1, grid.height * tile_side // grid.tile_height)
    level = geometry.level_for(min(across, down))
    downsample = geometry.downsamples[level]
    step = math.ceil(_PATCH_SIDE * downsample / max(across, down))

    def shrink(corner: tuple[int, int]) -> Image.Image:
        left, top = corner
        right, bottom = min(left + step, width), min(top + step, height)
        box = grid.x + left * across, grid.y + top * down, grid.x + right * across, grid.y + bottom * down
        return reader.call(pixels.shrink, source, level, downsample, box, (right - left, bottom - top))

    thumbnail = Image.new("RGB", (width, height))
    corners = list(product(range(0, width, step), range(0, height, step)))
    with closing(parallel_map(shrink, corners, reader.lanes)) as patches:
        for done, (corner, patch) in enumerate(zip(corners, patches, strict=True), 1):
            thumbnail.paste(patch, corner)
            on_progress(done, len(corners))
    return thumbnail
