"""Submitting, making, activating and reporting on calibrations."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from coverset.calibration import thresholds
from coverset.calibration.data import CalibrationData
from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import Conflict
from coverset.images import Limits, names_patients
from coverset.jobs.calibrate import saving
from coverset.jobs.scoring import OnProgress, score
from coverset.model.bundle import CALIBRATION_FILE
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import CalibrationOptions, resolve_unit
from coverset.service.access import Caller
from coverset.service.jobs import Job, Jobs
from coverset.store import calibrations
from coverset.store.database import Database
from coverset.store.durable import write_private
from coverset.store.uploads import Upload

if TYPE_CHECKING:
    from coverset.evaluation import Evaluation


class Calibrations:
    def __init__(self, database: Database, jobs: Jobs, limits: Limits) -> None:
        self._database = database
        self._jobs = jobs
        self._limits = limits

    def submit(self, model: LoadedModel, upload: Upload, options: CalibrationOptions, caller: Caller) -> Job:
        """Whatever can be known to fail without decoding an image or opening a slide is raised at once."""
        classes, microns = model.config.classes, model.config.tile_microns
        resolve_unit(names_patients(*upload.labelled(), classes, microns, self._limits, upload.folder), options.unit)
        thresholds.check_options(options, classes)
        return self._jobs.accept("calibration", model.name, options, upload, caller)

    def score_path(
        self, model: LoadedModel, data: Path, table: Path | None, options: CalibrationOptions, progress: OnProgress
    ) -> CalibrationData:
        thresholds.check_options(options, model.config.classes)
        with model.config.open_labelled(data, table, self._limits) as labelled:
            return score(model.engines, labelled, options.unit, self._limits, progress)

    def add(self, model: LoadedModel, data: CalibrationData, options: CalibrationOptions) -> StoredCalibration:
        save = saving(model, data, options, None)
        with self._database.write() as connection:
            return save(connection)

    def add_to_bundle(self, model: LoadedModel, data: CalibrationData) -> None:
        """As its reference calibration, which serves wherever the bundle is copied."""
        write_private(path := model.bundle.path / CALIBRATION_FILE, data.to_bytes())
        path.chmod(0o644)

    def activate(self, model: LoadedModel, id: str, caller: Caller) -> StoredCalibration:
        if model.calibrations.get(id).source == "reference" and id != model.calibrations.bundled_id:
            raise Conflict("The model's bundle no longer has this reference calibration. Activate its present one.")
        model.fitted(id)
        with self._database.write() as connection:
            calibrations.activate(connection, model.name, id, caller.key_id)
            return model.calibrations.find(connection, id)

    def report(self, model: LoadedModel, id: str) -> "Evaluation":
        from coverset.evaluation import Outputs, calibration_report

        stored, data = model.calibrations.with_data(id)
        classes, coverage = [each.label for each in stored.classes], stored.coverages
        rule = thresholds.rank(data, stored.engine, classes, stored).rule(coverage, stored.confidence)
        return calibration_report(
            Outputs(data.outputs[stored.engine].images, data.labels, data.patients, classes, stored.notes),
            title=f"{model.name}: calibration {id}",
            coverage=coverage,
            confidence=stored.confidence,
            allow_empty=stored.allow_empty,
            guarantees=[
                replace(each, approximate=kept.guarantee.approximate)
                for each, kept in zip(rule.guarantees, stored.classes, strict=True)
            ],
            u=data.uniforms,
            **thresholds.method_choices(stored, classes),
        )
