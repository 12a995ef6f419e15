"""An adaptation's job: fit a head for the lab's classes on a base model, and make it a model with its calibration."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from coverset.calibration.upload_check import check_labelled
from coverset.catalog.loaded_model import LoadedModel
from coverset.inference.engine_choice import Engines
from coverset.jobs.adapt_cases import adapt_cases
from coverset.jobs.adapt_images import adapt_images
from coverset.jobs.adapting import Adapted, Base
from coverset.jobs.attempt import Attempt, LastStep
from coverset.jobs.calibrate import saving
from coverset.jobs.scoring import calibration_data
from coverset.model.bundle import CASE_HEAD_FILE, CONFIG_FILE, HEAD_FILE, PENDING_FILE, TUNING_FILE, WEIGHTS_FILE
from coverset.model.bundle_folder import write_bundle
from coverset.model.training_hashes import TrainingHashes
from coverset.schemas.models import Adaptation
from coverset.schemas.options import AdaptOptions, resolve_unit
from coverset.store import trail
from coverset.training.tuner import for_new_head

_EMBEDDING_SHARE = 0.9


def run_adaptation(attempt: Attempt) -> LastStep:
    options = AdaptOptions(**attempt.job["options"])
    attempt.models.discard_pending(attempt.upload.id)
    with ExitStack() as files:
        bases, exact = _open_bases(attempt, options, files), options.exact
        made = (
            adapt_cases(attempt, bases, exact)
            if options.level == "case"
            else adapt_images(attempt, bases, exact, files)
        )
        model, base = LoadedModel(_save(attempt, options.name, made), attempt.store.database), made.base
        unit = resolve_unit(base.labelled.has_patients, options.unit)
        data = calibration_data(model.engines, base.names, made.scored, base.labelled, unit)
    data, notes = replace(data, cross_fitted=not exact, adapted=True), []
    save, base_name = saving(attempt.store, model, data, options, attempt.actor), base.engines.bundle.name
    if model.config.tile_microns and not options.tile_microns:
        notes.append(
            f"Slides will be cut into tiles of {model.config.tile_microns:g} µm, as for the base. If your images show "
            "another size, adapt again with `tile_microns`."
        )

    def finish(connection: Connection) -> Adaptation:
        trail.add(connection, "model_made", attempt.actor, model.name, by="adapt", base=base_name)
        return Adaptation(
            kind="adaptation", model=model.name, base=base_name, calibration=save(connection), notes=notes
        )

    return finish


def _open_bases(attempt: Attempt, options: AdaptOptions, files: ExitStack) -> Iterator[Base]:
    """One at a time, since unpacking slides for one clears away another's."""

    def progress(number: int, done: int, total: int) -> None:
        attempt.report(_EMBEDDING_SHARE * (number + done / total), len(options.base))

    upload, image_classes = attempt.upload, () if options.level == "case" else None
    for number, base in enumerate([*map(attempt.models.get, options.base)]):
        microns = options.tile_microns or base.config.tile_microns
        config = replace(base.config, classes=(), tile_microns=microns, image_classes=image_classes)
        opening = config.open_labelled(
            *upload.labelled(), attempt.limits, upload.folder, partial(progress, number, 0, 1)
        )
        check_labelled(labelled := files.enter_context(opening), options, None, options.level)
        engines = Engines(base.bundle, tuning=for_new_head(base.bundle))
        yield Base(engines, engines.for_calibration, config, labelled, partial(progress, number))


def _save(attempt: Attempt, name: str, made: Adapted) -> Path:
    """The bundle stays hidden until its job has succeeded."""
    bundle, network, config = (
        replace(made.bundle, path=attempt.models.new_path(name)),
        made.base.engines.bundle,
        made.bundle.config,
    )
    card = (
        f"# {name}\n\nA linear head on the network of `{network.name}`, for: {', '.join(config.classes)}.\n"
        f"It was fitted on {len(made.taught):,} {config.level}s, which calibration refuses. The base's licence and "
        "credit apply.\n\nIt supports a pathologist's decision and is not a certified medical device.\n"
    )
    files = {
        CONFIG_FILE: config.to_bytes(),
        WEIGHTS_FILE: bundle.weights,
        **{
            file: head.to_bytes()
            for file, head in [(HEAD_FILE, bundle.head), (CASE_HEAD_FILE, bundle.case_head)]
            if head
        },
        TUNING_FILE: replace(made.base.engines.tuning, scope=None).to_bytes(bundle),
        PENDING_FILE: attempt.upload.id.encode(),
    }
    ids = {each.patient for each in made.taught if each.patient}
    write_bundle(bundle.path, files, TrainingHashes.of(made.digests, ids or None, made.signatures, network.path), card)
    return bundle.path
