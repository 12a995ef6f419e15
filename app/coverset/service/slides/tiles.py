"""Tiles' answers as rows of one array, and the parts of it that a job has finished."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coverset.images.slides.grid import Cells
from coverset.service.orders import Verdicts
from coverset.store.durable import write_private

Tiles = NDArray[np.void]

PART_TILES = 256


def no_tiles(classes: int, count: int = 0) -> Tiles:
    fields = [
        ("cell", "<i8", (2,)),
        ("probabilities", "<f8", (classes,)),
        ("p_values", "<f8", (classes,)),
        ("in_set", "?", (classes,)),
        ("decision", "S16", ()),
        ("strangeness", "<f8", ()),
    ]
    return np.zeros(count, np.dtype(fields))


def tiles_of(cells: Cells, verdicts: Verdicts) -> Tiles:
    sets = verdicts.sets
    tiles = no_tiles(sets.in_set.shape[1], len(cells))
    tiles["cell"], tiles["in_set"], tiles["decision"] = cells, sets.in_set, sets.decisions
    tiles["probabilities"], tiles["p_values"] = sets.probabilities, sets.p_values
    tiles["strangeness"] = verdicts.strangeness
    return tiles


def encode(tiles: Tiles) -> bytes:
    np.save(encoded := io.BytesIO(), tiles, allow_pickle=False)
    return encoded.getvalue()


class Parts:
    """Each part is a fixed run of the cells, in a file that is whole or absent.

    So whoever resumes a job, and however many do at once, no tile is missed or doubled.
    """

    def __init__(self, folder: Path, cells: Cells) -> None:
        self._folder = folder
        self._cells = cells
        self._starts = range(0, len(cells), PART_TILES)

    def missing(self) -> dict[int, Cells]:
        return {
            start: self._cells[start : start + PART_TILES] for start in self._starts if not self._path(start).exists()
        }

    def save(self, start: int, tiles: Tiles) -> None:
        write_private(self._path(start), encode(tiles))

    def joined(self, classes: int) -> Tiles:
        """Every tile, row by row."""
        tiles = np.concatenate([no_tiles(classes), *(np.load(self._path(start)) for start in self._starts)])
        return tiles[np.lexsort(tiles["cell"].T)]

    def _path(self, start: int) -> Path:
        return self._folder / f"tiles-{start}.npy"
