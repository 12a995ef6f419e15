"""`coverset validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coverset.cli.arguments import AsJson, LabelledData, LabelTable, ModelName, Unit
from coverset.cli.output import print_table, say

if TYPE_CHECKING:
    from coverset.schemas.validations import Validation


def validate(
    data: LabelledData,
    model: ModelName,
    labels: LabelTable = None,
    unit: Unit = None,
    prevalence: Annotated[
        list[str] | None, typer.Option(help="As idc:0.02: a class's share of your work. Repeatable.")
    ] = None,
    min_patients: Annotated[int | None, typer.Option(help="For each class. By default 19 at 95%.")] = None,
    min_lower_bound: Annotated[
        float | None, typer.Option(help="Require each coverage's interval to start here.")
    ] = None,
    min_single: Annotated[float | None, typer.Option(help="Require this share of single answers.")] = None,
    max_wrong_single: Annotated[float | None, typer.Option(help="Allow each class this share of wrong ones.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="For the report.", show_default="validation-ID.html"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the active calibration on new patients, and write a report to sign. Exits with 1 unless it passes."""
    given = dict(locals())
    from coverset.cases.files import REPORT_FILE
    from coverset.cli.jobs import run_job
    from coverset.exports.formats import EXPORTS
    from coverset.schemas.validations import Validation, ValidationOptions
    from coverset.service.access import OWNER
    from coverset.service.wiring import open_service

    options = ValidationOptions(**{key: given[key] for key in ValidationOptions.model_fields if given[key] is not None})
    with open_service() as service:
        job = service.validations.submit_path(service.models.get(model), data, labels, options)
        job = run_job(service, job, "Validating")
        page = b"".join(service.jobs.export(job.id, next(each for each in EXPORTS if each.name == REPORT_FILE), OWNER))
    result = job.result
    assert isinstance(result, Validation)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        _show(result)
    say(f"The report is kept at /v1/jobs/{job.id}/{REPORT_FILE}.", stderr=True)
    (output := output or Path(f"validation-{job.id[:8]}.html")).write_bytes(page)
    say(f"Wrote {output}", stderr=True)
    raise typer.Exit(0 if result.passed else 1)


def _show(result: "Validation") -> None:
    if result.misses:
        print_table(
            ["index", "missed", "true class", "decision", "set"],
            (
                (each.index, each.file, each.label, each.decision, ", ".join(each.prediction_set))
                for each in result.misses
            ),
        )
    print_table(
        ["class", "requirement", "found", "met"],
        ((each.label or "all", each.requirement, each.found, "yes" if each.met else "NO") for each in result.criteria),
    )
    for note in result.notes:
        say(note)
    verdict = "passed" if result.passed else "did NOT pass"
    say(f"Calibration {result.calibration.id} {verdict}. {result.decisions['single']:.0%} of answers were single.")
