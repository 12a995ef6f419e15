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


def describe(rule: conformal.Rule, classes: Sequence[str]) -> list[ClassThreshold]:
    return [
        ClassThreshold(
            label=label,
            threshold=guarantee.threshold,
            guarantee=Guarantee.model_validate(guarantee, from_attributes=True),
        )
        for label, guarantee in zip(classes, rule.guarantees, strict=True)
    ]


def summarise(
    scored: Scored, engine: str, classes: Sequence[str], options: CalibrationOptions, source: Source = "uploaded"
) -> CalibrationSummary:
    evidence = scored.evidence
    calibration = fit(evidence, evidence.outputs[engine].images, classes, options)
    thresholds = describe(calibration.rule(asked_coverage(options, classes), options.confidence), classes)
    unit = "image" if evidence.patients is None else "patient"
    return CalibrationSummary(
        **options.model_dump(include={"method", "score", "confidence", "exclude_hardest", "allow_empty"}),
        unit=unit,
        guaranteed_classes=[classes[index] for index in guaranteed_indices(options, classes) or []],
        images=len(evidence.labels),
        patients=None if evidence.patients is None else len(set(evidence.patients.tolist())),
        duplicates=scored.duplicates,
        engine=engine,
        classes=thresholds,
        notes=[*caveats(thresholds, unit, source), *scored.notes],
    )


def caveats(thresholds: Sequence[ClassThreshold], unit: str, source: Source) -> list[str]:
    notes = []
    if source == "reference":
        notes.append("The reference calibration holds only for images like the model's own data. Calibrate on yours.")
    if unit == "image":
        notes.append("Calibrated by image, which assumes that no two images come from one patient.")
    if labels := [each.label for each in thresholds if not each.guarantee.guaranteed]:
        notes.append(f"This method gives no guarantee for: {', '.join(labels)}.")
    if any(each.guarantee.approximate for each in thresholds):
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
    if (active.unit, new.unit) == ("patient", "image"):
        reasons.append("It is by image, and the active calibration is by patient.")
    for before, after in zip(active.classes, new.classes, strict=True):
        was, now = before.guarantee, after.guarantee
        if now.always_included and not was.always_included:
            reasons.append(f"{after.label} would be in every set.")
        if was.guaranteed and not now.guaranteed:
            reasons.append(f"{after.label} would lose its guarantee.")
        elif was.guaranteed and now.approximate and not was.approximate:
            reasons.append(f"The guarantee for {after.label} would become approximate.")
    return reasons
