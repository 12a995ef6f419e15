"""Turns stored evidence into thresholds, and says in words what they promise."""

from collections.abc import Sequence
from typing import TypeVar

from coverset import conformal
from coverset.model.engine import Logits
from coverset.model.evidence import Evidence
from coverset.service.answers import CalibrationSummary, ClassThreshold, Guarantee, Source
from coverset.service.options import DEFAULT_COVERAGE, CalibrationOptions, class_index, coverage_by_class

Described = TypeVar("Described", bound=ClassThreshold)


def fit(
    evidence: Evidence, logits: Logits, classes: Sequence[str], choices: CalibrationOptions | CalibrationSummary
) -> conformal.Calibration:
    return conformal.calibrate(
        logits,
        evidence.labels,
        evidence.patients,
        method=choices.method,
        score=choices.score,
        exclude_hardest=choices.exclude_hardest,
        guaranteed_classes=guaranteed_indices(choices, classes),
        u=evidence.uniforms,
    )


def guaranteed_indices(choices: CalibrationOptions | CalibrationSummary, classes: Sequence[str]) -> list[int] | None:
    return [class_index(name, classes) for name in choices.guaranteed_classes] or None


def asked_coverage(options: CalibrationOptions, classes: Sequence[str]) -> tuple[float, ...]:
    return coverage_by_class(options.coverage, classes, [DEFAULT_COVERAGE] * len(classes))


def describe(rule: conformal.Rule, classes: Sequence[str], *, patients_repeat: bool) -> list[ClassThreshold]:
    """`patients_repeat` says that the unit is the image, though the ids showed several images of one patient."""
    described = []
    for label, each in zip(classes, rule.guarantees, strict=True):
        guarantee = Guarantee.model_validate(each, from_attributes=True)
        guarantee.approximate |= patients_repeat and each.guaranteed and not each.always_included
        described.append(ClassThreshold(label=label, threshold=each.threshold, guarantee=guarantee))
    return described


def without_guarantee(classes: Sequence[Described]) -> list[Described]:
    """For an answer that is out of scope, or given while an alarm rings."""
    void = {"guaranteed": False}
    return [each.model_copy(update={"guarantee": each.guarantee.model_copy(update=void)}) for each in classes]


def summarise(
    evidence: Evidence,
    engine: str,
    classes: Sequence[str],
    options: CalibrationOptions,
    overlap_notes: Sequence[str],
    source: Source = "uploaded",
) -> CalibrationSummary:
    logits = evidence.outputs[engine].images
    summary = CalibrationSummary(
        **options.model_dump(include={"method", "score", "confidence", "exclude_hardest", "allow_empty"}),
        unit="image" if evidence.patients is None else "patient",
        guaranteed_classes=[classes[index] for index in guaranteed_indices(options, classes) or []],
        images=len(evidence.labels),
        patients=evidence.known_patients if evidence.patients is None else len(set(evidence.patients.tolist())),
        duplicates=evidence.duplicates,
        engine=engine,
        classes=[],
        notes=[],
    )
    calibration = fit(evidence, logits, classes, options)
    rule = calibration.rule(asked_coverage(options, classes), options.confidence)
    summary.classes = describe(rule, classes, patients_repeat=summary.patients_repeat)
    summary.notes = [*caveats(summary.classes, summary, source), *overlap_notes, *evidence.notes]
    expected = conformal.leave_one_out(
        logits,
        evidence.labels,
        evidence.patients,
        method=options.method,
        score=options.score,
        coverage=asked_coverage(options, classes),
        confidence=options.confidence,
        exclude_hardest=options.exclude_hardest,
        guaranteed_classes=guaranteed_indices(options, classes),
        u=evidence.uniforms,
    )
    summary.accuracy = float((logits.argmax(axis=1) == evidence.labels).mean())
    summary.expected_single = expected.decisions.count("single") / summary.images
    return summary


def caveats(thresholds: Sequence[ClassThreshold], summary: CalibrationSummary, source: Source) -> list[str]:
    notes, unit = [], summary.unit
    if source == "reference":
        notes.append("The reference calibration holds only for images like the model's own data. Calibrate on yours.")
    if summary.patients_repeat:
        notes.append(
            f"Calibrated by image, though the {summary.images:,} images come from {summary.patients:,} patients. So "
            "coverage on new patients may be lower than asked, and the lower bounds are too high."
        )
    elif unit == "image":
        notes.append("Calibrated by image, which assumes that no two images come from one patient.")
    if labels := [each.label for each in thresholds if not each.guarantee.guaranteed]:
        notes.append(f"This method gives no guarantee for: {', '.join(labels)}.")
    if summary.exclude_hardest:
        notes.append("The guarantee is approximate, since the calibration data chose the classes that count.")
    for each in thresholds:
        if each.guarantee.always_included:
            needed = each.guarantee.patients_needed
            remedy = f"it needs {needed} more calibration {unit}(s)" if needed else f"another class has too few {unit}s"
            notes.append(f"{each.label} can never be ruled out, so it is in every set: {remedy}.")
    return notes
