"""From a labelled folder or archive to a bundle."""

import json
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from coverset.errors import Conflict, InvalidInput
from coverset.images import LabelledSet, Limits, Preprocessing, open_labelled
from coverset.images.limits import DEFAULT_LIMITS
from coverset.model.bundle import Bundle
from coverset.model.bundle_folder import refuse_taken
from coverset.model.saving import save_bundle
from coverset.training.backbone import build_network
from coverset.training.card import model_card
from coverset.training.checkpoints import Checkpoint, workspace
from coverset.training.examples import Examples, Indices, choose_input_size, load_examples, write_archive
from coverset.training.fine_tuning import FineTuning
from coverset.training.head import train_head
from coverset.training.parents import inherit, parent_bundle, parent_notes
from coverset.training.progress import Run, TrainingResult, Validation
from coverset.training.recipe import PRESETS, Recipe
from coverset.training.splits import Fold, split
from coverset.training.tuner import OnStage
from coverset.training.tuning import tune_bundle


def train(
    data: Path,
    destination: Path,
    recipe: Recipe = PRESETS["default"],
    *,
    labels: Path | None = None,
    held_out: Path | None = None,
    hash_patients: bool = True,
    restart: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    on_progress: OnStage = lambda stage, done, total: None,
) -> TrainingResult:
    """Train a model and save it at `destination`. Called again after an interruption, it resumes.

    A recipe that holds images out writes them to the ZIP archive `held_out`, to calibrate and evaluate on.
    """
    refuse_taken(destination)
    if recipe.held_out_share and (held_out is None or held_out.exists()):
        raise Conflict("The held-out images need a path that isn't taken. Give one with --held-out.")
    if held_out is not None and not recipe.held_out_share:
        raise InvalidInput("This recipe holds no images out. Say how many with --held-out-share, such as 0.3.")
    recipe, largest = inherit(recipe)
    with (
        workspace(destination, restart) as folder,
        open_labelled(
            data, labels, None, recipe.tile_microns, limits, preprocessing=largest, scratch=folder
        ) as labelled,
    ):
        if len(labelled.classes) < 2:
            raise InvalidInput("Every image has the same label. Give at least two classes, such as a folder for each.")
        side = recipe.input_size or choose_input_size(labelled, limits)
        sizing = replace(largest, height=side, width=side)
        # Building them all now finds a mistyped name before hours are spent on the others.
        configs = {name: build_network(name, labelled.classes, sizing, recipe)[1] for name in recipe.architectures}
        examples = load_examples(labelled, sizing, limits, folder, on_progress)
        folds, spare = split(examples.labels, examples.patients, recipe)

        contest = _Contest(examples, sizing, recipe, folder, on_progress)
        runs = [contest.run(name, number, fold) for name in configs for number, fold in enumerate(folds)]
        chosen = _first_fold_of_best(runs)
        sizes = (len(folds[0].training), len(folds[0].validation), len(spare))
        parent = parent_bundle(chosen.architecture)
        inherited = parent_notes(parent, examples, np.union1d(folds[0].validation, spare).astype(np.intp))
        notes = (*_notes(labelled, examples, folds, spare), *inherited)
        result = TrainingResult(configs[chosen.architecture], chosen, tuple(runs), sizes, notes)
        if held_out is not None:
            write_archive(held_out, examples, spare)
        used = np.setdiff1d(np.arange(len(examples.images)), spare)
        hashes = examples.hashes(used, hash_patients and labelled.has_patients, parent)
        save_bundle(
            destination,
            result.config,
            contest.checkpoint(chosen.architecture, 0).load()[0]["model"],
            # A model that is to leave the lab must not carry its parent's patients either.
            hashes=hashes if hash_patients else replace(hashes, patients=None),
            card=model_card(destination.name, result, recipe),
            half=True,
        )
        if len(folds[0].validation):
            tune_bundle(Bundle.open(destination), examples, folds[0], on_progress)
    return result


@dataclass(frozen=True)
class _Contest:
    """Trains each architecture on each fold, unless a checkpoint shows that it is done."""

    examples: Examples
    sizing: Preprocessing
    recipe: Recipe
    folder: Path
    on_progress: OnStage

    def checkpoint(self, architecture: str, fold: int) -> Checkpoint:
        identity = json.dumps([self.examples.identity, asdict(self.sizing), asdict(self.recipe)])
        return Checkpoint(self.folder / f"{self.recipe.architectures.index(architecture)}-{fold}.safetensors", identity)

    def run(self, architecture: str, number: int, fold: Fold) -> Run:
        examples, recipe = self.examples, self.recipe
        checkpoint = self.checkpoint(architecture, number)
        if finished := checkpoint.load()[1].get("finished"):
            return Run(architecture, number, finished[0], finished[1] and Validation(*finished[1]))
        title = Path(architecture).name.partition("_patch")[0] + (f", fold {number + 1}" if recipe.folds > 1 else "")

        def on_progress(stage: str, done: int, total: int) -> None:
            self.on_progress(f"{title}, {stage}", done, total)

        network, config = build_network(architecture, examples.classes, self.sizing, recipe)
        epochs, scores = (
            (0, train_head(network, config, examples, fold, recipe, on_progress))
            if recipe.head_only
            else FineTuning(network, config, examples, fold, recipe).run(checkpoint, on_progress)
        )
        kept = network.model.state_dict() if number == 0 else {}
        checkpoint.save({"model": kept}, {"finished": [epochs, scores and astuple(scores)]})
        return Run(architecture, number, epochs, scores)


def _first_fold_of_best(runs: list[Run]) -> Run:
    """Folds choose the architecture. Choosing among them too would only find the easiest validation patients."""

    def mean_loss(first: Run) -> float:
        return fmean(
            run.validation.loss if run.validation else 0 for run in runs if run.architecture == first.architecture
        )

    return min((run for run in runs if run.fold == 0), key=mean_loss)


def _notes(labelled: LabelledSet, examples: Examples, folds: list[Fold], held_out: Indices) -> tuple[str, ...]:
    notes = list(labelled.notes)
    if copies := len(labelled.images) - len(examples.images):
        notes.append(f"Repeated images were counted once: {copies:,} left out.")
    if not labelled.has_patients:
        notes.append("There are no patient ids, so images were split at random and validation may flatter the model.")
    if not len(folds[0].validation):
        notes.append("Without validation images the model was not tuned. `coverset tune` makes it faster.")
    if len(held_out):
        rows = (held_out[examples.labels[held_out] == label] for label in range(len(examples.classes)))
        counts = (
            f"{name} {len(set(examples.patients[own]))}" for name, own in zip(examples.classes, rows, strict=True)
        )
        notes.append(f"Held-out patients: {', '.join(counts)}. A class needs 9 for 90% coverage, and 19 for 95%.")
    validated = set(examples.labels[folds[0].validation])
    if validated and (missing := [name for label, name in enumerate(examples.classes) if label not in validated]):
        notes.append(f"Too few patients to validate: {', '.join(missing)}.")
    return tuple(notes)
