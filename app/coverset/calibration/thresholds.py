"""Turns a calibration's outputs into thresholds, and says in words what they promise."""

from collections.abc import Sequence
from typing import Any, TypeVar

from coverset import conformal
from coverset.calibration.data import CalibrationData
from coverset.conformal.arrays import as_alphas, as_delta
from coverset.conformal.calibration import ccaps_candidates
from coverset.schemas.calibrations import CalibrationSummary, ClassThreshold, Guarantee, Source
from coverset.schemas.options import DEFAULT_COVERAGE, CalibrationOptions, class_index, coverage_by_class

Choices = CalibrationOptions | CalibrationSummary
Described = TypeVar("Described", bound=ClassThreshold)

CROSS_FITTED = (
    "The guarantee is approximate, since the same patients both fitted the model and calibrated it. Each was scored "
    "by a head that had not seen them, but that has no exact proof. Adapting with exact=true, or a later calibration "
    "on new patients, is exact."
)


def rank(data: CalibrationData, engine: str, classes: Sequence[str], choices: Choices) -> conformal.Calibration:
    logits = data.outputs[engine].images
    return conformal.calibrate(logits, data.labels, data.patients, u=data.uniforms, **method_choices(choices, classes))


def method_choices(choices: Choices, classes: Sequence[str]) -> dict[str, Any]:
    """As `conformal` takes them."""
    counted = [class_index(name, classes) for name in choices.guaranteed_classes] or None
    return choices.model_dump(include={"method", "score", "exclude_hardest"}) | {"guaranteed_classes": counted}


def check_options(options: CalibrationOptions, classes: Sequence[str]) -> None:
    """Raise now what would fail only after the images have been run."""
    counted = method_choices(options, classes)["guaranteed_classes"]
    ccaps_candidates(len(classes), options.method, counted, options.exclude_hardest)
    as_alphas(asked_coverage(options, classes), len(classes))
    as_delta(options.confidence)


def asked_coverage(options: CalibrationOptions, classes: Sequence[str]) -> tuple[float, ...]:
    return coverage_by_class(options.coverage, classes, [DEFAULT_COVERAGE] * len(classes))


def describe(rule: conformal.Rule, classes: Sequence[str], *, approximate: bool) -> list[ClassThreshold]:
    """`approximate` is the summary's `is_approximate`. A class that is in every set is covered exactly even so."""
    described = []
    for label, each in zip(classes, rule.guarantees, strict=True):
        guarantee = Guarantee.model_validate(each, from_attributes=True)
        guarantee.approximate |= approximate and each.guaranteed and not each.always_included
        described.append(ClassThreshold(label=label, threshold=each.threshold, guarantee=guarantee))
    return described


def without_guarantee(classes: Sequence[Described]) -> list[Described]:
    """For an answer that is out of scope, or given while an alarm rings."""
    void = {"guaranteed": False}
    return [each.model_copy(update={"guarantee": each.guarantee.model_copy(update=void)}) for each in classes]


def summarise(
    data: CalibrationData, engine: str, classes: Sequence[str], options: CalibrationOptions, source: Source
) -> CalibrationSummary:
    logits, choices = data.outputs[engine].images, method_choices(options, classes)
    summary = CalibrationSummary(
        **options.model_dump(include={"method", "score", "confidence", "exclude_hardest", "allow_empty"}),
        unit="image" if data.patients is None else "patient",
        guaranteed_classes=[classes[index] for index in choices["guaranteed_classes"] or []],
        images=len(data.labels),
        patients=data.patient_count,
        duplicates=data.duplicates,
        cross_fitted=data.cross_fitted,
        engine=engine,
        classes=[],
        notes=[],
    )
    coverage = asked_coverage(options, classes)
    rule = rank(data, engine, classes, options).rule(coverage, options.confidence)
    summary.classes = describe(rule, classes, approximate=summary.is_approximate)
    summary.notes = [*caveats(summary.classes, summary, source), *data.overlap_notes, *data.notes]
    expected = conformal.leave_one_out(
        logits, data.labels, data.patients, coverage=coverage, confidence=options.confidence, u=data.uniforms, **choices
    )
    summary.accuracy = float((logits.argmax(axis=1) == data.labels).mean())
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
    if summary.cross_fitted:
        notes.append(CROSS_FITTED)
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
