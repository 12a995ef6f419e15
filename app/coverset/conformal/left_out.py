"""The sets that a calibration gives its own images, each from thresholds set without that image's patient.

They estimate what this calibration does on new patients. A smaller calibration would be allowed fewer misses, or have
no threshold at all, so the misses allowed stay those of the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from coverset.conformal.arrays import Coverage, Flags, Floats, Indices, as_alphas, as_delta, as_labelled
from coverset.conformal.bounds import allowed_misses
from coverset.conformal.calibration import Calibration
from coverset.conformal.decisions import DECISIONS, Decision, decide, likeliest_is_ignored, likeliest_to_add
from coverset.conformal.methods import Method
from coverset.conformal.ranking import widen_ties
from coverset.conformal.scores import Score, Scorer, log_softmax

# In patients. More than the rounding in a sum of weights, and far less than one image weighs.
WEIGHT_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class LeftOutSets:
    """As in `Sets`, with a row for each calibration image."""

    in_set: Flags
    forced: Flags
    added: Flags
    decisions: list[Decision]


def leave_one_out(
    logits: ArrayLike,
    labels: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    method: Method = "classwise",
    score: Score = "lac",
    coverage: Coverage = 0.95,
    confidence: float | None = None,
    exclude_hardest: int = 0,
    guaranteed_classes: Sequence[int] | None = None,
    allow_empty: bool = True,
    u: ArrayLike | None = None,
    seed: int | None = None,
    ignored: int = 0,
) -> LeftOutSets:
    """What `Rule.predict` would answer for each calibration image, had its patient set no threshold.

    A threshold that rests on that patient alone is dropped, and what it would have turned away is forced in.
    """
    array, columns, codes = as_labelled(logits, labels, patients)
    rows, width = array.shape
    scorer, log_p = Scorer(score, seed), log_softmax(array)
    scores = scorer.every_label(log_p, u)
    own = scores[np.arange(rows), columns]
    whole = Calibration(scorer, own, columns, codes, width, method, exclude_hardest, guaranteed_classes, ignored)
    classes = whole.classes
    alphas, delta = as_alphas(coverage, classes), as_delta(confidence)
    own, owners = widen_ties(own), np.arange(rows) if codes is None else codes

    @cache
    def thresholds_of(column: int | None, alpha: Fraction) -> Floats:
        ranked = columns < classes if column is None else columns == column
        return _thresholds_without(own[ranked], owners[ranked], int(owners.max(initial=-1)) + 1, alpha, delta)

    thresholds = whole.thresholding.share_out(thresholds_of, alphas)[owners]
    forced = np.isnan(thresholds)
    admitted = forced | (scores[:, :classes] <= thresholds)
    added = likeliest_to_add(admitted, log_p, allow_empty=allow_empty)
    in_set = admitted | added
    by_force = forced | added | whole.rule(coverage, confidence).never_a_finding
    indices = decide(in_set, by_force, likeliest_is_ignored(log_p, classes))
    return LeftOutSets(in_set, forced, added, [DECISIONS[index] for index in indices.tolist()])


def _thresholds_without(
    scores: Floats, owners: Indices, everyone: int, alpha: Fraction, delta: Fraction | None
) -> Floats:
    """For each of `everyone`, the threshold that the other patients' scores set. NaN where there is none."""
    order = scores.argsort()[::-1]
    present, owner, sizes = np.unique(owners[order], return_inverse=True, return_counts=True)
    images, patients = len(scores), len(present)
    allowed = allowed_misses(patients, alpha, delta, images == patients)
    if allowed < 0:
        return np.full(everyone, np.nan)
    falling, weight_of_top = scores[order], (1 / sizes)[owner].cumsum()
    # At a very low coverage the misses can outweigh everyone left. Their lowest score is then the threshold.
    whole, without_one = (
        min(float(allowed) + WEIGHT_TOLERANCE, n - WEIGHT_TOLERANCE) for n in (patients, patients - 1)
    )
    thresholds = np.full(everyone, falling[weight_of_top[:-1].searchsorted(whole, side="right")])

    # Bisect, for all patients at once, for the first place at which the others' images outweigh the misses.
    # Sorted by patient and then by place, one search counts each patient's own images down to any place.
    places = np.sort(owner * images + np.arange(images))
    offsets, before = np.arange(patients) * images, sizes.cumsum() - sizes
    low, high = np.zeros(patients, dtype=np.intp), np.full(patients, images - 1)
    for _ in range(images.bit_length()):
        middle = (low + high) // 2
        own_weight = (places.searchsorted(offsets + middle, side="right") - before) / sizes
        outweighs = weight_of_top[middle] - own_weight > without_one
        low, high = np.where(outweighs, low, np.minimum(middle + 1, high)), np.where(outweighs, middle, high)
    thresholds[present] = falling[high] if patients > 1 else np.nan
    return thresholds
