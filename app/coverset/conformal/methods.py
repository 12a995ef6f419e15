"""The three ways to turn calibration scores into a threshold and a p-value for each class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Literal, Protocol, get_args

import numpy as np

from coverset.conformal.arrays import Floats
from coverset.conformal.bounds import least_patients
from coverset.conformal.ranking import Ranking, Steps

Method = Literal["classwise", "marginal", "ccaps"]
METHODS: tuple[Method, ...] = get_args(Method)

# The thresholds that a class (None for all pooled) sets at an alpha, in each of many calibrations. NaN is no threshold.
ManyThresholds = Callable[[int | None, Fraction], Floats]


@dataclass(frozen=True)
class Cutoff:
    """Where one class stops being admitted. Without a threshold it is in every set."""

    threshold: float | None
    guaranteed: bool
    patients_needed: int
    approximate: bool = False


class Thresholding(Protocol):
    def cutoffs(self, alphas: Sequence[Fraction], delta: Fraction | None) -> list[Cutoff]: ...

    def p_values(self, alphas: Sequence[Fraction]) -> Callable[[Floats], Floats]:
        """A function of scores whose value exceeds a class's alpha just where the class is admitted."""

    def share_out(self, thresholds_of: ManyThresholds, alphas: Sequence[Fraction]) -> Floats:
        """The thresholds of `cutoffs` for many calibrations at once: a row for each, and a column for each class."""


def _cutoff(ranking: Ranking, alpha: Fraction, delta: Fraction | None, *, guaranteed: bool) -> Cutoff:
    threshold = ranking.threshold(alpha, delta)
    needed = max(1, least_patients(alpha, delta) - ranking.patients) if threshold is None else 0
    return Cutoff(threshold, guaranteed, needed)


@dataclass(frozen=True)
class Classwise:
    """Each label against its own class."""

    rankings: Sequence[Ranking]

    def cutoffs(self, alphas: Sequence[Fraction], delta: Fraction | None) -> list[Cutoff]:
        pairs = zip(self.rankings, alphas, strict=True)
        return [_cutoff(ranking, alpha, delta, guaranteed=True) for ranking, alpha in pairs]

    def p_values(self, alphas: Sequence[Fraction]) -> Callable[[Floats], Floats]:
        return partial(_by_column, [ranking.p_value for ranking in self.rankings])

    def share_out(self, thresholds_of: ManyThresholds, alphas: Sequence[Fraction]) -> Floats:
        return np.column_stack([thresholds_of(column, alpha) for column, alpha in enumerate(alphas)])


def _by_column(functions: Sequence[Steps], scores: Floats) -> Floats:
    return np.array([function(column) for function, column in zip(functions, scores.T, strict=True)]).T


@dataclass(frozen=True)
class Marginal:
    """Every label against all classes pooled. It promises a class nothing, so it forces no rare class in."""

    pooled: Ranking

    def cutoffs(self, alphas: Sequence[Fraction], delta: Fraction | None) -> list[Cutoff]:
        return [_cutoff(self.pooled, alpha, delta, guaranteed=False) for alpha in alphas]

    def p_values(self, alphas: Sequence[Fraction]) -> Callable[[Floats], Floats]:
        return self.pooled.p_value

    def share_out(self, thresholds_of: ManyThresholds, alphas: Sequence[Fraction]) -> Floats:
        return np.column_stack([thresholds_of(None, alpha) for alpha in alphas])


@dataclass(frozen=True)
class Ccaps:
    """One threshold: the largest among the candidate classes, after leaving out the `exclude_hardest` largest.

    A class with too few patients has the largest threshold of all, so it is left out first. While one is counted,
    every label is in every set.
    """

    rankings: Sequence[Ranking]
    candidates: Sequence[int]
    exclude_hardest: int

    def cutoffs(self, alphas: Sequence[Fraction], delta: Fraction | None) -> list[Cutoff]:
        own = Classwise(self.rankings).cutoffs(alphas, delta)

        def hardness(column: int) -> tuple[int, float]:
            return own[column].patients_needed, own[column].threshold or 0.0

        hardest_counted = sorted(self.candidates, key=hardness, reverse=True)[self.exclude_hardest]
        counted = {column for column in self.candidates if hardness(column) <= hardness(hardest_counted)}
        return [
            Cutoff(
                own[hardest_counted].threshold,
                guaranteed=column in counted,
                patients_needed=cutoff.patients_needed,
                approximate=column in counted and self.exclude_hardest > 0,
            )
            for column, cutoff in enumerate(own)
        ]

    def p_values(self, alphas: Sequence[Fraction]) -> Callable[[Floats], Floats]:
        # A score is admitted when more than `exclude_hardest` candidates would admit it. Where coverages differ,
        # each candidate's p-value is put on the scale of the first class's alpha, and then on each class's own.
        scales = np.array([float(alpha / alphas[0]) for alpha in alphas])
        knots = np.unique(np.concatenate([self.rankings[column].scores for column in self.candidates]))
        values = []
        for block in np.array_split(knots, 1 + len(knots) * len(self.candidates) // 2**22):
            values.append(self._deciding([self.rankings[c].p_value(block) / scales[c] for c in self.candidates]))
        values.append(self._deciding([self.rankings[c].p_value.values[-1:] / scales[c] for c in self.candidates]))
        return partial(_rescaled, Steps(knots, np.concatenate(values)), scales)

    def share_out(self, thresholds_of: ManyThresholds, alphas: Sequence[Fraction]) -> Floats:
        # NaN sorts last, so a class with no threshold is the hardest here too.
        shared = self._deciding([thresholds_of(column, alphas[column]) for column in self.candidates])
        return np.broadcast_to(shared[:, None], (len(shared), len(alphas)))

    def _deciding(self, by_candidate: Sequence[Floats]) -> Floats:
        place = -1 - self.exclude_hardest
        deciding: Floats = np.partition(np.array(by_candidate), place, axis=0)[place].copy()
        return deciding


def _rescaled(function: Steps, scales: Floats, scores: Floats) -> Floats:
    return np.minimum(function(scores) * scales, 1.0)
