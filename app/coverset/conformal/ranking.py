"""Calibration scores in order, each patient weighing one in all, in exact arithmetic."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from coverset.conformal.arrays import Floats, Indices
from coverset.conformal.bounds import allowed_misses

# Scores that are equal on paper can differ in their last bits. Within this, they tie, and a tie is included.
TIE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Steps:
    """A falling step function: `values[i]` holds for the scores that `i` of the rising `knots` lie below."""

    knots: Floats
    values: Floats

    def __call__(self, scores: Floats) -> Floats:
        return self.values.take(self.knots.searchsorted(scores))


def widen_ties(scores: Floats) -> Floats:
    """Raise calibration scores by the tolerance, so that a new score that ties with one never lies above it."""
    widened: Floats = scores + TIE_TOLERANCE * (1 + np.abs(np.where(np.isfinite(scores), scores, 0)))
    return widened


class Ranking:
    """The scores of one class, or of all classes pooled. Without `patients`, each image is its own."""

    def __init__(self, scores: Floats, patients: Indices | None) -> None:
        order = scores.argsort()
        self.scores = scores[order]
        self.images = self.patients = len(scores)
        # Weights are whole multiples of 1/scale. They become Python integers once a float can't hold them all.
        self._scale = 1
        self._weight_of_top = np.arange(self.images + 1)
        if patients is not None:
            _, owner, sizes = np.unique(patients[order], return_inverse=True, return_counts=True)
            self.patients, self._scale = len(sizes), math.lcm(*set(sizes.tolist()))
            exact = np.int64 if self._scale * (self.patients + 1) < 2**53 else object
            self._weight_of_top = np.zeros(self.images + 1, dtype=exact)
            self._weight_of_top[1:] = (self._scale // sizes.astype(exact))[owner[::-1]].cumsum()
        self.one_image_each = self.images == self.patients

    def allowed_misses(self, alpha: Fraction, delta: Fraction | None) -> Fraction:
        return allowed_misses(self.patients, alpha, delta, self.one_image_each)

    def threshold(self, alpha: Fraction, delta: Fraction | None) -> float | None:
        """The greatest score that is admitted, or None if there are too few patients to turn any away."""
        numerator, denominator = self.allowed_misses(alpha, delta).as_integer_ratio()
        if numerator < 0:
            return None
        rank_from_top = self._weight_of_top.searchsorted(numerator * self._scale // denominator, side="right")
        return float(self.scores[-rank_from_top])

    def misses(self, threshold: float) -> Fraction:
        """The patients' worth of images that score above a threshold."""
        above = self.images - self.scores.searchsorted(threshold, side="right")
        return Fraction(int(self._weight_of_top[above]), self._scale)

    @cached_property
    def p_value(self) -> Steps:
        shares = (self._scale + self._weight_of_top[::-1]) / (self._scale * (self.patients + 1))
        return Steps(self.scores, shares.astype(np.float64))
