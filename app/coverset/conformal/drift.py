"""A test of whether new patients are like the calibration's, which stays valid however often it is looked at."""

import math
import random
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.special import exprel

# The chance that any of a calibration's alarms ever rings without cause. Half goes to the alarm without labels,
# and the classes' outcome alarms share the rest.
FALSE_ALARM_RISK = 0.05

# Each bet pays in proportion to `p ** power * exp(-rate * p)`, and 1 on average over uniform p-values.
# Powers suit a change in a few patients, and rates a change in all.
_POWERS, _RATES = np.array([(-0.5, 0), (-0.25, 0), (0, 0.5), (0, 1.2), (0, 3), (0, 7), (0, 16)]).T
_LOG_SCALES = np.log((1 + _POWERS) / exprel(-_RATES))
# Half of the stake is placed within this many observations, and the rest is kept for ever later changes.
_PATIENCE = 50


class DriftTest:
    """A conformal test martingale. Feed it one observation for each patient, as a group and a strangeness.

    Each is ranked within its group among the calibration's and all earlier ones, and then joins them. While nothing
    changes, those p-values are independent and uniform, so by Ville's inequality `evidence` ever reaches 1 / risk
    with probability at most `risk`. Ranks against the calibration alone would share its luck, and ring falsely.
    """

    def __init__(self, calibration: Iterable[tuple[int, float]], risk: float, seed: str) -> None:
        self._pools: defaultdict[int, list[float]] = defaultdict(list)
        for group, strangeness in sorted(calibration):
            self._pools[group].append(strangeness)
        self._ties = random.Random(seed)
        self._log_stakes = np.full(len(_RATES), -np.inf)
        self.log_threshold = -math.log(risk)
        self.log_evidence = 0.0
        self.observations = 0
        self.rang_after: int | None = None

    def observe(self, group: int, strangeness: float) -> None:
        p_value = self._rank_and_join(self._pools[group], strangeness)
        # A fresh share of the stake bets that the change begins here, so a long calm doesn't blunt the test.
        kept_before, kept = (_PATIENCE / (_PATIENCE + count) for count in (self.observations, self.observations + 1))
        self._log_stakes = np.logaddexp(self._log_stakes, math.log((kept_before - kept) / len(_RATES)))
        self._log_stakes += _LOG_SCALES + _POWERS * math.log(p_value) - _RATES * p_value
        self.log_evidence = float(np.logaddexp.reduce(self._log_stakes, initial=math.log(kept)))
        self.observations += 1
        if self.rang_after is None and self.log_evidence >= self.log_threshold:
            self.rang_after = self.observations

    def _rank_and_join(self, pool: list[float], strangeness: float) -> float:
        below, through = bisect_left(pool, strangeness), bisect_right(pool, strangeness)
        stranger, tied = len(pool) - through, through - below + 1
        pool.insert(through, strangeness)
        return (stranger + tied * (1 - self._ties.random())) / len(pool)


def input_risk() -> float:
    return FALSE_ALARM_RISK / 2


def outcome_risk(classes: int) -> float:
    return FALSE_ALARM_RISK / 2 / classes
