"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

LabelledData = Annotated[
    Path, typer.Argument(exists=True, help="A folder or archive of labelled images or annotated slides.")
]
LabelTable = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A table of labels.")]
Unit = Annotated[Literal["patient", "image"] | None, typer.Option(help="'image' assumes one image from each patient.")]
ModelName = Annotated[str, typer.Option("--model", "-m", help="The model's name.")]
Coverage = Annotated[list[str] | None, typer.Option(help="As 0.9 for every class, or HSIL:0.99 for one. Repeatable.")]
Merge = Annotated[
    list[str] | None, typer.Option(help="As cancer:gleason3,gleason4: one class for several. Repeatable.")
]
Ignore = Annotated[list[str] | None, typer.Option(help="A class to leave out of every set. Repeatable.")]
Confidence = Annotated[float | None, typer.Option(help="Reach the coverage with this confidence, such as 0.95.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the API answers.")]
ALLOW_EMPTY = typer.Option(help="With --no-allow-empty, an empty set gets the likeliest class, marked as added.")
