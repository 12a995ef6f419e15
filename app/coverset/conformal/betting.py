"""Tests that bet against "nothing has changed", and so stay valid however often they are looked at."""

import math

import numpy as np

from coverset.conformal.arrays import Floats

# The share of the stake that bets on a change from the very start. The rest is kept for later changes, and half of it
# is placed within `_PATIENCE` observations.
_OPENING_STAKE = 0.7
_PATIENCE = 50


class Martingale:
    """A stake of 1, shared among bets that pay at most 1 on average while nothing has changed.

    By Ville's inequality the winnings then ever reach 1 / risk with probability at most `risk`.
    """

    def __init__(self, shares: Floats, risk: float) -> None:
        self._log_shares = np.log(shares / shares.sum())
        self._log_stakes = self._log_shares + math.log(_OPENING_STAKE)
        self._log_best_stakes = self._log_stakes.copy()
        self.log_threshold = -math.log(risk)
        self.log_evidence = 0.0
        self.observations = 0
        self.rang_after: int | None = None
        # Until the worst observations possible would have rung it, its silence says nothing.
        self.could_have_rung = False

    def settle(self, payouts: Floats, best_payouts: Floats) -> None:
        # A fresh share of the stake bets that the change begins here, so a long calm doesn't blunt the test.
        kept_before, kept = ((1 - _OPENING_STAKE) * _PATIENCE / (_PATIENCE + self.observations + n) for n in (0, 1))
        placed = self._log_shares + math.log(kept_before - kept)
        self._log_stakes = np.logaddexp(self._log_stakes, placed) + np.log(payouts)
        self.log_evidence = float(np.logaddexp.reduce(self._log_stakes, initial=math.log(kept)))
        self.observations += 1
        if self.rang_after is None and self.log_evidence >= self.log_threshold:
            self.rang_after, self.could_have_rung = self.observations, True
        if not self.could_have_rung:
            self._log_best_stakes += np.log(best_payouts)
            self.could_have_rung = bool(np.logaddexp.reduce(self._log_best_stakes) >= self.log_threshold)


def rate_payouts(happened: Floats | float, rate: Floats | float, boldness: Floats) -> Floats:
    """Bets that something happens more often than `rate`: 1 + lambda * (happened - rate), for `happened` from 0 to 1.

    Lambda is `boldness / rate`, which does best if the true rate lies that share of the way from `rate` to 1.
    """
    payouts: Floats = 1 + boldness * (np.divide(happened, rate) - 1)
    return payouts
