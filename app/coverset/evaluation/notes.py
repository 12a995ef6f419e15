"""What a reader must know before trusting an evaluation's figures."""

from dataclasses import replace

from coverset.evaluation.results import Evaluation


def with_notes(evaluation: Evaluation) -> Evaluation:
    if not evaluation.results:
        notes = [f"Nothing could be measured: holding some out takes at least two {evaluation.unit}s."]
    else:
        notes = (_on_leaving_out if evaluation.guarantees else _on_splits)(evaluation) + _on_settings(evaluation)
    return replace(evaluation, notes=(*evaluation.caveats, *notes))


def _on_splits(evaluation: Evaluation) -> list[str]:
    units, total, used = f"{evaluation.unit}s", evaluation.patients, evaluation.calibration_patients
    notes = [
        "The mean coverage of a guaranteed class is right by construction, whatever the model. It is no evidence that "
        "the model or your data are good: accuracy, set size and the share of single answers show that.",
        f"Each of {evaluation.splits:,} random splits set its thresholds on {used:,} of the {total:,} {units} and "
        f"measured on the other {total - used:,}. No coverage figure comes from images that set a threshold.",
        f"A calibration on all {total:,} {units} has more to go on than these splits had: expect its coverage to vary "
        "less and its sets to be a little smaller, or much smaller where a split had too few for a class.",
        "A range holds the middle 95% of the splits. It is wide where few are held out, and it speaks only for "
        "images like these: another scanner, stain or population needs its own calibration.",
    ]
    if any(each.always_included for result in evaluation.results for each in result.classes):
        notes.append(
            f"Some splits had too few {units} for a threshold and put a class in every set. "
            "That raises its coverage, but the class can't be ruled out, so no answer there is single."
        )
    return notes


def _on_leaving_out(evaluation: Evaluation) -> list[str]:
    unit = evaluation.unit
    notes = [
        "Coverage of a guaranteed class is not shown as a result. On a calibration's own data it is right by "
        "construction, as overall coverage is, even for a model that guesses. Only audits of new patients can test it.",
        f"Each of the {evaluation.patients:,} {unit}s was answered from thresholds set on the other "
        f"{evaluation.calibration_patients:,}, with as many misses allowed as this calibration has.",
        f"A range is a 95% interval by {unit}, which takes the thresholds as given. It speaks only for images like "
        "these: another scanner, stain or population needs its own calibration.",
    ]
    if any(each.always_included for each in evaluation.results[0].classes):
        notes.append(
            f"A class with too few {unit}s for a threshold is in every set. It can't be ruled out, "
            "so no answer is single."
        )
    return notes


def _on_settings(evaluation: Evaluation) -> list[str]:
    units, notes = f"{evaluation.unit}s", []
    if evaluation.unit == "image":
        notes.append(
            "Each image counts as its own patient. If a patient gave several, these figures are too kind: "
            "give patient ids."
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
    if not evaluation.add_likeliest:
        notes.append("These are textbook sets. The service also adds the likeliest class to every set that has labels.")
    return notes


def percent_asked(level: float | None) -> str:
    return "by class" if level is None else f"{100 * level:.10g}%"
