"""The colour of each kind of answer. Those that are no single finding also differ in pattern."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from coverset.conformal import Decision
from coverset.schemas.slides import LegendEntry, Pattern
from coverset.slides.tiles import Tiles

# Okabe and Ito's palette, then some of Paul Tol's: both are made for colour-blind readers.
_CLASS_COLOURS = (
    *("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"),
    *("#882255", "#999933", "#117733", "#44aa99"),
)
_OTHERS: tuple[tuple[Decision, str, Pattern], ...] = (
    ("ambiguous", "#f0e442", "stripes"),
    ("empty", "#000000", "solid"),
    ("undetermined", "#bbf0ee", "dots"),
    ("out_of_scope", "#661188", "crosses"),
)


def make_legend(classes: Sequence[str]) -> list[LegendEntry]:
    singles = [
        LegendEntry(decision="single", label=label, colour=colour, pattern="solid")
        for label, colour in zip(classes, cycle(_CLASS_COLOURS))
    ]
    return singles + [
        LegendEntry(decision=decision, label=None, colour=colour, pattern=pattern)
        for decision, colour, pattern in _OTHERS
    ]


def legend_indices(tiles: Tiles) -> NDArray[np.intp]:
    """Each tile's entry in the legend."""
    indices: NDArray[np.intp] = tiles["in_set"].argmax(axis=1)
    for index, (decision, _, _) in enumerate(_OTHERS, tiles["in_set"].shape[1]):
        indices[tiles["decision"] == decision.encode()] = index
    return indices
