"""The report on a stored calibration."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np
from numpy.typing import ArrayLike

from coverset.conformal import ClassGuarantee, LeftOutSets, Method, Score, leave_one_out, metrics
from coverset.conformal.decisions import DECISIONS
from coverset.evaluation.intervals import mean_by_image, rate_by_patient
from coverset.evaluation.labelled import Labelled
from coverset.evaluation.measures import assemble, outcomes
from coverset.evaluation.notes import with_notes
from coverset.evaluation.outputs import Outputs
from coverset.evaluation.results import ClassResult, Estimate, Evaluation, Result

# Stands in for `u`, so that a report is the same each time.
SEED = 0


def calibration_report(
    outputs: Outputs,
    *,
    title: str,
    method: Method,
    score: Score,
    coverage: Sequence[float],
    confidence: float | None,
    exclude_hardest: int,
    guaranteed_classes: Sequence[int] | None,
    guarantees: Sequence[ClassGuarantee],
    caveats: Sequence[str] = (),
    allow_empty: bool = True,
    u: ArrayLike | None = None,
    ignored: int = 0,
) -> Evaluation:
    """What a calibration promises, and what it answers for each of its patients when they set no threshold.

    `coverage` and `guarantees` have an entry for each class, and `guaranteed_classes` are column indices.
    `u` holds the uniforms that the calibration was made with. `caveats` follow those of the outputs.
    The outputs' last `ignored` columns are in no set. Their images count in the shares of answers, but not in coverage.
    """
    data = Labelled(replace(outputs, caveats=list(dict.fromkeys([*outputs.caveats, *caveats]))), ignored)
    report = data.unmeasured(
        title,
        highest=coverage,
        confidence=confidence,
        allow_empty=allow_empty,
        exclude_hardest=exclude_hardest,
        guaranteed_classes=guaranteed_classes,
        seed=SEED,
    )
    if data.patient_count > 1 and (data.labels < len(data.names)).any():
        sets = leave_one_out(
            outputs.logits,
            data.labels,
            data.patients,
            method=method,
            score=score,
            coverage=coverage,
            confidence=confidence,
            exclude_hardest=exclude_hardest,
            guaranteed_classes=guaranteed_classes,
            allow_empty=allow_empty,
            u=u,
            seed=SEED,
            ignored=ignored,
        )
        result = _measure(data, sets, method, score, guarantees)
        report = replace(report, results=(result,), splits=report.patients, calibration_patients=report.patients - 1)
    return with_notes(replace(report, guarantees=tuple(guarantees)))


def _measure(
    data: Labelled, sets: LeftOutSets, method: Method, score: Score, guarantees: Sequence[ClassGuarantee]
) -> Result:
    decisions = np.array(sets.decisions)
    answered = data.labels < len(data.names)
    labels, owners = data.labels[answered], data.owners[answered]
    happened = outcomes(sets.in_set[answered], decisions[answered] == "single", data.likeliest_right[answered], labels)
    classes = []
    for column, (name, promise) in enumerate(zip(data.names, guarantees, strict=True)):
        rows = np.flatnonzero(labels == column)
        rates = {
            rate: rate_by_patient(flags[rows], owners[rows]) if len(rows) else None for rate, flags in happened.items()
        }
        classes.append(
            ClassResult(
                name,
                asked=promise.coverage,
                guaranteed=float(promise.guaranteed),
                always_included=float(promise.always_included),
                **rates,
            )
        )
    asked = [each.asked for each in classes if each.coverage]
    means, lows, highs = np.array([astuple(each.coverage) for each in classes if each.coverage]).T
    return assemble(
        method,
        score,
        classes,
        coverage=rate_by_patient(happened["coverage"], owners),
        worst_in_split=Estimate(*(float(each.min()) for each in (means, lows, highs))),
        covgap=Estimate(*(metrics.coverage_gap(each, asked) for each in (means, highs, lows))),
        set_size=mean_by_image(sets.in_set.sum(axis=1), data.owners, len(classes)),
        size_shares=metrics.size_shares(sets.in_set),
        decision_shares={decision: float((decisions == decision).mean()) for decision in DECISIONS},
    )
