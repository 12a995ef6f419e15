"""Turns stored evidence into thresholds, and says in words what they promise."""

from collections.abc import Sequence

from coverset import conformal
from coverset.model.engine import Logits
from coverset.model.evidence import Evidence
from coverset.service.answers import CalibrationSummary, ClassThreshold, Guarantee, Source
from coverset.service.options import DEFAULT_COVERAGE, CalibrationOptions, class_index, coverage_by_class
from coverset.service.scoring import Scored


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


def summarise(
    scored: Scored, engine: str, classes: Sequence[str], options: CalibrationOptions, source: Source = "uploaded"
) -> CalibrationSummary:
    evidence = scored.evidence
    summary = CalibrationSummary(
        **options.model_dump(include={"method", "score", "confidence", "exclude_hardest", "allow_empty"}),
        unit="image" if evidence.patients is None else "patient",
        guaranteed_classes=[classes[index] for index in guaranteed_indices(options, classes) or []],
        images=len(evidence.labels),
        patients=scored.patients if evidence.patients is None else len(set(evidence.patients.tolist())),
        duplicates=scored.duplicates,
        engine=engine,
        classes=[],
        notes=[],
    )
    calibration = fit(evidence, evidence.outputs[engine].images, classes, options)
    rule = calibration.rule(asked_coverage(options, classes), options.confidence)
    summary.classes = describe(rule, classes, patients_repeat=summary.patients_repeat)
    summary.notes = [*caveats(summary.classes, summary, source), *scored.notes]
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
            notes.append(f"{each.label} is in every set, which is no finding: {remedy}.")
    return notes


def weakenings(active: CalibrationSummary, new: CalibrationSummary) -> list[str]:
    """The ways in which a new calibration promises less than the active one."""
    reasons = []
    if by_image := (active.unit, new.unit) == ("patient", "image"):
        reasons.append("It is by image, and the active calibration is by patient.")
    for before, after in zip(active.classes, new.classes, strict=True):
        was, now = before.guarantee, after.guarantee
        if now.always_included and not was.always_included:
            reasons.append(f"{after.label} would be in every set.")
        if was.guaranteed and not now.guaranteed:
            reasons.append(f"{after.label} would lose its guarantee.")
        elif was.guaranteed and now.approximate and not was.approximate and not by_image:
            reasons.append(f"The guarantee for {after.label} would become approximate.")
    return reasons and [*reasons, "To use it all the same, activate it."]
