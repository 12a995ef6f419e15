"""Tiles' answers as rows of one array."""

import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from coverset.calibration.class_map import ClassMap
from coverset.calibration.decisions import DecisionRule
from coverset.images.slides.grid import TilePositions
from coverset.inference.runner import ImageOutputs

Tiles = NDArray[np.void]

TILES_FILE = "tiles.npy"


def encode(tiles: Tiles) -> bytes:
    np.save(encoded := io.BytesIO(), tiles, allow_pickle=False)
    return encoded.getvalue()


def answer(positions: TilePositions, outputs: ImageOutputs, rule: DecisionRule) -> Tiles:
    sets, _, strangeness = rule.decide(outputs)
    columns = [positions, sets.probabilities, sets.p_values, sets.in_set, sets.decisions, strangeness]
    return np.array([*zip(*columns, strict=True)], _type(rule.class_map))


def joined(parts: Iterable[Tiles], class_map: ClassMap) -> Tiles:
    """Every tile, row by row."""
    tiles = np.concatenate([np.zeros(0, _type(class_map)), *parts])
    return tiles[np.lexsort(tiles["cell"].T)]


def _type(class_map: ClassMap) -> np.dtype[np.void]:
    """`cell` is the tile's column and row. Only the probabilities go on to the ignored classes."""
    classes, columns = len(class_map.labels), len(class_map.columns)
    numbers = [("cell", "<i8", (2,)), ("probabilities", "<f8", (columns,)), ("p_values", "<f8", (classes,))]
    return np.dtype([*numbers, ("in_set", "?", (classes,)), ("decision", "S16", ()), ("strangeness", "<f8", ())])
