"""An adaptation's job: fit a head for the lab's classes on a base model, and make it a model with its calibration."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from coverset.calibration.data import EXACT_SHARE
from coverset.calibration.upload_check import check_labelled
from coverset.catalog.loaded_model import LoadedModel
from coverset.conformal.arrays import Indices
from coverset.errors import InvalidInput
from coverset.images import LabelledSet
from coverset.inference.engine_choice import Engines
from coverset.jobs.attempt import Attempt, LastStep
from coverset.jobs.calibrate import saving
from coverset.jobs.embedding import Embedded, embed
from coverset.jobs.scoring import calibration_data
from coverset.model.bundle import CONFIG_FILE, HEAD_FILE, PENDING_FILE, TUNING_FILE, WEIGHTS_FILE, Bundle
from coverset.model.bundle_folder import write_bundle
from coverset.model.head import Floats, Head
from coverset.model.training_hashes import TrainingHashes
from coverset.schemas.models import Adaptation
from coverset.schemas.options import AdaptOptions, resolve_unit
from coverset.training.folds import deal
from coverset.training.head_fitting import FEWEST_PATIENTS, fit_head, views_for
from coverset.training.tuner import with_int8

_EMBEDDING_SHARE = 0.9


class _Candidate(NamedTuple):
    """A base, and what it made of the upload."""

    engines: Engines
    names: list[str]
    labelled: LabelledSet
    embedded: Embedded


def run_adaptation(attempt: Attempt) -> LastStep:
    options = AdaptOptions(**attempt.job["options"])
    attempt.models.discard_pending(attempt.upload.id)
    with ExitStack() as files:
        bases = [attempt.models.get(name) for name in options.base]
        candidates = _same_images([_embed(attempt, options, base, n, files) for n, base in enumerate(bases)])
        _, _, labelled, first = candidates[0]
        require_enough(replace(labelled, images=[*first.images]), options.exact)
        fitting, calibrating = _sides(first.labels, first.patients, options.exact)
        taught = [each.embedded.only(fitting) for each in candidates]
        choices, alive = [each.embeddings for each in taught], lambda: attempt.report(_EMBEDDING_SHARE, 1)
        fitted = fit_head(choices, taught[0].labels, taught[0].patients, len(labelled.classes), alive)

        base, names, _, embedded = candidates[fitted.choice]
        path = _save(attempt, options, base, labelled.classes, fitted.head, taught[fitted.choice])
        model, embedded = LoadedModel(path, attempt.store.database), embedded.only(calibrating)
        logits = _logits(fitted.head, embedded, len(names)) if options.exact else fitted.logits.swapaxes(0, 1)
        unit = resolve_unit(labelled.has_patients, options.unit)
        data = calibration_data(model.engines, names, replace(embedded, logits=logits[: len(names)]), labelled, unit)
    data = replace(data, cross_fitted=not options.exact, adapted=True)
    save, notes = saving(model, data, options, attempt.job["key_id"]), []
    if model.config.tile_microns and not options.tile_microns:
        notes.append(
            f"Slides will be cut into tiles of {model.config.tile_microns:g} µm, as for the base. If your images show "
            "another size, adapt again with `tile_microns`."
        )
    return lambda connection: Adaptation(
        kind="adaptation", model=model.name, base=base.bundle.name, calibration=save(connection), notes=notes
    )


def require_enough(labelled: LabelledSet, exact: bool) -> None:
    if len(labelled.classes) < 2:
        raise InvalidInput("Every image has the same label. Give each class a folder, or add a table of labels.")
    pairs = {(image.label, image.patient or n) for n, image in enumerate(labelled.images)}
    if (patients := len({patient for _, patient in pairs})) < (fewest := FEWEST_PATIENTS * (2 if exact else 1)):
        raise InvalidInput(f"Adapting needs at least {fewest} patients, and the upload has {patients}. Add more.")
    if sum(count > 1 for count in Counter(label for label, _ in pairs).values()) < 2:
        raise InvalidInput(
            "Fewer than two classes have more than one patient, so nothing can be learnt. Check that the labels are "
            "diagnoses, not ids, or add patients."
        )


def _embed(attempt: Attempt, options: AdaptOptions, base: LoadedModel, number: int, files: ExitStack) -> _Candidate:
    upload, limits, share = attempt.upload, attempt.limits, _EMBEDDING_SHARE / len(options.base)
    config = replace(base.config, classes=(), tile_microns=options.tile_microns or base.config.tile_microns)
    opening = config.open_labelled(*upload.labelled(), limits, upload.folder, lambda: attempt.report(number * share, 1))
    labelled = files.enter_context(opening)
    check_labelled(labelled, options, None)
    engines = Engines(base.bundle, tuning=with_int8(base.bundle))
    names, views = engines.for_calibration, views_for(len(labelled.images))

    def progress(done: int, total: int) -> None:
        attempt.report((number + done / total) * share, 1)

    file = files.enter_context(TemporaryFile(dir=upload.folder))  # noqa: SIM115
    return _Candidate(engines, names, labelled, embed(engines, names, labelled, limits, progress, file, views))


def _same_images(candidates: list[_Candidate]) -> list[_Candidate]:
    """Bases can differ in which turned copies they notice, and in the tiles that they cut from a slide."""
    common = set.intersection(*(set(each.embedded.digests) for each in candidates))
    if any(len(common) < 0.9 * len(each.embedded.digests) for each in candidates):
        raise InvalidInput("These bases read the upload as different images, so they can't be compared. Name one.")
    rows = (np.flatnonzero([digest in common for digest in each.embedded.digests]) for each in candidates)
    return [each._replace(embedded=each.embedded.only(own)) for each, own in zip(candidates, rows, strict=True)]


def _sides(labels: Indices, patients: Indices, exact: bool) -> tuple[Indices, Indices]:
    """The rows that fit the head, and those that calibrate it."""
    if not exact:
        return np.arange(len(labels)), np.arange(len(labels))
    calibrates = deal(labels, patients, [EXACT_SHARE], np.random.default_rng(0)) == 0
    return np.flatnonzero(~calibrates), np.flatnonzero(calibrates)


def _logits(head: Head, embedded: Embedded, engines: int) -> Floats:
    parts = (embedded.embeddings(rows) for rows in embedded.in_parts())
    return np.concatenate([[head.logits(part[:, view]) for view in range(engines)] for part in parts], axis=1)


def _save(
    attempt: Attempt, options: AdaptOptions, base: Engines, classes: tuple[str, ...], head: Head, taught: Embedded
) -> Path:
    """The bundle stays hidden until its job has succeeded."""
    network, microns = base.bundle, options.tile_microns or base.bundle.config.tile_microns
    config = replace(network.config, classes=classes, base_classes=network.config.network_classes, tile_microns=microns)
    bundle = Bundle(attempt.models.new_path(options.name), config, network.weights, head)
    ids = {image.patient for image in taught.images if image.patient}
    card = (
        f"# {bundle.name}\n\nA linear head on the network of `{network.name}`, for: {', '.join(classes)}.\n"
        f"It was fitted on {len(taught.digests):,} images, which calibration refuses. The base's licence and credit "
        "apply.\n\nIt supports a pathologist's decision and is not a certified medical device.\n"
    )
    files = {
        CONFIG_FILE: config.to_bytes(),
        WEIGHTS_FILE: network.weights,
        HEAD_FILE: head.to_bytes(),
        TUNING_FILE: replace(base.tuning, scope=None).to_bytes(bundle),
        PENDING_FILE: attempt.upload.id.encode(),
    }
    write_bundle(
        bundle.path, files, TrainingHashes.of(taught.digests, ids or None, taught.signatures, network.path), card
    )
    return bundle.path
