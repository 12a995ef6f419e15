"""A calibration at one coverage and confidence: its thresholds, what they promise, and the sets they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from coverset.conformal.arrays import Flags, Floats, as_logits
from coverset.conformal.bounds import coverage_lower_bound
from coverset.conformal.decisions import DECISIONS, Decision, decide, likeliest_is_ignored, likeliest_to_add
from coverset.conformal.methods import Cutoff, Thresholding
from coverset.conformal.ranking import Ranking
from coverset.conformal.scores import Scorer, log_softmax

LOWER_BOUND_RISK = Fraction(1, 20)


@dataclass(frozen=True)
class ClassGuarantee:
    """What is promised for one class, and on how much evidence."""

    coverage: float
    """The coverage asked for."""
    guaranteed: bool
    """Whether the method promises that coverage to this class."""
    approximate: bool
    """The calibration data chose which classes to promise it to."""
    lower_bound: float
    """A 95% lower bound on the class's coverage at the threshold in force."""
    patients: int
    images: int
    always_included: bool
    """There are too few patients for a threshold, so the class is in every set."""
    patients_needed: int
    """How many more patients a threshold needs: of this class, or of any class under `marginal`."""
    threshold: float | None
    """With `lac` the least probability that admits the class, else the greatest score. None if always included."""


@dataclass(frozen=True, eq=False)
class Sets:
    """Prediction sets. Each array has a row for each image and a column for each class."""

    in_set: Flags
    forced: Flags
    """In the set only because there are too few patients."""
    added: Flags
    """In the set only because it is the likeliest class."""
    p_values: Floats
    probabilities: Floats
    """It alone also has the ignored columns."""
    decisions: list[Decision]


class Rule:
    """Made by `Calibration.rule`. It never changes, so it can be kept and shared between threads."""

    def __init__(
        self,
        scorer: Scorer,
        rankings: Sequence[Ranking],
        thresholding: Thresholding,
        alphas: Sequence[Fraction],
        delta: Fraction | None,
        ignored: int = 0,
    ) -> None:
        self._scorer, self._rankings, self._thresholding = scorer, rankings, thresholding
        self._alphas, self._delta, self._ignored = alphas, delta, ignored
        self._cutoffs = thresholding.cutoffs(alphas, delta)
        self._thresholds = np.array([np.inf if cut.threshold is None else cut.threshold for cut in self._cutoffs])
        self.always_included: Flags = np.array([cutoff.threshold is None for cutoff in self._cutoffs])
        self.guaranteed: Flags = np.array([cutoff.guaranteed for cutoff in self._cutoffs])
        # A class with no patients can pass a shared threshold, but nothing shows what that is worth.
        self.never_a_finding: Flags = self.always_included | np.array([not each.patients for each in rankings])

    @cached_property
    def guarantees(self) -> tuple[ClassGuarantee, ...]:
        return tuple(
            ClassGuarantee(
                coverage=float(1 - alpha),
                guaranteed=cutoff.guaranteed,
                approximate=cutoff.approximate,
                lower_bound=self._lower_bound(ranking, cutoff, alpha),
                patients=ranking.patients,
                images=ranking.images,
                always_included=cutoff.threshold is None,
                patients_needed=cutoff.patients_needed,
                threshold=None if cutoff.threshold is None else self._scorer.readable(cutoff.threshold),
            )
            for ranking, cutoff, alpha in zip(self._rankings, self._cutoffs, self._alphas, strict=True)
        )

    def predict(self, logits: ArrayLike, *, u: ArrayLike | None = None, allow_empty: bool = True) -> Sets:
        """The set of each row, with the reasons for it. `u` holds one uniform for each row."""
        classes = len(self._alphas)
        log_p = log_softmax(as_logits(logits, classes + self._ignored))
        scores = self._scorer.every_label(log_p, u)[:, :classes]
        in_set, added = self.admit(scores, log_p, allow_empty=allow_empty)
        forced = in_set & self.always_included
        p_values = self._p_values(scores)
        if self._delta is None:
            # The exact ranks decide. A p-value that rounding left on the wrong side of alpha moves by that rounding.
            at_most, above = self._alpha_edges
            p_values = np.where(in_set & ~added, np.maximum(p_values, above), np.minimum(p_values, at_most))
        indices = decide(in_set, added | self.never_a_finding, likeliest_is_ignored(log_p, classes))
        decisions = [DECISIONS[index] for index in indices.tolist()]
        return Sets(in_set, forced, added, p_values, np.exp(log_p), decisions)

    def admit(
        self, scores: Floats, log_p: Floats, *, allow_empty: bool = True, add_likeliest: bool = True
    ) -> tuple[Flags, Flags]:
        """`in_set` and `added` for rows that are already scored."""
        admitted = scores <= self._thresholds
        added = likeliest_to_add(admitted, log_p, allow_empty=allow_empty, add_likeliest=add_likeliest)
        return admitted | added, added

    @cached_property
    def _p_values(self) -> Callable[[Floats], Floats]:
        return self._thresholding.p_values(self._alphas)

    @cached_property
    def _alpha_edges(self) -> tuple[Floats, Floats]:
        alphas = np.array(self._alphas, dtype=np.float64)
        return alphas, np.nextafter(alphas, 1)

    def _lower_bound(self, ranking: Ranking, cutoff: Cutoff, alpha: Fraction) -> float:
        if cutoff.threshold is None or cutoff.threshold == np.inf:
            return 1.0
        # A class's own threshold was chosen to fit its scores, so the bound must charge it every miss it was allowed.
        is_own = cutoff.threshold == ranking.threshold(alpha, self._delta)
        misses = ranking.allowed_misses(alpha, self._delta) if is_own else ranking.misses(cutoff.threshold)
        bound = coverage_lower_bound(ranking.patients, float(misses), ranking.one_image_each, float(LOWER_BOUND_RISK))
        if cutoff.guaranteed and self._delta is not None and self._delta <= LOWER_BOUND_RISK:
            return max(bound, float(1 - alpha))
        return bound
