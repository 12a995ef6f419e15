"""Evaluation over repeated random splits: some patients calibrate, and the others measure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverset.conformal import METHODS, Calibration, Method, Score, metrics
from coverset.conformal.arrays import Coverage, Indices, as_alphas, as_columns, as_logits, as_patient_codes, as_risk
from coverset.conformal.bounds import least_patients
from coverset.conformal.scores import Scorer, log_softmax
from coverset.errors import InvalidInput
from coverset.evaluation.notes import notes_on
from coverset.evaluation.outputs import Outputs
from coverset.evaluation.results import ClassCount, Evaluation
from coverset.evaluation.tally import HeldOut, Tally


def evaluate(
    outputs: Outputs,
    *,
    methods: Sequence[Method] = METHODS,
    scores: Sequence[Score] = ("lac",),
    coverages: Sequence[Coverage] = (0.9, 0.95, 0.99),
    confidence: float | None = None,
    exclude_hardest: int = 0,
    guaranteed_classes: Sequence[int] | None = None,
    allow_empty: bool = True,
    add_likeliest: bool = True,
    splits: int = 100,
    calibration_share: float = 0.5,
    seed: int = 0,
    title: str = "Evaluation",
) -> Evaluation:
    """Measure each method and score at each coverage, all on the same splits.

    An entry of `coverages` is one coverage, or one a class. `exclude_hardest` and `guaranteed_classes` are for ccaps.
    The sets are those that the service answers with; `add_likeliest=False` measures the textbook ones.
    With fewer than two patients nothing can be held out, and there are no results.
    """
    names = tuple(outputs.classes)
    log_p = log_softmax(as_logits(outputs.logits))
    rows, classes = log_p.shape
    labels = as_columns(outputs.labels, classes, "The labels")
    if len(labels) != rows or len(names) != classes:
        raise InvalidInput("The outputs need a label for each row and a class name for each column.")
    if "ccaps" not in methods and (exclude_hardest or guaranteed_classes is not None):
        raise InvalidInput("exclude_hardest and guaranteed_classes belong to ccaps. Add it, or leave them out.")
    if splits < 1 or seed < 0 or not 0 < calibration_share < 1 or not (methods and scores and len(coverages)):
        raise InvalidInput(
            "An evaluation needs a method, a score, a coverage, at least one split, "
            "a calibration share between 0 and 1, and a seed of 0 or more."
        )
    patients = None if outputs.patients is None else as_patient_codes(outputs.patients, rows)
    owners = np.arange(rows) if patients is None else patients
    patient_count = int(owners.max(initial=-1)) + 1
    calibrating = max(0, min(max(round(calibration_share * patient_count), 1), patient_count - 1))
    levels = [np.array([float(1 - alpha) for alpha in as_alphas(coverage, classes)]) for coverage in coverages]
    class_weights = metrics.patient_weights(labels, patients)
    pooled_weights = metrics.patient_weights(np.zeros_like(labels), patients)

    tallies: dict[int, list[Tally]] = defaultdict(list)
    for score in dict.fromkeys(scores) if calibrating else ():
        scorer, random = Scorer(score), np.random.default_rng(seed)
        every = scorer.every_label(log_p, random.random(rows))
        own = every[np.arange(rows), labels]
        by_method = {method: [Tally(method, score, asked) for asked in levels] for method in methods}
        for _ in range(splits):
            calibrates = (random.permutation(patient_count) < calibrating)[owners]
            used, held = np.flatnonzero(calibrates), np.flatnonzero(~calibrates)
            held_out = HeldOut(every[held], log_p[held], labels[held], class_weights[held], pooled_weights[held])
            evidence = own[used], labels[used], None if patients is None else patients[used]
            for method, at_levels in by_method.items():
                counted = (exclude_hardest, guaranteed_classes) if method == "ccaps" else (0, None)
                calibration = Calibration(scorer, *evidence, classes, method, *counted)
                for tally in at_levels:
                    rule = calibration.rule(tally.asked, confidence)
                    tally.add(rule, held_out, allow_empty=allow_empty, add_likeliest=add_likeliest)
        for at_levels in by_method.values():
            for level, tally in enumerate(at_levels):
                tallies[level].append(tally)

    evaluation = Evaluation(
        title,
        unit="image" if patients is None else "patient",
        patients=patient_count,
        images=rows,
        accuracy=float((log_p.argmax(axis=1) == labels).mean()) if rows else None,
        splits=splits if calibrating else 0,
        calibration_patients=calibrating,
        seed=seed,
        confidence=confidence,
        allow_empty=allow_empty,
        exclude_hardest=exclude_hardest,
        guaranteed_classes=None if guaranteed_classes is None else tuple(names[c] for c in guaranteed_classes),
        classes=_count(names, labels, owners, np.max(levels, axis=0), confidence),
        results=tuple(tally.result(names) for level in tallies.values() for tally in level),
        notes=(),
    )
    return replace(evaluation, notes=notes_on(evaluation))


def _count(
    names: Sequence[str], labels: Indices, owners: Indices, highest: Coverage, confidence: float | None
) -> tuple[ClassCount, ...]:
    classes = len(names)
    delta = None if confidence is None else as_risk(confidence, "confidence")
    images = np.bincount(labels, minlength=classes).tolist()
    patients = np.bincount(np.unique(owners * classes + labels) % classes, minlength=classes).tolist()
    return tuple(
        ClassCount(name, patients[column], images[column], max(0, least_patients(alpha, delta) - patients[column]))
        for column, (name, alpha) in enumerate(zip(names, as_alphas(highest, classes), strict=True))
    )
