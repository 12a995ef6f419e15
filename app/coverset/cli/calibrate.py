"""`coverset calibrate`."""

import shlex
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from coverset.cli.arguments import (
    ALLOW_EMPTY,
    AsJson,
    Confidence,
    Coverage,
    Ignore,
    LabelledData,
    LabelTable,
    Merge,
    ModelName,
    Unit,
)
from coverset.cli.output import print_table, progress_bar, say
from coverset.conformal import Method, Score
from coverset.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from coverset.schemas.calibrations import StoredCalibration


def calibrate(
    data: LabelledData,
    model: ModelName,
    labels: LabelTable = None,
    unit: Unit = None,
    coverage: Coverage = None,
    merge: Merge = None,
    ignore: Ignore = None,
    method: Method = "classwise",
    score: Score = "lac",
    confidence: Confidence = None,
    exclude_hardest: Annotated[int, typer.Option(help="For ccaps: how many of the hardest classes to leave out.")] = 0,
    guaranteed_classes: Annotated[list[str] | None, typer.Option(help="For ccaps: a class that counts.")] = None,
    allow_empty: Annotated[bool, ALLOW_EMPTY] = True,
    activate: Annotated[bool | None, typer.Option(help="By default, unless it is weaker or useless.")] = None,
    reference: Annotated[bool, typer.Option("--reference", help="Write it into the bundle, not the store.")] = False,
    as_json: AsJson = False,
) -> None:
    """Set a model's thresholds from labelled images that it has never seen."""
    from coverset.schemas.options import CalibrationOptions
    from coverset.service.wiring import open_service

    options = CalibrationOptions(
        unit=unit,
        coverage=coverage or [],
        merge=merge or [],
        ignore=ignore or [],
        method=method,
        score=score,
        confidence=confidence,
        exclude_hardest=exclude_hardest,
        guaranteed_classes=guaranteed_classes or [],
        allow_empty=allow_empty,
        activate=activate,
    )
    if reference and options != CalibrationOptions(unit=unit):
        raise InvalidInput("A reference calibration uses the default method, coverage and classes. Give only its unit.")
    with open_service() as service, progress_bar("Calibrating") as progress:
        loaded = service.models.get(model)
        scored = service.calibrations.score_path(loaded, data, labels, options, progress, partial(say, stderr=True))
        if reference:
            service.calibrations.add_to_bundle(loaded, scored)
            stored = service.models.get(model).calibrations
            calibration = stored.get(stored.bundled_id or "")
        else:
            calibration = service.calibrations.add(loaded, scored, options)
    if as_json:
        print(calibration.model_dump_json(indent=2))
    else:
        show_calibration(calibration)


def show_calibration(calibration: "StoredCalibration") -> None:
    state = "active" if calibration.active else "stored, but not active"
    say(f"Calibration {calibration.id} is {state}.")
    say(
        f"{calibration.images} {calibration.level}s, by {calibration.unit}; "
        f"{calibration.duplicates} repeats were counted once."
    )
    if (single := calibration.expected_single) is not None:
        say(f"The model is {calibration.accuracy:.1%} accurate on them. Expect {single:.0%} of answers to be single.")
    print_table(
        ["class", "coverage", "lower bound", "patients", f"{calibration.level}s", "threshold"],
        (
            (
                each.label,
                f"{each.guarantee.coverage:.1%}" if each.guarantee.guaranteed else "no guarantee",
                f"{each.guarantee.lower_bound // 0.001 / 1000:.1%}",
                each.guarantee.patients,
                each.guarantee.images,
                "always included" if each.guarantee.always_included else f"{each.threshold or 0:.4g}",
            )
            for each in calibration.classes
        ),
    )
    for note in [*calibration.notes, *calibration.held_back]:
        say(note)
    if calibration.held_back:
        say(f"That is: coverset activate {calibration.id} --model {calibration.model}")
    if calibration.advice:
        say("To get more single answers, best first:")
    for number, advice in enumerate(calibration.advice, 1):
        say(f"{number}. {advice.message}")
        pairs = ((name.replace("_", "-"), value) for name, values in advice.options.items() for value in values)
        if flags := " ".join(f"--{name} {shlex.quote(value)}" for name, value in pairs):
            say(f"   {flags}")


def activate(
    model: ModelName,
    id: Annotated[str, typer.Argument(help="A calibration's id, or its start. Without it, a list.")] = "",
) -> None:
    """Answer from a stored calibration from now on. Activating an older one is the rollback."""
    from coverset.service.access import OWNER
    from coverset.service.wiring import open_service

    with open_service(existing=True) as service:
        loaded = service.models.get(model)
        stored = loaded.calibrations.newest_first()
        if id and len(matches := [each.id for each in stored if each.id.startswith(id)]) == 1:
            return show_calibration(service.calibrations.activate(loaded, matches[0], OWNER))
    rows = ((each.id, f"{each.created_at:%Y-%m-%d %H:%M}", each.source, each.unit, each.active) for each in stored)
    print_table(["id", "made (UTC)", "source", "unit", "active"], rows)
    if id:
        raise NotFound("No one calibration's id starts like that. Choose one of these.")
