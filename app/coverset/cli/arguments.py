"""Options that several commands share."""

from typing import Annotated

import typer

ModelName = Annotated[str, typer.Option("--model", "-m", help="The model's name.")]
Coverage = Annotated[list[str] | None, typer.Option(help="As 0.9 for every class, or HSIL:0.99 for one. Repeatable.")]
Merge = Annotated[
    list[str] | None, typer.Option(help="As cancer:gleason3,gleason4: one class for several. Repeatable.")
]
Ignore = Annotated[list[str] | None, typer.Option(help="A class to leave out of every set. Repeatable.")]
Confidence = Annotated[float | None, typer.Option(help="Reach the coverage with this confidence, such as 0.95.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the API answers.")]
ALLOW_EMPTY = typer.Option(help="With --no-allow-empty, an empty set gets the likeliest class, marked as added.")
