"""What a model takes over from the bundle that it is fine-tuned from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from coverset.errors import InvalidInput
from coverset.images import Preprocessing
from coverset.model.bundle import CONFIG_FILE, Bundle, ModelConfig
from coverset.model.training_hashes import TrainingHashes
from coverset.training.examples import Examples, Indices
from coverset.training.recipe import Recipe


def parent_bundle(architecture: str) -> Path | None:
    """The folder, if it is a bundle's and no plain timm model's."""
    path = Path(architecture.removeprefix("local-dir:"))
    config = path / CONFIG_FILE
    return path if config.is_file() and b'"coverset":' in config.read_bytes() else None


def inherit(recipe: Recipe) -> tuple[Recipe, Preprocessing]:
    """Fill in what the recipe leaves open from its first bundle. Also gives the reading of images, at its largest."""
    path = next(filter(None, map(parent_bundle, recipe.architectures)), None)
    reading = Preprocessing(224, 224)
    if path is not None:
        parent = Bundle.open(path).config
        reading = parent.preprocessing
        microns = parent.tile_microns if recipe.tile_microns is None else recipe.tile_microns
        recipe = replace(recipe, input_size=recipe.input_size or _side(parent), tile_microns=microns)
    side, colour = recipe.input_size or 224, recipe.colour or reading.colour
    return replace(recipe, colour=colour), replace(reading, height=side, width=side, colour=colour)


def _side(parent: ModelConfig) -> int:
    if parent.preprocessing.height != parent.preprocessing.width:
        raise InvalidInput("The starting model's input is oblong, and training needs a square. Give --input-size.")
    return parent.preprocessing.height


def parent_notes(parent: Path | None, examples: Examples, unseen: Indices) -> list[str]:
    """What calibration can't refuse, and whether the parent has seen the rows that validate or are held out."""
    if parent is None:
        return []
    hashes, start = TrainingHashes.load(parent), f"It started from '{parent.name}'"
    if hashes is None or "base" in hashes.gaps:
        notes = [f"{start}, whose training data are not all known, so overlap with them can't be checked."]
    elif not hashes.checks_patients:
        notes = [f"{start}, whose images calibration refuses too. Overlap with its patients can't be checked."]
    else:
        notes = [f"{start}, whose images calibration refuses too."]
    if hashes is not None:
        patients = (examples.images[row].patient for row in unseen)
        seen = [
            hashes.has_image(examples.digests[row]) or (patient is not None and hashes.has_patient(patient))
            for row, patient in zip(unseen, patients, strict=True)
        ]
        if count := np.count_nonzero(seen):
            notes.append(
                f"'{parent.name}' has seen {count:,} of the validation and held-out images, or their patients. "
                "They flatter validation, and can't calibrate the model."
            )
    return notes
