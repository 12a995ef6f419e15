"""A calibration's job: run the model over labelled images, and store their thresholds."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from coverset.calibration import activation, thresholds
from coverset.calibration.class_map import ClassMap
from coverset.calibration.data import CalibrationData
from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import NotCalibrated
from coverset.jobs.attempt import Attempt, LastStep
from coverset.jobs.scoring import score
from coverset.model.bundle import ModelConfig
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import CalibrationOptions
from coverset.store import calibrations, trail
from coverset.store.home import Store
from coverset.store.trail import Actor

Save = Callable[[Connection], StoredCalibration]


def run_calibration(attempt: Attempt) -> LastStep:
    model, options = attempt.models.get(attempt.job["model"]), CalibrationOptions(**attempt.job["options"])
    upload, class_map = attempt.upload, ClassMap.asked(options, model.config.classes)
    config, limits, alive = with_merged_names(model, class_map), attempt.limits, lambda: attempt.report(0, 1)
    with config.open_labelled(*upload.labelled(), limits, upload.folder, alive) as labelled:
        data = score(model.engines, labelled, options.unit, limits, attempt.report, class_map=class_map)
    return saving(attempt.store, model, data, options, attempt.actor)


def with_merged_names(model: LoadedModel, class_map: ClassMap) -> ModelConfig:
    """The config to open an upload with, since its labels may name merged classes too."""
    return replace(model.config, classes=(*class_map.classes, *class_map.new_names))


def saving(store: Store, model: LoadedModel, data: CalibrationData, options: CalibrationOptions, actor: Actor) -> Save:
    """Return the step that stores the calibration, and may activate it, inside the caller's transaction."""
    engine, stored = next(iter(data.outputs)), model.calibrations
    summary = thresholds.summarise(data, engine, model.config.classes, options, "uploaded")
    misfits = activation.misfits(summary, data.outputs[engine].images, data.labels, data.adapted)
    # An active calibration that can't serve is nothing to be compared with.
    unusable = stored.active_now()
    with suppress(NotCalibrated):
        model.fitted(unusable)
        unusable = None

    def save(connection: Connection) -> StoredCalibration:
        id, active_id = uuid.uuid4().hex, stored.active_id(connection)
        active = stored.find(connection, active_id) if active_id and active_id != unusable else None
        judged, activates = activation.decide(summary, misfits, active, options.activate)
        stored.add(connection, judged, data, id=id, source="uploaded", key_id=actor.key_id)
        calibrations.add_patients(connection, id, map(store.labelled_patient_hash, data.patient_ids))
        trail.add(connection, "calibration_made", actor, model.name, id)
        if activates:
            calibrations.activate(connection, model.name, id, actor)
        return stored.find(connection, id)

    return save
