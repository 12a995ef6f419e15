"""What the splits and a stored calibration's report both measure, and how it becomes a `Result`."""

from collections.abc import Mapping, Sequence

import numpy as np

from coverset.conformal import Decision, Method, Score
from coverset.conformal.arrays import Flags, Floats, Indices
from coverset.evaluation.results import ClassResult, Estimate, Result


def outcomes(in_set: Flags, single: Flags, likeliest_right: Flags, labels: Indices) -> dict[str, Flags]:
    """What happened to each image, by the name of the `ClassResult` field that gives its rate."""
    covered = in_set[np.arange(len(labels)), labels]
    return {
        "coverage": covered,
        "likeliest_right": likeliest_right,
        "right_single": single & covered,
        "wrong_single": single & ~covered,
    }


def assemble(
    method: Method,
    score: Score,
    classes: Sequence[ClassResult],
    *,
    coverage: Estimate,
    worst_in_split: Estimate,
    covgap: Estimate,
    set_size: Estimate,
    size_shares: Floats,
    decision_shares: Mapping[Decision, float],
) -> Result:
    _, worst_coverage, worst_class = min(
        (each.coverage.mean - each.asked, each.coverage.mean, each.label) for each in classes if each.coverage
    )
    return Result(
        method,
        score,
        asked=classes[0].asked if len({each.asked for each in classes}) == 1 else None,
        coverage=coverage,
        worst_class=worst_class,
        worst_coverage=worst_coverage,
        worst_in_split=worst_in_split,
        covgap=covgap,
        set_size=set_size,
        size_shares=tuple(np.trim_zeros(size_shares, "b").tolist()),
        single=decision_shares["single"],
        ambiguous=decision_shares["ambiguous"],
        empty=decision_shares["empty"],
        undetermined=decision_shares["undetermined"],
        classes=tuple(classes),
    )
