"""`coverset tune`."""

from pathlib import Path
from typing import Annotated

import typer

from coverset.cli.arguments import ModelName
from coverset.cli.output import print_table, say, staged_progress
from coverset.training.recipe import Recipe


def tune(
    data: Annotated[
        Path, typer.Argument(exists=True, help="Labelled samples: the training data, never calibration's.")
    ],
    model: ModelName,
    labels: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A table of labels.")] = None,
    merge: Annotated[bool, typer.Option(help="Merge tokens, as far as that costs next to nothing.")] = True,
    validation_share: Annotated[
        float, typer.Option(min=0.05, max=0.5, help="Of the patients, to check on. Give the one that training had.")
    ] = Recipe.validation_share,
) -> None:
    """Give a model a faster engine. `train` does this by itself."""
    from coverset.catalog.folders import bundle_path
    from coverset.service.settings import Settings
    from coverset.service.wiring import note_in_trail
    from coverset.training.tuning import tune_on

    settings = Settings()
    with staged_progress() as progress:
        trials = tune_on(
            bundle_path([settings.models], model), data, labels, settings.limits, progress, merge, validation_share
        )
    if trials:
        rows = (
            (
                trial.engine,
                f"{100 * trial.accuracy_lost:.2f}",
                f"{100 * trial.at_risk:.2f}",
                f"{trial.set_growth:+.1%}",
                trial.passed,
            )
            for trial in trials
        )
        print_table(["engine", "accuracy points lost", "at risk", "set size", "passed"], rows)
    say(f"Model '{model}' is tuned. Calibrate it on other images for that to take full effect.")
    note_in_trail("model_tuned", model)
