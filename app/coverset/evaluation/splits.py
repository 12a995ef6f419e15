"""Evaluation over repeated random splits: some patients calibrate, and the others measure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverset.conformal import METHODS, Calibration, Method, Score, metrics
from coverset.conformal.arrays import Coverage, as_alphas
from coverset.conformal.scores import Scorer
from coverset.errors import InvalidInput
from coverset.evaluation.labelled import Labelled
from coverset.evaluation.notes import with_notes
from coverset.evaluation.outputs import Outputs
from coverset.evaluation.results import Evaluation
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
    data = Labelled(outputs)
    log_p, labels, patients, patient_count = data.log_p, data.labels, data.patients, data.patient_count
    rows, classes = log_p.shape
    if "ccaps" not in methods and (exclude_hardest or guaranteed_classes is not None):
        raise InvalidInput("exclude_hardest and guaranteed_classes belong to ccaps. Add it, or leave them out.")
    if splits < 1 or seed < 0 or not 0 < calibration_share < 1 or not (methods and scores and len(coverages)):
        raise InvalidInput(
            "An evaluation needs a method, a score, a coverage, at least one split, "
            "a calibration share between 0 and 1, and a seed of 0 or more."
        )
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
            calibrates = (random.permutation(patient_count) < calibrating)[data.owners]
            used, held = np.flatnonzero(calibrates), np.flatnonzero(~calibrates)
            held_out = HeldOut(
                every[held],
                log_p[held],
                labels[held],
                data.likeliest_right[held],
                class_weights[held],
                pooled_weights[held],
            )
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

    evaluation = replace(
        data.unmeasured(
            title,
            highest=np.max(levels, axis=0),
            confidence=confidence,
            allow_empty=allow_empty,
            exclude_hardest=exclude_hardest,
            guaranteed_classes=guaranteed_classes,
            seed=seed,
        ),
        splits=splits if calibrating else 0,
        calibration_patients=calibrating,
        add_likeliest=add_likeliest,
        results=tuple(tally.result(data.names) for level in tallies.values() for tally in level),
    )
    return with_notes(evaluation)
