"""Tiles' answers as rows of one array, and the parts of it that a job has finished."""

import io
from collections import deque
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coverset.calibration.class_map import ClassMap
from coverset.calibration.decisions import DecisionRule
from coverset.durable import write_private
from coverset.images.slides.grid import TilePositions
from coverset.inference.runner import ImageOutputs

Tiles = NDArray[np.void]

TILES_FILE = "tiles.npy"
PART_TILES = 256


def encode(tiles: Tiles) -> bytes:
    np.save(encoded := io.BytesIO(), tiles, allow_pickle=False)
    return encoded.getvalue()


class Parts:
    """Each part is a fixed run of the tiles, in a file that is whole or absent.

    So whoever resumes a job, and however many do at once, no tile is missed or doubled.
    """

    def __init__(self, folder: Path, positions: TilePositions, class_map: ClassMap) -> None:
        self._positions = positions
        self._paths = {start: folder / f"tiles-{start}.npy" for start in range(0, len(positions), PART_TILES)}
        self._missing = deque(start for start, path in self._paths.items() if not path.exists())
        self._waiting: list[tuple[object, ...]] = []
        self.done = len(positions) - len(self.missing())
        # "cell" is the tile's column and row. Only the probabilities go on to the ignored classes.
        classes, columns = len(class_map.labels), len(class_map.columns)
        numbers = [("cell", "<i8", (2,)), ("probabilities", "<f8", (columns,)), ("p_values", "<f8", (classes,))]
        self._type = np.dtype(
            [*numbers, ("in_set", "?", (classes,)), ("decision", "S16", ()), ("strangeness", "<f8", ())]
        )

    def missing(self) -> TilePositions:
        return np.concatenate([self._positions[:0], *map(self._part, self._missing)])

    def add(self, outputs: ImageOutputs, rule: DecisionRule) -> None:
        """The next of the missing tiles. Whole parts are decided at once, which is quicker, and saved."""
        self._waiting += zip(*outputs, strict=True)
        self.done += len(outputs.digests)
        while self._missing and len(self._waiting) >= len(positions := self._part(self._missing[0])):
            rows, self._waiting = self._waiting[: len(positions)], self._waiting[len(positions) :]
            *arrays, digests = zip(*rows, strict=True)
            logits, embeddings, appearances = map(np.stack, arrays)
            sets, _, strangeness = rule.decide(ImageOutputs(logits, embeddings, appearances, digests))
            columns = [positions, sets.probabilities, sets.p_values, sets.in_set, sets.decisions, strangeness]
            self.save(self._missing.popleft(), np.array([*zip(*columns, strict=True)], self._type))

    def save(self, start: int, tiles: Tiles) -> None:
        write_private(self._paths[start], encode(tiles))

    def joined(self) -> Tiles:
        """Every tile, row by row."""
        tiles = np.concatenate([np.zeros(0, self._type), *map(np.load, self._paths.values())])
        return tiles[np.lexsort(tiles["cell"].T)]

    def _part(self, start: int) -> TilePositions:
        return self._positions[start : start + PART_TILES]
