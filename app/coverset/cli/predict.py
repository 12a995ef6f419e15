"""`coverset predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coverset.cli.arguments import ALLOW_EMPTY, AsJson, Confidence, Coverage, ModelName
from coverset.cli.output import print_table, say

if TYPE_CHECKING:
    from coverset.service.answers import BatchItem


def predict(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Images, folders or archives.")],
    model: ModelName,
    coverage: Coverage = None,
    confidence: Confidence = None,
    allow_empty: Annotated[bool | None, ALLOW_EMPTY] = None,
    patient: Annotated[str | None, typer.Option(help="Recorded as a keyed hash.")] = None,
    reference: Annotated[str | None, typer.Option(help="An accession number, recorded as a keyed hash.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Give each image its set of diagnoses, and record it. Exits with 1 if any image failed."""
    from coverset.service.access import OWNER
    from coverset.service.exports import batch_csv, batch_json
    from coverset.service.hub import open_service
    from coverset.service.options import PredictionOptions, Subject
    from coverset.service.predicting import Order

    if as_json and as_csv:
        raise typer.BadParameter("Choose --json or --csv.")
    options = PredictionOptions(coverage=coverage or [], confidence=confidence, allow_empty=allow_empty)
    failures = 0

    def counting_failures(items: Iterator["BatchItem"]) -> Iterator["BatchItem"]:
        nonlocal failures
        for item in items:
            failures += item.error is not None
            yield item

    with open_service() as service:
        order = Order.of(service.models.get(model), options, OWNER)
        subject = Subject(patient=patient, reference=reference)
        items = counting_failures(service.predictions.predict_paths(order, paths, subject))
        if as_json or as_csv:
            sys.stdout.writelines(batch_json(items) if as_json else batch_csv(items, order.model.classes))
        else:
            print_table(["file", "decision", "set (probability)"], map(_row, items))
    for note in order.terms.notes:
        say(note, stderr=True)
    raise typer.Exit(1 if failures else 0)


def _row(item: "BatchItem") -> list[object]:
    if item.prediction is None:
        return [item.filename, "error", item.error and item.error.detail]
    labels = (
        f"{each.label} ({'forced' if each.added or each.guarantee.always_included else f'{each.probability:.3f}'})"
        for each in item.prediction.classes
        if each.in_set
    )
    return [item.filename, item.prediction.decision, ", ".join(labels)]
