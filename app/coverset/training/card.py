"""The README of a trained bundle. It names no file and no patient."""

import json
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path

from coverset.training.progress import TrainingResult
from coverset.training.recipe import Recipe


def summary(result: TrainingResult) -> list[str]:
    """One sentence a line, for the card and the terminal."""
    config, (training, validation, held_out) = result.config, result.images
    lines = [
        f"A {config.architecture} at {config.preprocessing.height} pixels, for: {', '.join(config.classes)}.",
        f"Images: {training:,} for training, {validation:,} for validation, {held_out:,} held out.",
    ]
    for run in result.runs:
        kept = " (kept)" if run is result.chosen and len(result.runs) > 1 else ""
        length = f"{run.epochs} epochs" if run.epochs else "head only"
        scores = run.validation or "not validated"
        lines.append(f"{Path(run.architecture).name}, fold {run.fold + 1}{kept}, {length}: {scores}.")
    return [*lines, *result.notes]


def model_card(name: str, result: TrainingResult, recipe: Recipe) -> str:
    facts = "\n".join(f"- {line}" for line in summary(result))
    without_paths = replace(recipe, architectures=tuple(Path(source).name for source in recipe.architectures))
    fields = asdict(without_paths)
    if recipe.head_only:
        # The fields from the epochs on are those of fine-tuning.
        fields = dict(takewhile(lambda field: field[0] != "epochs", fields.items())) | {"seed": recipe.seed}
    return (
        f"# {name}\n\n{facts}\n\n"
        "Calibrate it on other patients than these. It supports a pathologist's decision and is not a certified "
        f"medical device.\n\n## Recipe\n\n```json\n{json.dumps(fields, indent=2)}\n```\n"
    )
