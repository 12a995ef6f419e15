"""Gives a bundle its tuning, from a labelled data set."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from coverset.errors import InvalidInput
from coverset.images import Limits
from coverset.model.backbones import require_classes
from coverset.model.bundle import TUNING_FILE, Bundle
from coverset.training import tuner
from coverset.training.examples import Examples, load_examples
from coverset.training.recipe import Recipe
from coverset.training.splits import Fold, split
from coverset.training.tuner import OnStage


def tune_bundle(
    bundle: Bundle, examples: Examples, fold: Fold, on_progress: OnStage, merge: bool = True
) -> list[tuner.Trial]:
    if missing := [name for label, name in enumerate(examples.classes) if label not in examples.labels[fold.training]]:
        raise InvalidInput(f"The samples need images of every class. Add some of: {', '.join(missing)}.")
    training, validation = (tuner.Images(examples.pixels, examples.labels, rows) for rows in vars(fold).values())
    hashes = examples.hashes(np.union1d(fold.training, fold.validation), with_patients=False)
    tuning, trials = tuner.tune(bundle, training, validation, hashes, on_progress, merge)
    draft = bundle.path / f".{TUNING_FILE}"
    draft.write_bytes(tuning.to_bytes(bundle))
    draft.replace(bundle.path / TUNING_FILE)
    return trials


def tune_on(
    path: Path,
    data: Path,
    labels: Path | None,
    limits: Limits,
    on_progress: OnStage,
    merge: bool = True,
    validation_share: float = Recipe.validation_share,
) -> list[tuner.Trial]:
    """The data are split as default training splits them, so a model's own data give its validation patients."""
    bundle = Bundle.open(path)
    require_classes(bundle)
    if (config := bundle.config).is_adapted:
        raise InvalidInput("An adapted model's head was fitted on its engine. Tune its base, and then adapt again.")
    with (
        TemporaryDirectory(prefix=".tuning-", dir=path) as name,
        config.open_labelled(data, labels, limits, Path(name)) as labelled,
    ):
        examples = load_examples(labelled, config.preprocessing, limits, Path(name), on_progress)
        folds, _ = split(examples.labels, examples.patients, Recipe(validation_share=validation_share))
        return tune_bundle(bundle, examples, folds[0], on_progress, merge)
