"""Divides patients among training, validation and the held-out part."""

from dataclasses import dataclass

import numpy as np

from coverset.errors import InvalidInput
from coverset.training.examples import Indices
from coverset.training.folds import deal
from coverset.training.recipe import Recipe


@dataclass(frozen=True)
class Fold:
    training: Indices
    validation: Indices


def split(labels: Indices, patients: Indices, recipe: Recipe) -> tuple[list[Fold], Indices]:
    """Return the folds and the held-out rows. No patient is on two sides, and every class is trained on."""
    if not recipe.by_patient:
        patients = np.arange(len(labels))
    random = np.random.default_rng(recipe.seed)
    held_out = deal(labels, patients, [recipe.held_out_share], random) == 0
    held_out = _spare_last_patients(held_out, labels, patients)
    rest = np.flatnonzero(~held_out)
    parts = deal(labels[rest], patients[rest], [recipe.validation_share] * recipe.folds, random)
    sides = [_spare_last_patients(parts == fold, labels[rest], patients[rest]) for fold in range(recipe.folds)]
    if (recipe.held_out_share and not held_out.any()) or (recipe.validation_share and not all(map(np.any, sides))):
        raise InvalidInput(
            f"There are too few patients ({len(np.unique(patients))}) to set some aside for each part. Add more, or "
            "ask for fewer parts with --folds, --held-out-share and --validation-share."
        )
    return [Fold(rest[~side], rest[side]) for side in sides], np.flatnonzero(held_out)


def _spare_last_patients(aside: np.ndarray, labels: Indices, patients: Indices) -> np.ndarray:
    """Take a patient back for each class that would otherwise have none to train on."""
    for label in np.unique(labels):
        if aside[labels == label].all():
            aside = aside & (patients != patients[labels == label][0])
    return aside
