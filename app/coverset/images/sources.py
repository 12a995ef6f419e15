"""A case's images, which are files or the tiles of a slide, and can be read in any order."""

import hashlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coverset.cores import core_count
from coverset.errors import TooLarge, UnreadableImage
from coverset.images.decoding import prepare
from coverset.images.files import File
from coverset.images.limits import Limits
from coverset.images.parallel import in_groups, parallel_map
from coverset.images.preprocessing import PreparedImage, Preprocessing
from coverset.images.slides import pixels
from coverset.images.slides.reader import Reader
from coverset.images.slides.survey import Survey, read_tiles, survey_once

Numbers = NDArray[np.intp]

_READ_TOGETHER = 8


@dataclass(frozen=True)
class ImageSource:
    """`read` yields each image, or what is wrong with its file. A slide that fails raises instead."""

    count: int
    read: Callable[[Numbers], Generator[PreparedImage | str, None, None]]
    file: Callable[[int], File]
    survey: Survey | None = None


def file_source(files: Sequence[File], preprocessing: Preprocessing, limits: Limits) -> ImageSource:
    def read(number: int) -> PreparedImage | str:
        try:
            return prepare(files[number].read_within(limits), preprocessing, limits)
        except (UnreadableImage, TooLarge) as error:
            return str(error)

    def read_all(numbers: Numbers) -> Generator[PreparedImage | str, None, None]:
        # A few at a time, since handing a small image to a thread costs as much as decoding it.
        groups = in_groups(numbers.tolist(), _READ_TOGETHER)
        with closing(parallel_map(lambda group: [*map(read, group)], groups, min(core_count(), 16))) as results:
            yield from chain.from_iterable(results)

    return ImageSource(len(files), read_all, files.__getitem__)


@dataclass(frozen=True)
class SlideCutter:
    """Cuts slides into one model's tiles. Their surveys are kept in `workspace`, so each is made once."""

    reader: Reader
    tile_microns: float
    preprocessing: Preprocessing
    limits: Limits
    workspace: Path
    keep_going: Callable[[], None]

    def source(self, name: str, path: Path, mpp: float | None) -> ImageSource:
        """`name` tells the slide from the job's others."""
        reader, slide, sizing = (
            self.reader,
            pixels.Source(path, self.preprocessing.colour, self.limits),
            self.preprocessing,
        )
        key = hashlib.sha256(repr((name, self.tile_microns, sizing)).encode()).hexdigest()[:16]
        saved = self.workspace / f"survey-{key}.npz"
        survey = survey_once(saved, reader, slide, mpp, self.tile_microns, sizing, lambda *_: self.keep_going())
        grid, positions = survey.grid, survey.positions

        def file(number: int) -> File:
            x, y = grid.corners(positions[number]).tolist()
            return File(name, 0, partial(reader.call, pixels.encode_tile, slide, grid, x, y))

        return ImageSource(
            len(positions), lambda numbers: read_tiles(reader, slide, grid, positions[numbers], sizing), file, survey
        )
