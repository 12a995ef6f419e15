"""`coverset predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from coverset.cli.arguments import ALLOW_EMPTY, AsJson, Confidence, Coverage, ModelName
from coverset.cli.output import print_table, say

if TYPE_CHECKING:
    from coverset.schemas.predictions import BatchItem, ClassAnswer


def predict(
    paths: Annotated[
        list[Path], typer.Argument(exists=True, help="Images, folders or archives of them, or whole slides.")
    ],
    model: ModelName,
    coverage: Coverage = None,
    confidence: Confidence = None,
    allow_empty: Annotated[bool | None, ALLOW_EMPTY] = None,
    patient: Annotated[str | None, typer.Option(help="Recorded as a keyed hash.")] = None,
    reference: Annotated[str | None, typer.Option(help="An accession number, recorded as a keyed hash.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    slide: Annotated[bool, typer.Option("--slide", help="Each folder, archive or image is one slide.")] = False,
    case: Annotated[bool, typer.Option("--case", help="All the paths are one case: give one set, or counts.")] = False,
    mpp: Annotated[float | None, typer.Option(help="A slide's microns per pixel. Implies --slide.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", file_okay=False, help="For folders of results: slide-results or case-results."),
    ] = None,
) -> None:
    """Give each image, each tile of a slide, or a whole case its set of diagnoses. Exits with 1 if any file failed."""
    from coverset.cli.cases import predict_case
    from coverset.cli.slides import predict_slides
    from coverset.exports.tables import batch_csv, batch_json
    from coverset.images.slides.locating import is_slide
    from coverset.schemas.options import PredictionOptions, SlideOptions, Subject
    from coverset.service.access import OWNER
    from coverset.service.predictions import PredictionRequest
    from coverset.service.wiring import open_service

    if as_json and as_csv:
        raise typer.BadParameter("Choose --json or --csv.")
    if case and as_csv:
        raise typer.BadParameter("Leave out --csv: the case's folder of results has its images.csv.")
    options = PredictionOptions(coverage=coverage or [], confidence=confidence, allow_empty=allow_empty)
    failures, notes = 0, dict[str, None]()

    def tallied(items: Iterator["BatchItem"]) -> Iterator["BatchItem"]:
        nonlocal failures
        for item in items:
            failures += item.error is not None
            notes.update(dict.fromkeys(item.prediction.notes if item.prediction else ()))
            yield item

    with open_service() as service:
        loaded = service.models.get(model)
        # No service may be running to keep the alarms up to date.
        service.monitor.check_images(loaded)
        predictor = loaded.predictor(options, for_cases=case)
        # Among images, a slide fails alone, like any other file that is not one image.
        are_slides = slide or mpp is not None or all(is_slide(path, service.settings.limits) for path in paths)
        details, output = (
            SlideOptions(patient=patient, reference=reference, mpp=mpp),
            output or Path(f"{'case' if case else 'slide'}-results"),
        )
        if case:
            failures = predict_case(service, loaded, options, paths, are_slides, details, output, as_json)
        elif are_slides:
            form: Literal["table", "json", "csv"] = "json" if as_json else "csv" if as_csv else "table"
            failures = predict_slides(service, loaded, options, paths, details, output, form)
        else:
            request = PredictionRequest(predictor, Subject(patient=patient, reference=reference), OWNER)
            items = tallied(service.predictions.predict_paths(request, paths))
            if as_json or as_csv:
                classes = predictor.rule.class_map
                sys.stdout.writelines(
                    batch_json(items) if as_json else batch_csv(items, classes.labels, classes.ignored)
                )
            else:
                print_table(["file", "decision", "set (probability)"], map(_row, items))
        alarms = service.monitor.check_images(loaded, predictor.rule.calibration.id)
        notes |= dict.fromkeys(alarm.message for alarm in alarms)
    for note in notes:
        say(note, stderr=True)
    raise typer.Exit(1 if failures else 0)


def _row(item: "BatchItem") -> list[object]:
    if item.prediction is None:
        return [item.filename, "error", item.error and item.error.detail]
    found = item.prediction
    labels = (f"{each.label} ({each.probability:.3f}{_standing(each)})" for each in found.classes if each.in_set)
    if found.likeliest in found.ignored:
        named = ", ".join(f"{label} ({found.probabilities[label]:.3f})" for label in found.prediction_set) or "none"
        return [item.filename, found.decision, f"{named} (the likeliest is {found.likeliest}, which is ignored)"]
    return [item.filename, found.decision, ", ".join(labels) or f"none (the likeliest is {found.likeliest})"]


def _standing(each: "ClassAnswer") -> str:
    return ", added as likeliest" if each.added else ", can't be ruled out" if each.guarantee.always_included else ""
