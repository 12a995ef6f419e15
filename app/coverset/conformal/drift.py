"""The two alarms: one on new patients' images, and one for each class on its audited patients."""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from scipy.special import exprel

from coverset.conformal.arrays import Floats, Indices
from coverset.conformal.betting import Martingale, rate_payouts
from coverset.conformal.bounds import coverage_lower_bound
from coverset.conformal.ranking import Ranking, widen_ties

# Three chances of a false alarm, which add up to 5%: that the calibration set an image limit too low, that the images'
# alarm rings by luck, and that any class's does.
_LIMIT_RISK = Fraction(1, 100)
_IMAGE_RISK = 0.01
_AUDIT_RISK = 0.03

# The shares of any class's patients that may lie beyond each of the image limits.
_TAILS = np.array([0.03, 0.08, 0.18, 0.35, 0.6])
_TAIL_BOLDNESS = np.array([0.1, 0.35, 0.8])[:, None]
# A class with fewer patients sets no limit, so it would silence the alarm for all the others.
_FEWEST_PATIENTS = 10

_MISS_BOLDNESS, _MISS_SHARES = np.array([(0.03, 0.08), (0.1, 0.3), (0.14, 0.42), (0.4, 0.1)]).T
# Each bet on a rank pays in proportion to `p ** power * exp(-rate * p)`, and 1 on average over uniform p-values.
# Powers suit a change in a few patients, and rates a change in all.
_POWERS, _RATES = np.array([(-0.5, 0), (-0.25, 0), (0, 0.5), (0, 1.2), (0, 3), (0, 7), (0, 16)]).T
_RANK_SHARES = np.full(len(_RATES), 0.1 / len(_RATES))


class ImageDriftTest(Martingale):
    """Bets that new patients' images are stranger than those of every class in the calibration.

    Each limit holds for each true class, and so for any mix of them: a change of prevalence can't ring it.
    """

    def __init__(self, strangeness: Floats, labels: Indices, patients: Indices | None) -> None:
        rows = (labels == label for label in np.unique(labels))
        rankings = [Ranking(widen_ties(strangeness[own]), None if patients is None else patients[own]) for own in rows]
        rankings = [ranking for ranking in rankings if ranking.patients >= _FEWEST_PATIENTS]
        risk = _LIMIT_RISK / len(_TAILS) / max(len(rankings), 1)
        limits = [[ranking.threshold(Fraction(str(tail)), risk) for ranking in rankings] for tail in _TAILS]
        self._limits = np.array(
            [max((np.inf if each is None else each for each in own), default=np.inf) for own in limits]
        )
        super().__init__(np.ones(_TAILS.size * _TAIL_BOLDNESS.size), _IMAGE_RISK)

    def observe(self, strangeness: float) -> None:
        """One image of a new patient."""
        self.settle(self._payouts(strangeness), self._payouts(np.inf))

    def _payouts(self, strangeness: float) -> Floats:
        return rate_payouts((strangeness > self._limits) * 1.0, _TAILS, _TAIL_BOLDNESS).ravel()


class AuditTest(Martingale):
    """Bets on one class's audited patients: that they are missed too often, and that they are recognised less well.

    For the second, each is ranked among the calibration's patients and all earlier ones, and then joins them, which
    keeps the ranks independent. That notices a change before it costs coverage, but grows used to one that lasts.
    """

    def __init__(self, chances: Iterable[float], classes: int, seed: str) -> None:
        """`chances` holds the probability that the model gave the class, for one image of each calibration patient."""
        self._pool = sorted(chances)
        self._ties = random.Random(seed)
        super().__init__(np.concatenate([_MISS_SHARES, _RANK_SHARES]), _AUDIT_RISK / classes)

    @classmethod
    def for_class(
        cls, chances: Floats, labels: Indices, patients: Indices | None, label: int, classes: int, seed: str
    ) -> "AuditTest":
        """From the calibration's probabilities. Rows come in a random order, so a patient's first is a random one."""
        rows = np.flatnonzero(labels == label)
        if patients is not None:
            rows = rows[np.unique(patients[rows], return_index=True)[1]]
        return cls(chances[rows, label].tolist(), classes, seed)

    def observe(self, chance: float, missed: float, allowed: float) -> None:
        """A patient: the chance given to one of their images, the share of them missed, and `allowed_miss_rate`."""
        below, through = bisect_left(self._pool, chance), bisect_right(self._pool, chance)
        self._pool.insert(through, chance)
        p_value = (below + (through - below + 1) * (1 - self._ties.random())) / len(self._pool)
        self.settle(_audit_payouts(missed, allowed, p_value), _audit_payouts(1, allowed, 1))


def _audit_payouts(missed: float, allowed: float, p_value: float) -> Floats:
    on_misses = rate_payouts(missed, allowed, _MISS_BOLDNESS) if allowed > 0 else np.ones(len(_MISS_BOLDNESS))
    return np.concatenate([on_misses, rank_payouts(p_value)])


def rank_payouts(p_value: Floats | float) -> Floats:
    payouts: Floats = (1 + _POWERS) / exprel(-_RATES) * p_value**_POWERS * np.exp(-_RATES * p_value)
    return payouts


def allowed_miss_rate(coverage: float, lower_bound: float, patients: int, guaranteed: bool) -> float:
    """A sound calibration can lie a little under its level, so misses are held against its lower bound.

    With several images a patient the stated bound is very cautious, and the one for an image each is taken instead.
    """
    misses = (1 - coverage) * (patients + 1) - 1
    return 1 - max(lower_bound, coverage_lower_bound(patients, misses, True) if guaranteed and misses > -1e-9 else 0)
