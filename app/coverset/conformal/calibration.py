"""Calibrate once on labelled outputs, then ask for sets at any coverage."""

from collections.abc import Sequence
from fractions import Fraction
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from coverset.conformal.arrays import (
    Coverage,
    Flags,
    Floats,
    Indices,
    as_alphas,
    as_columns,
    as_delta,
    as_labelled,
    as_logits,
)
from coverset.conformal.methods import METHODS, Ccaps, Classwise, Marginal, Method, Thresholding
from coverset.conformal.ranking import Ranking, widen_ties
from coverset.conformal.rule import Rule
from coverset.conformal.scores import Score, Scorer, log_softmax
from coverset.errors import InvalidInput


class Calibration:
    """The ranked scores of labelled images. Made by `calibrate`."""

    def __init__(
        self,
        scorer: Scorer,
        scores: Floats,
        labels: Indices,
        patients: Indices | None,
        classes: int,
        method: Method = "classwise",
        exclude_hardest: int = 0,
        guaranteed_classes: Sequence[int] | None = None,
        ignored: int = 0,
    ) -> None:
        if not 0 <= ignored <= classes - 2:
            raise InvalidInput("At least two classes must be left that are not ignored.")
        self._columns, classes = classes, classes - ignored
        if ignored:
            kept = labels < classes
            scores, labels, patients = scores[kept], labels[kept], None if patients is None else patients[kept]
        candidates = ccaps_candidates(classes, method, guaranteed_classes, exclude_hardest)
        self.method, self.score, self.classes = method, scorer.name, classes
        self._scorer = scorer
        scores = widen_ties(scores)
        ends = np.bincount(labels, minlength=classes).cumsum()
        by_class = np.split(np.argsort(labels.astype(np.min_scalar_type(classes)), kind="stable"), ends[:-1])
        self._rankings = [Ranking(scores[rows], None if patients is None else patients[rows]) for rows in by_class]
        self.thresholding: Thresholding = Classwise(self._rankings)
        if method == "marginal":
            self.thresholding = Marginal(Ranking(scores, patients))
        elif method == "ccaps":
            self.thresholding = Ccaps(self._rankings, candidates, exclude_hardest)

    def rule(self, coverage: Coverage = 0.95, confidence: float | None = None) -> Rule:
        """The thresholds for one coverage, or one a class; with `confidence`, those that reach it that surely."""
        delta, alphas = as_delta(confidence), as_alphas(coverage, self.classes)
        return Rule(self._scorer, self._rankings, self.thresholding, alphas, delta, self._columns - self.classes)

    def predict_sets(
        self,
        logits: ArrayLike,
        coverage: Coverage = 0.95,
        confidence: float | None = None,
        allow_empty: bool = True,
        *,
        u: ArrayLike | None = None,
    ) -> Flags:
        """Whether each class is in each row's textbook set. `Rule.predict` also adds the likeliest class."""
        rule, log_p = self.rule(coverage, confidence), log_softmax(as_logits(logits, self._columns))
        scores = self._scorer.every_label(log_p, u)[:, : self.classes]
        return rule.admit(scores, log_p, allow_empty=allow_empty, add_likeliest=False)[0]

    def p_values(self, logits: ArrayLike, *, u: ArrayLike | None = None) -> Floats:
        """For each row and class, the value that must exceed 1 - coverage for the class to be in the set."""
        scores = self._scorer.every_label(log_softmax(as_logits(logits, self._columns)), u)[:, : self.classes]
        # Only the ratios between the classes' alphas matter to p-values, and here all are equal.
        return self.thresholding.p_values([Fraction(1)] * self.classes)(scores)


def ccaps_candidates(
    classes: int, method: Method, guaranteed_classes: Sequence[int] | None, exclude_hardest: int
) -> list[int]:
    """Check the choice of method, and list the classes that ccaps would count."""
    if method not in METHODS:
        raise InvalidInput(f"The method must be one of {', '.join(METHODS)}.")
    if method != "ccaps" and (exclude_hardest or guaranteed_classes is not None):
        raise InvalidInput("exclude_hardest and guaranteed_classes belong to ccaps. Choose it, or leave them out.")
    named = range(classes) if guaranteed_classes is None else list(guaranteed_classes)
    candidates = sorted(set(as_columns(named, classes, "guaranteed_classes").tolist()))
    if not candidates:
        raise InvalidInput("guaranteed_classes is empty. Name at least one class, or leave it out to mean all.")
    if not isinstance(exclude_hardest, Integral) or not 0 <= exclude_hardest < len(candidates):
        raise InvalidInput(
            f"exclude_hardest must be a whole number from 0 to {len(candidates) - 1}, so that a class is left to count."
        )
    return candidates


def calibrate(
    logits: ArrayLike,
    labels: ArrayLike,
    patients: ArrayLike | None = None,
    method: Method = "classwise",
    score: Score = "lac",
    *,
    exclude_hardest: int = 0,
    guaranteed_classes: Sequence[int] | None = None,
    seed: int | None = None,
    u: ArrayLike | None = None,
    ignored: int = 0,
) -> Calibration:
    """Calibrate on the logits of images that the model has never seen.

    `labels` and `guaranteed_classes` are column indices. Without `patients`, each image is its own patient.
    `aps`, `raps` and `saps` take one uniform for each row: `u`, or else one drawn from `seed` and the row's logits.
    The last `ignored` columns keep their probability but are in no set, and their rows set no threshold.
    """
    array, columns, codes = as_labelled(logits, labels, patients)
    scorer = Scorer(score, seed)
    scores = scorer.true_label(array, columns, u)
    classes = array.shape[1]
    return Calibration(scorer, scores, columns, codes, classes, method, exclude_hardest, guaranteed_classes, ignored)
