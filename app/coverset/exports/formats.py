"""The files that a finished job offers. A row here gives the route, the command's file and the console's button."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coverset.cases.files import MAP_FILE, REPORT_FILE
from coverset.exports.cases import images_csv
from coverset.exports.tiles import tiles_csv, tiles_geojson
from coverset.slides.tiles import TILES_FILE


@dataclass(frozen=True)
class Export:
    """`write` makes the file from the job's result and its folder. Without it, the job stored the file as it is.

    The console offers those with a `title`.
    """

    name: str
    kinds: tuple[str, ...]
    media_type: str
    title: str | None
    description: str
    write: Callable[[Any, Path], Iterator[str]] | None = None

    @property
    def is_for_viewing(self) -> bool:
        """A part of a page, which the trail doesn't count as an export."""
        return self.name in ("thumbnail.png", "overlay.png")

    def content(self, result: object, folder: Path) -> Iterator[bytes]:
        """Any error is raised before the first byte."""
        return map(str.encode, self.write(result, folder)) if self.write else iter([(folder / self.name).read_bytes()])


def _from_tiles(write: Callable[[Any, Any], Iterator[str]]) -> Callable[[Any, Path], Iterator[str]]:
    return lambda summary, folder: write(summary, np.load(folder / TILES_FILE, mmap_mode="r"))


_SLIDE = ("slide",)
_ROWS = "A row for each tile: its place in level-0 pixels, probabilities, p-values, set and decision."
_QUPATH = "The tiles, to import into QuPath."
_OVERLAY = "The heat map's colours alone, to lay over the thumbnail. The job's result has their legend."
_IMAGES = "A row for each of a case's images or tiles: its contribution to each score or, for counts, probabilities."
EXPORTS = [
    Export("tiles.csv", _SLIDE, "text/csv", "Tiles (CSV)", _ROWS, _from_tiles(tiles_csv)),
    Export("tiles.geojson", _SLIDE, "application/geo+json", "Tiles for QuPath", _QUPATH, _from_tiles(tiles_geojson)),
    Export("heatmap.png", _SLIDE, "image/png", "Heat map", "The tiles' answers over the tissue, with a legend."),
    Export(
        "mask.png", _SLIDE, "image/png", "Tissue mask", "White where tissue was found. It has the thumbnail's size."
    ),
    Export("thumbnail.png", _SLIDE, "image/png", None, "The scanned area."),
    Export("overlay.png", _SLIDE, "image/png", None, _OVERLAY),
    Export(REPORT_FILE, ("case", "validation"), "text/html", None, "A case's or a validation's report, to print."),
    Export("images.csv", ("case",), "text/csv", None, _IMAGES, images_csv),
    Export(MAP_FILE, ("case",), "image/png", None, "For a case of slides: where its tiles speak for each class."),
]
