"""How strange each label is for an image. Scores are float64 and grow with strangeness.

Where a published score saturates (1 - p is exactly 0 or 1 on confident logits), it is kept on a log scale that has
the same order. Sets depend on the order alone.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from coverset.conformal.arrays import Floats, Indices, as_uniforms, check_peaks
from coverset.errors import InvalidInput

Score = Literal["lac", "aps", "raps", "saps", "margin"]
SCORES: tuple[Score, ...] = get_args(Score)

RAPS_PENALTY = 0.01
RAPS_FREE_RANKS = 1
SAPS_WEIGHT = 0.2
# Scoring a few rows at a time keeps a large calibration's working arrays small.
_LOGITS_AT_ONCE = 1 << 16
_LOWEST = np.finfo(np.float64).min


def log_softmax(logits: Floats) -> Floats:
    peaks = logits.max(axis=1, keepdims=True)
    check_peaks(peaks)
    shifted: Floats = np.subtract(logits, peaks, dtype=np.float64, order="C")
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def _log_complement(log_p: Floats) -> Floats:
    """log(1 - p). Only the likeliest class can be near 1, so its complement is summed from the others."""
    top = np.arange(len(log_p)), log_p.argmax(axis=1)
    others = log_p.copy()
    others[top] = -np.inf
    runner_up = others.max(axis=1, keepdims=True, initial=_LOWEST)
    relative = np.exp(others - runner_up)
    complement: Floats = np.log1p(relative * -np.exp(runner_up))
    with np.errstate(divide="ignore"):
        complement[top] = runner_up[:, 0] + np.log(relative.sum(axis=1))
    return complement


def _lac(log_p: Floats, u: Floats) -> Floats:
    return _log_complement(log_p) - log_p


def _own_lac(logits: Floats, labels: Indices) -> Floats:
    """`_lac` of one label a row, in one pass over the logits, which is where a large calibration spends its time."""
    own = np.arange(len(logits)), labels
    with np.errstate(all="ignore"):
        masses = np.exp(logits, dtype=np.float64, order="C")
        masses[own] = 0
        rivals = masses.sum(axis=1)
        scores: Floats = np.log(rivals) - logits[own]
    out_of_range = np.flatnonzero(~(np.isfinite(scores) & (rivals > 1e-25)))
    if len(out_of_range):
        every = _lac(log_softmax(logits[out_of_range]), np.empty(0))
        scores[out_of_range] = every[np.arange(len(every)), labels[out_of_range]]
    return scores


def _margin(log_p: Floats, u: Floats) -> Floats:
    """log((1 + m) / (1 - m)), where m is the best rival's probability minus the label's."""
    leaders = np.argsort(-log_p, axis=1, kind="stable")
    rival = np.where(np.arange(log_p.shape[1]) == leaders[:, :1], leaders[:, 1:2], leaders[:, :1])
    rows, log_rest = np.arange(len(log_p))[:, None], _log_complement(log_p)
    scores: Floats = np.logaddexp(log_rest, log_p[rows, rival]) - np.logaddexp(log_rest[rows, rival], log_p)
    return scores


def _ranked(score: Callable[[Floats, Floats], Floats]) -> Callable[[Floats, Floats], Floats]:
    """Give a score its classes from the likeliest down. Ties keep their column order."""

    def in_column_order(log_p: Floats, u: Floats) -> Floats:
        order = np.arange(len(log_p))[:, None], np.argsort(-log_p, axis=1, kind="stable")
        scores = np.empty_like(log_p)
        scores[order] = score(log_p[order], u[:, None])
        return scores

    return in_column_order


def _aps(log_p: Floats, u: Floats) -> Floats:
    """-log of the mass that remains after the classes above and a share `u` of the label's own."""
    below = np.full_like(log_p, -np.inf)
    below[:, :-1] = np.logaddexp.accumulate(log_p[:, :0:-1], axis=1)[:, ::-1]
    with np.errstate(divide="ignore"):
        scores: Floats = -np.logaddexp(below, np.log1p(-u) + log_p)
    return scores


def _raps(log_p: Floats, u: Floats) -> Floats:
    ranks = np.arange(1, log_p.shape[1] + 1)
    scores: Floats = -np.expm1(-_aps(log_p, u)) + RAPS_PENALTY * np.maximum(ranks - RAPS_FREE_RANKS, 0)
    return scores


def _saps(log_p: Floats, u: Floats) -> Floats:
    ranks, top = np.arange(1, log_p.shape[1] + 1), np.exp(log_p[:, :1])
    return np.where(ranks == 1, u * top, top + (ranks - 2 + u) * SAPS_WEIGHT)


@dataclass(frozen=True)
class _Definition:
    compute: Callable[[Floats, Floats], Floats]
    randomised: bool
    readable: Callable[[float], float] = float


_DEFINITIONS: dict[Score, _Definition] = {
    "lac": _Definition(_lac, randomised=False, readable=lambda score: expit(-score)),
    "margin": _Definition(_margin, randomised=False, readable=lambda score: np.tanh(score / 2)),
    "aps": _Definition(_ranked(_aps), randomised=True, readable=lambda score: -np.expm1(-score)),
    "raps": _Definition(_ranked(_raps), randomised=True),
    "saps": _Definition(_ranked(_saps), randomised=True),
}


class Scorer:
    """One score, with the seed that stands in for `u` when a caller gives none."""

    def __init__(self, score: Score, seed: int | None = None) -> None:
        if score not in SCORES:
            raise InvalidInput(f"The score must be one of {', '.join(SCORES)}.")
        self.name = score
        self._definition = _DEFINITIONS[score]
        self._key = np.random.default_rng(seed).bytes(16)

    def every_label(self, log_p: Floats, u: ArrayLike | None = None) -> Floats:
        """The score of each class for each row of `log_softmax`."""
        if not self._definition.randomised:
            return self._definition.compute(log_p, np.empty(0))
        return self._definition.compute(log_p, self._draw(log_p) if u is None else as_uniforms(u, len(log_p)))

    def true_label(self, logits: Floats, labels: Indices, u: ArrayLike | None = None) -> Floats:
        """The score of each row's own label."""
        scores, uniforms = np.empty(len(labels)), None if u is None else as_uniforms(u, len(labels))
        step = max(1, _LOGITS_AT_ONCE // logits.shape[1])
        for rows in (slice(start, start + step) for start in range(0, len(labels), step)):
            if self.name == "lac":
                scores[rows] = _own_lac(logits[rows], labels[rows])
            else:
                every = self.every_label(log_softmax(logits[rows]), None if uniforms is None else uniforms[rows])
                scores[rows] = every[np.arange(len(every)), labels[rows]]
        return scores

    def readable(self, score: float) -> float:
        """A score on its published scale; for `lac`, the probability that has it."""
        return float(self._definition.readable(score))

    def _draw(self, log_p: Floats) -> Floats:
        # A keyed hash rather than a stream, so that a row gets the same draw whatever shares its call.
        digests = b"".join(hashlib.blake2b(row.tobytes(), key=self._key, digest_size=4).digest() for row in log_p)
        uniforms: Floats = (np.frombuffer(digests, dtype="<u4") + 0.5) / 2**32
        return uniforms
