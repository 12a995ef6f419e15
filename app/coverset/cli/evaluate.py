"""`coverset evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

import typer
from rich.console import Console

from coverset.cli.arguments import ALLOW_EMPTY, Confidence
from coverset.cli.output import progress_bar, say
from coverset.conformal import METHODS, Method, Score
from coverset.errors import InvalidInput

if TYPE_CHECKING:
    from coverset.evaluation import Outputs, Values

COVERAGES = ["0.9", "0.95", "0.99"]


def evaluate(
    data: Annotated[
        Path, typer.Argument(exists=True, help="Saved outputs (CSV or NPZ) or, with --model, labelled images.")
    ],
    model: Annotated[str | None, typer.Option("--model", "-m", help="The model to run on the images.")] = None,
    labels: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A table of labels.")] = None,
    unit: Annotated[
        Literal["patient", "image"] | None, typer.Option(help="'image' assumes one image from each patient.")
    ] = None,
    values: Annotated[
        Literal["logits", "probabilities"] | None, typer.Option(help="What saved outputs hold, if they don't say.")
    ] = None,
    method: Annotated[list[str] | None, typer.Option(help="classwise, marginal or ccaps. Repeatable.")] = None,
    score: Annotated[list[str] | None, typer.Option(help="lac, aps, raps, saps or margin. Repeatable.")] = None,
    coverage: Annotated[
        list[str] | None, typer.Option(help="Each 0.9 is a level to try. HSIL:0.99 holds one class at its own.")
    ] = None,
    confidence: Confidence = None,
    exclude_hardest: Annotated[int, typer.Option(help="For ccaps: how many of the hardest classes to leave out.")] = 0,
    guaranteed_classes: Annotated[list[str] | None, typer.Option(help="For ccaps: a class that counts.")] = None,
    allow_empty: Annotated[bool, ALLOW_EMPTY] = True,
    splits: Annotated[int, typer.Option(min=1, help="How many random splits by patient.")] = 100,
    calibration_share: Annotated[float, typer.Option(help="The share of patients that a split calibrates on.")] = 0.5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a report with plots here.")] = None,
) -> None:
    """Compare methods on patients held out of the calibration, over repeated splits."""
    from coverset import evaluation
    from coverset.schemas.options import class_index, coverage_by_class

    if html and (not html.parent.is_dir() or html.resolve() == data.resolve()):
        raise InvalidInput("Give --html a file of its own, in a folder that exists.")
    outputs = _from_images(model, data, labels, unit) if model else _from_file(data, labels, unit, values)
    named = [value for value in coverage or [] if ":" in value]
    levels = [value for value in coverage or [] if ":" not in value] or (["0.95"] if named else COVERAGES)
    classes = outputs.classes
    found = evaluation.evaluate(
        outputs,
        methods=cast("list[Method]", method or METHODS),
        scores=cast("list[Score]", score or ["lac"]),
        coverages=[coverage_by_class([level, *named], classes, [0.95] * len(classes)) for level in levels],
        confidence=confidence,
        exclude_hardest=exclude_hardest,
        guaranteed_classes=[class_index(name, classes) for name in guaranteed_classes or []] or None,
        allow_empty=allow_empty,
        splits=splits,
        calibration_share=calibration_share,
        seed=seed,
        title=f"{model} on {data.name}" if model else data.name,
    )
    if not found.results:
        raise InvalidInput(f"Holding some out takes at least two {found.unit}s. Add more.")
    if as_json:
        print(evaluation.to_json(found))
    else:
        Console(highlight=False).print(evaluation.to_terminal(found))
    if html:
        html.write_text(evaluation.to_html(found), encoding="utf-8")
        say(f"Wrote {html}", stderr=True)


def _from_images(model: str, data: Path, labels: Path | None, unit: Literal["patient", "image"] | None) -> "Outputs":
    from coverset.service.evaluation import score_path

    with progress_bar("Scoring") as progress:
        return score_path(model, data, labels, unit, progress)


def _from_file(data: Path, labels: Path | None, unit: str | None, values: "Values | None") -> "Outputs":
    from coverset.evaluation import read_outputs
    from coverset.service.settings import Settings

    if labels or data.is_dir() or data.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz")):
        raise InvalidInput("Labelled images need a model to run on them. Add --model NAME.")
    outputs = read_outputs(data, values, Settings().limits)
    if unit == "patient" and outputs.patients is None:
        raise InvalidInput("The outputs have no patient ids. Add a 'patient' column, or choose --unit image.")
    return replace(outputs, patients=None) if unit == "image" else outputs
