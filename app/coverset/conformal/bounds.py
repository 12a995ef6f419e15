"""How much a calibration may miss, and what its misses say about new patients.

Misses are counted in patients: one whose images are a quarter missed adds 1/4. With one image each the total is
binomial. Otherwise it is a sum of independent values in [0, 1], which a binomial of the same mean dominates in convex
order, so for every h > x

    P(total <= x) <= E[(h - Binomial)+] / (h - x).

Hoeffding's and Bentkus's inequalities both relax this one, so its best h is at least as tight as either.
"""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import lru_cache

from scipy.special import betainc, betaincinv

# Shrinks the allowed chance of failure, so that rounding in a tail probability decides for inclusion.
_CAUTION = 1 - 1e-12


def _binomial_cdf(count: int, trials: int, rate: float) -> float:
    if not 0 <= count < trials:
        return float(count >= 0)
    return float(betainc(trials - count, count + 1, 1 - rate))


def _confident_misses(patients: int, rate: float, delta: float, one_image_each: bool) -> float:
    """The most misses that still rule out a true miss rate above `rate`, wrongly at most `delta` of the time."""
    delta *= _CAUTION
    h = bisect_left(range(patients), True, key=lambda count: _binomial_cdf(count, patients, rate) > delta)
    if one_image_each or h == 0:
        return h - 1
    shortfall = h * _binomial_cdf(h - 1, patients, rate) - patients * rate * _binomial_cdf(h - 2, patients - 1, rate)
    return h - shortfall / delta


@lru_cache(maxsize=4096)
def allowed_misses(patients: int, alpha: Fraction, delta: Fraction | None, one_image_each: bool) -> Fraction:
    """How many calibration patients' worth of images a threshold may leave out. Negative with too few patients."""
    allowed = alpha * (patients + 1) - 1
    if delta is not None:
        allowed = min(allowed, Fraction(_confident_misses(patients, float(alpha), float(delta), one_image_each)))
    return Fraction(math.floor(allowed)) if one_image_each else allowed


def least_patients(alpha: Fraction, delta: Fraction | None) -> int:
    """The fewest patients that give a class a threshold."""
    least = math.ceil(1 / alpha) - 1
    if delta is None:
        return least
    return max(least, math.ceil(math.log(float(delta) * _CAUTION) / math.log1p(-float(alpha))))


def coverage_lower_bound(patients: int, misses: float, one_image_each: bool, delta: float = 0.05) -> float:
    """The coverage that new patients reach with confidence 1 - `delta`, given the misses among these."""
    if misses >= patients:
        return 0.0
    if one_image_each:
        return float(betaincinv(patients - misses, misses + 1, delta))
    possible, ruled_out = 0.0, 1.0
    for _ in range(40):
        rate = (possible + ruled_out) / 2
        if _confident_misses(patients, rate, delta, one_image_each) >= misses:
            ruled_out = rate
        else:
            possible = rate
    return 1 - ruled_out
