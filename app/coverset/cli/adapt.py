"""`coverset adapt` and `coverset retire`."""

from typing import Annotated, Literal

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
    Unit,
)
from coverset.cli.calibrate import show_calibration
from coverset.cli.importing import TileMicrons
from coverset.cli.output import say
from coverset.conformal import Method, Score


def adapt(
    data: LabelledData,
    name: Annotated[str, typer.Option(help="The new model's name.")],
    base: Annotated[
        list[str] | None, typer.Option(help="A served model. With several, or none, the best is chosen.")
    ] = None,
    labels: LabelTable = None,
    unit: Unit = None,
    level: Annotated[Literal["image", "case"], typer.Option(help="'case' takes one label for each case.")] = "image",
    coverage: Coverage = None,
    merge: Merge = None,
    ignore: Ignore = None,
    exact: Annotated[bool, typer.Option("--exact", help="Hold half the patients out, for an exact guarantee.")] = False,
    tile_microns: TileMicrons = None,
    method: Method = "classwise",
    score: Score = "lac",
    confidence: Confidence = None,
    exclude_hardest: Annotated[int, typer.Option(help="For ccaps: how many of the hardest classes to leave out.")] = 0,
    guaranteed_classes: Annotated[list[str] | None, typer.Option(help="For ccaps: a class that counts.")] = None,
    allow_empty: Annotated[bool, ALLOW_EMPTY] = True,
    as_json: AsJson = False,
) -> None:
    """Make a model with your own classes, and its calibration, from labelled images and a base model."""
    given = dict(locals())
    from coverset.cli.jobs import run_job
    from coverset.schemas.models import Adaptation
    from coverset.schemas.options import AdaptOptions
    from coverset.service.wiring import open_service

    options = AdaptOptions(**{key: given[key] for key in AdaptOptions.model_fields if given.get(key) is not None})
    with open_service() as service:
        job = service.adaptations.submit_path(data, labels, options)
        job = run_job(service, job, "Adapting")
    assert isinstance(job.result, Adaptation)
    if as_json:
        return print(job.result.model_dump_json(indent=2))
    say(f"Made model '{name}' on the base '{job.result.base}'.")
    for note in job.result.notes:
        say(note)
    show_calibration(job.result.calibration)


def retire(
    model: Annotated[str, typer.Argument(help="The model's name.")],
    undo: Annotated[bool, typer.Option("--undo", help="Serve it again.")] = False,
) -> None:
    """Stop serving a model. Its files, calibrations and record stay, and its name stays taken."""
    from coverset.service.access import OWNER
    from coverset.service.wiring import open_service

    with open_service(existing=True) as service:
        service.models.set_retired(model, not undo, OWNER)
    say(f"Model '{model}' is {'served again' if undo else 'retired'}.")
