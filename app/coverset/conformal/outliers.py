"""Turns an image's distances from the classes into a p-value for "this is an image of one of them"."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from coverset.conformal.arrays import Flags, Floats, Indices
from coverset.conformal.ranking import Ranking, widen_ties

# The most that any one class's images are flagged, on average over its patients.
FALSE_FLAG_RATE = Fraction(15, 1000)


class OutlierTest:
    """An image is flagged only if it is too far from every class, each by that class's own distances.

    A class with too few patients for that is judged by its `fallback` distance, which carries no guarantee.
    `distances` holds each calibration image's distance from its own class.
    """

    def __init__(self, distances: Floats, labels: Indices, patients: Indices | None, fallback: Sequence[float]) -> None:
        rows = [labels == label for label in range(len(fallback))]
        self._rankings = [
            Ranking(widen_ties(distances[each]), None if patients is None else patients[each]) for each in rows
        ]
        own = [ranking.threshold(FALSE_FLAG_RATE, None) for ranking in self._rankings]
        # The calibration's images are in scope by definition, so they can only widen a fallback.
        self._limits = np.array(
            [
                ranking.scores.max(initial=spare) if limit is None else limit
                for ranking, limit, spare in zip(self._rankings, own, fallback, strict=True)
            ]
        )

    def flags(self, distances: Floats) -> Flags:
        """`distances` has a row for each image and a column for each class."""
        flagged: Flags = np.asarray((distances > self._limits).all(axis=1))
        return flagged

    def p_values(self, distances: Floats) -> Floats:
        by_class = [ranking.p_value(column) for ranking, column in zip(self._rankings, distances.T, strict=True)]
        best: Floats = np.max(by_class, axis=0)
        return best
