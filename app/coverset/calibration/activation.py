"""Whether a new calibration becomes active by itself."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from coverset.calibration.advice import HOW_TO_ADAPT
from coverset.calibration.class_map import ClassMap
from coverset.conformal.arrays import Floats, Indices
from coverset.schemas.calibrations import CalibrationSummary, ClassThreshold, Guarantee, StoredCalibration

_FEWEST_SINGLE = 0.02
_FEWEST_TO_JUDGE = 3


def decide(
    new: CalibrationSummary, misfits: list[str], active: StoredCalibration | None, asked: bool | None
) -> tuple[CalibrationSummary, bool]:
    """The summary to store, and whether to activate it. `active` is None if no calibration can serve."""
    faults, reasons = [*misfits, *_without_singles(new)], []
    if asked is None and active:
        # A reference calibration promises a lab's own images nothing, so no level is lower than its.
        reasons = [*(_weakenings(active, new) if active.source == "uploaded" else ()), *misfits]
        reasons += [] if any(_without_singles(active)) else _without_singles(new)
    warnings = [fault for fault in faults if fault not in reasons]
    if faults and asked is None and not active:
        warnings.append("It was activated all the same, since the model had no other calibration.")
    held_back = reasons and [*reasons, "To use it all the same, activate it."]
    stored = new.model_copy(update={"notes": [*warnings, *new.notes], "warnings": warnings, "held_back": held_back})
    return stored, asked is not False and not reasons


def misfits(summary: CalibrationSummary, logits: Floats, labels: Indices, adapted: bool = False) -> list[str]:
    """Signs that the labels are wrong, or that the model can't read these images. It judges merged classes whole."""
    class_map = ClassMap.stored(summary)
    logits, labels = class_map.logits(logits), class_map.true_columns(labels)
    if not len(present := np.unique(labels[labels < len(class_map.labels)])):
        return []
    confusion = np.stack(
        [np.bincount(logits[labels == each].argmax(axis=1), minlength=logits.shape[1]) for each in present]
    )
    shares = (confusion / confusion.sum(axis=1, keepdims=True))[:, present]
    names, patients = zip(
        *((summary.classes[n].label, summary.classes[n].guarantee.patients) for n in present), strict=True
    )
    moved = [
        (row, column)
        for row, column in zip(*linear_sum_assignment(shares, maximize=True), strict=True)
        if row != column
    ]
    if moved and not adapted and all(shares[pair] > 0.5 and patients[pair[0]] >= _FEWEST_TO_JUDGE for pair in moved):
        swaps = ", ".join(f"{shares[row, column]:.0%} of {names[row]} for {names[column]}" for row, column in moved)
        return [f"The labels seem to be swapped: the model takes {swaps}. Check the folders or the table."]
    # A class of a patient or two can't be learnt, and must not condemn the others.
    counts = np.array(patients)
    judged = counts >= min(_FEWEST_TO_JUDGE, counts.max())
    chance = 1 / max(judged.sum(), 2)
    luck = 2 * np.sqrt(chance * (1 - chance) * (1 / counts[judged]).sum()) / judged.sum()
    if shares.diagonal()[judged].mean() < chance + min(luck, (1 - chance) / 2):
        remedy = "add more, or adapt another base model" if adapted else f"adapt it ({HOW_TO_ADAPT})"
        return [
            f"The model is {summary.accuracy:.1%} accurate on these images and, class by class, no better than chance. "
            f"Check the labels. If they are right, this model doesn't fit your images: {remedy}."
        ]
    return []


def _without_singles(summary: CalibrationSummary) -> list[str]:
    if forced := [each.label for each in summary.classes if each.guarantee.always_included]:
        return [f"No answer can be single, since too few {summary.unit}s put these in every set: {', '.join(forced)}."]
    if summary.expected_single is not None and summary.expected_single < _FEWEST_SINGLE:
        return [
            f"Only {summary.expected_single:.1%} of answers would be single, since the model can't tell these classes "
            "apart at this coverage."
        ]
    return []


def _weakenings(active: CalibrationSummary, new: CalibrationSummary) -> Iterator[str]:
    """The ways in which a new calibration promises less than the active one."""
    if by_image := (active.unit, new.unit) == ("patient", "image"):
        yield "It is by image, and the active calibration is by patient."
    if active.confidence and (new.confidence or 0) < active.confidence:
        lower = f"{100 * new.confidence:g}%" if new.confidence else "none"
        yield f"The confidence would fall from {100 * active.confidence:g}% to {lower}."
    for before in active.classes:
        was, held = before.guarantee, _model_classes(before)
        # A class that was in every set was promised nothing that a lab would miss.
        was_promised = was.guaranteed and not was.always_included
        if was_promised and (ignored := [name for name in new.ignored if name in held]):
            yield f"{', '.join(ignored)} would be ignored, so {before.label} would lose its guarantee."
        for after in (each for each in new.classes if _model_classes(each) & held):
            if _model_classes(after) <= held:
                yield from _weaker_guarantee(after.label, was, after.guarantee, by_image)
            elif was_promised:
                yield f"{before.label} would be merged with others into {after.label}, and lose its own guarantee."


def _model_classes(each: ClassThreshold) -> set[str]:
    """A merged class is known by its members' names, since two calibrations may use its own differently."""
    return set(each.members or [each.label])


def _weaker_guarantee(label: str, was: Guarantee, now: Guarantee, by_image: bool) -> Iterator[str]:
    if now.coverage < was.coverage:
        yield f"The coverage of {label} would fall from {100 * was.coverage:g}% to {100 * now.coverage:g}%."
    if now.always_included and not was.always_included:
        yield f"{label} would be in every set."
    if was.guaranteed and not now.guaranteed:
        yield f"{label} would lose its guarantee."
    elif was.guaranteed and now.approximate and not was.approximate and not by_image:
        yield f"The guarantee for {label} would become approximate."
