"""What a labelled upload's names and tables show, before any image is decoded or any slide opened."""

import math
from collections.abc import Sequence
from pathlib import Path

from coverset.calibration.choices import Choices
from coverset.calibration.shortfall import patients_by_label, shortfall_notes, shortfalls
from coverset.errors import InvalidInput
from coverset.images import File, LabelledSet, Level, Limits, list_labelled
from coverset.schemas.options import CalibrationOptions, resolve_unit


def check_upload(
    data: Path | Sequence[File],
    table: File | None,
    options: CalibrationOptions,
    classes: Sequence[str] | None,
    tile_microns: float | None,
    limits: Limits,
    scratch: Path | None = None,
    level: Level = "image",
) -> list[str]:
    """Raise what is wrong with the upload or the options, and return notes on any shortfall of patients.

    Without `classes`, they are the upload's own. Annotated slides get no notes, since only their tiles could tell.
    """
    names = None if classes is None else [*classes, *Choices.asked(options, classes).class_map.new_names]
    labelled = list_labelled(data, table, names, tile_microns, limits, scratch, level)
    return [] if labelled is None else check_labelled(labelled, options, classes, level)


def check_labelled(
    labelled: LabelledSet, options: CalibrationOptions, classes: Sequence[str] | None, level: Level, share: float = 1
) -> list[str]:
    """The same, for data that are already open, of whose patients only a `share` may be going to calibrate."""
    unit = resolve_unit(labelled.has_patients, options.unit, level)
    choices = Choices.asked(options, labelled.classes if classes is None else classes)
    labels = choices.class_map.model_labels(labelled.labels)
    ids = [image.patient for image in labelled.images] if unit == "patient" else None
    if not any(patients := patients_by_label(choices, labels, ids)):
        raise InvalidInput("Every image is of an ignored class, so none could set a threshold. Ignore fewer.")
    patients = [set(list(each)[: math.ceil(share * len(each))]) for each in patients]
    notes = shortfall_notes(choices, shortfalls(choices, patients, share), unit)
    return (
        [
            f"Only {share:.0%} of the {unit}s will calibrate. These are counted, and what is needed allows for that.",
            *notes,
        ]
        if notes and share < 1
        else notes
    )
