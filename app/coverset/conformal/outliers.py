"""Turns an image's distances from the classes into a p-value for "this is an image of one of them"."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from coverset.conformal.arrays import Flags, Floats, Indices
from coverset.conformal.ranking import Ranking, widen_ties

# The most that any one class's images are flagged, on average over its patients.
FALSE_FLAG_RATE = Fraction(15, 1000)
# With fewer patients, a class's own p-value never reaches 0.05, however strange the image.
_FEWEST_FOR_P_VALUES = 19


def stray_limit(distances: Floats) -> float:
    """Beyond this a calibration image is itself a stray, such as a blank, and may not let others like it pass."""
    measured = distances[np.isfinite(distances)]
    return 3 * float(np.quantile(measured, 0.9, method="lower")) if len(measured) else np.inf


def pooled_limit(distances: Floats, patients: Indices | None) -> float:
    """The distance that all but the false flags lie within, whatever their class. With few patients there is none."""
    return Ranking(widen_ties(distances), patients).threshold(FALSE_FLAG_RATE, None) or np.inf


class OutlierTest:
    """An image is flagged only if it is too far from every class, each by that class's own distances.

    A class with too few patients for that is judged by its `fallback` distance, which carries no guarantee.
    `distances` holds each calibration image's distance from its own class. No limit exceeds `caps`, or else a stray's.
    """

    def __init__(
        self,
        distances: Floats,
        labels: Indices,
        patients: Indices | None,
        fallback: Sequence[float],
        caps: Floats | None = None,
    ) -> None:
        def ranked(rows: Flags) -> Ranking:
            return Ranking(widen_ties(distances[rows]), None if patients is None else patients[rows])

        measured = np.isfinite(distances)
        by_class, pooled = [ranked(measured & (labels == label)) for label in range(len(fallback))], ranked(measured)
        self._rankings = [each if each.patients >= _FEWEST_FOR_P_VALUES else pooled for each in by_class]
        own = [ranking.threshold(FALSE_FLAG_RATE, None) for ranking in by_class]
        limits = [
            ranking.scores.max(initial=spare) if limit is None else limit
            for ranking, limit, spare in zip(by_class, own, fallback, strict=True)
        ]
        self._limits = np.minimum(limits, np.maximum(fallback, stray_limit(distances) if caps is None else caps))

    def flags(self, distances: Floats) -> Flags:
        """`distances` has a row for each image and a column for each class."""
        flagged: Flags = np.asarray((distances > self._limits).all(axis=1))
        return flagged

    def p_values(self, distances: Floats) -> Floats:
        by_class = [ranking.p_value(column) for ranking, column in zip(self._rankings, distances.T, strict=True)]
        best: Floats = np.max(by_class, axis=0)
        return best
