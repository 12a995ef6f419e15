"""What a reader must know before trusting an evaluation's figures."""

from coverset.evaluation.results import Evaluation


def notes_on(evaluation: Evaluation) -> tuple[str, ...]:
    units, total, used = f"{evaluation.unit}s", evaluation.patients, evaluation.calibration_patients
    if not evaluation.results:
        return (f"Nothing could be measured: holding some out takes at least two {units}.",)
    notes = [
        f"Each of {evaluation.splits:,} random splits set its thresholds on {used:,} of the {total:,} {units} and "
        f"measured on the other {total - used:,}. No coverage figure comes from images that set a threshold.",
        f"A calibration on all {total:,} {units} has more to go on than these splits had: expect its coverage to vary "
        "less and its sets to be a little smaller, or much smaller where a split had too few for a class.",
        "A range holds the middle 95% of the splits. It is wide where few are held out, and it speaks only for "
        "images like these: another scanner, stain or population needs its own calibration.",
    ]
    if evaluation.unit == "image":
        notes.append(
            "Each image counts as its own patient. If a patient gave several, these figures are too kind: "
            "give patient ids."
        )
    if any(each.always_included for result in evaluation.results for each in result.classes):
        notes.append(
            f"Some splits had too few {units} for a threshold and put a class in every set. "
            "That raises its coverage but is no finding, and such a label is never counted as a single answer."
        )
    if any(result.method == "ccaps" and result.classes[0].always_included for result in evaluation.results):
        notes.append(
            f"ccaps has one threshold, so a class with too few {units} puts every label in every set. "
            "exclude_hardest or guaranteed_classes leaves that class out."
        )
    if any(result.method == "marginal" for result in evaluation.results):
        notes.append("marginal promises its coverage over all classes together, and nothing to any one class.")
    if evaluation.exclude_hardest:
        notes.append(
            f"ccaps left out its {evaluation.exclude_hardest} hardest. The calibration data chose them, "
            "so its promise to the other classes is approximate."
        )
    if evaluation.guaranteed_classes is not None:
        notes.append(f"ccaps promises its coverage only to: {', '.join(evaluation.guaranteed_classes)}.")
    if evaluation.confidence is not None:
        notes.append(
            f"Thresholds were set to reach the coverage with {percent_asked(evaluation.confidence)} confidence."
        )
    if not evaluation.allow_empty:
        notes.append("A set that would have been empty got the likeliest class, and counts as undetermined.")
    return tuple(notes)


def percent_asked(level: float | None) -> str:
    return "by class" if level is None else f"{100 * level:.10g}%"
