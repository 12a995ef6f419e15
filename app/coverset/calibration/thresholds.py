"""Turns a calibration's outputs into thresholds, and says in words what they promise."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from coverset import conformal
from coverset.calibration.advice import advise
from coverset.calibration.choices import Choices
from coverset.calibration.class_map import ClassMap
from coverset.calibration.data import CalibrationData
from coverset.schemas.calibrations import CalibrationSummary, ClassThreshold, Guarantee, Source
from coverset.schemas.options import CalibrationOptions
from coverset.schemas.wording import listed

Described = TypeVar("Described", bound=ClassThreshold)

CROSS_FITTED = (
    "The guarantee is approximate, since the same patients both fitted the model and calibrated it. Each was scored "
    "by a head that had not seen them, but that has no exact proof. Adapting with exact=true, or a later calibration "
    "on new patients, is exact."
)


def check_options(options: CalibrationOptions, classes: Sequence[str]) -> None:
    """Raise now what would fail only after the images have been run."""
    Choices.asked(options, classes)


def describe(rule: conformal.Rule, class_map: ClassMap, *, approximate: bool) -> list[ClassThreshold]:
    """`approximate` is the summary's `is_approximate`. A class that is in every set is covered exactly even so."""
    described = []
    for label, each in zip(class_map.labels, rule.guarantees, strict=True):
        guarantee = Guarantee.model_validate(each, from_attributes=True)
        guarantee.approximate |= approximate and each.guaranteed and not each.always_included
        members = class_map.merged.get(label, [])
        described.append(ClassThreshold(label=label, threshold=each.threshold, guarantee=guarantee, members=members))
    return described


def without_guarantee(classes: Sequence[Described]) -> list[Described]:
    """For an answer that is out of scope, or given while an alarm rings."""
    void = {"guaranteed": False}
    return [each.model_copy(update={"guarantee": each.guarantee.model_copy(update=void)}) for each in classes]


def summarise(
    data: CalibrationData, engine: str, classes: Sequence[str], options: CalibrationOptions, source: Source
) -> CalibrationSummary:
    """`classes` are the model's, as are the labels and logits in `data`."""
    choices = Choices.asked(options, classes)
    class_map, (logits, labels) = choices.class_map, choices.outputs(data, engine)
    summary = CalibrationSummary(
        **options.model_dump(include={"method", "score", "confidence", "exclude_hardest", "allow_empty"}),
        unit="image" if data.patients is None else "patient",
        guaranteed_classes=choices.guaranteed_classes,
        ignored=class_map.ignored,
        model_classes=class_map.classes if class_map.merged or class_map.ignored else [],
        images=len(data.labels),
        patients=data.patient_count,
        duplicates=data.duplicates,
        cross_fitted=data.cross_fitted,
        level="image" if data.fewest_images is None else "case",
        engine=engine,
        classes=[],
        notes=[],
    )
    rule = choices.rank(data, engine).rule(choices.coverage, options.confidence)
    summary.classes = describe(rule, class_map, approximate=summary.is_approximate)
    summary.notes = [*caveats(summary.classes, summary, source), *data.overlap_notes, *data.notes]
    expected = choices.leave_one_out(data, engine)
    is_single, is_ignored = np.equal(expected.decisions, "single"), labels >= len(class_map.labels)
    summary.accuracy, summary.expected_single = float((logits.argmax(axis=1) == labels).mean()), float(is_single.mean())
    if is_ignored.any():
        summary.notes.append(
            f"{is_ignored.sum():,} {summary.level}(s) of ignored classes set no threshold. "
            f"Wrong single answers among them: {is_single[is_ignored].sum():,}."
        )
    # Nobody can send a reference calibration's images again, so advice on them could not be taken.
    summary.advice = advise(data, options, choices, summary, expected) if source == "uploaded" else []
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
    for each in thresholds:
        if each.members:
            members = listed(each.members, "or")
            notes.append(f"{each.label} means {members}. Its coverage is for them as a whole, not for each.")
    if summary.ignored:
        notes.append(f"Ignored, so never in a set, never ruled out and not guaranteed: {', '.join(summary.ignored)}.")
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
