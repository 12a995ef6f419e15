"""Submitting, making, activating and reporting on calibrations."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from coverset.calibration.choices import Choices
from coverset.calibration.data import CalibrationData
from coverset.calibration.upload_check import check_labelled, check_upload
from coverset.catalog.loaded_model import LoadedModel
from coverset.durable import write_private
from coverset.errors import Conflict
from coverset.images import Limits
from coverset.jobs.calibrate import saving, with_merged_names
from coverset.jobs.scoring import OnProgress, score
from coverset.model.backbones import require_classes
from coverset.model.bundle import CALIBRATION_FILE
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import CalibrationOptions
from coverset.service.access import OWNER, Caller
from coverset.service.jobs import Job, Jobs
from coverset.store import calibrations, requests, trail
from coverset.store.home import Store
from coverset.store.uploads import Upload

if TYPE_CHECKING:
    from coverset.evaluation import Evaluation


class Calibrations:
    def __init__(self, store: Store, jobs: Jobs, limits: Limits) -> None:
        self._store, self._database = store, store.database
        self._jobs = jobs
        self._limits = limits

    def submit(self, model: LoadedModel, upload: Upload, options: CalibrationOptions, caller: Caller) -> Job:
        """Whatever can be known to fail without decoding an image or opening a slide is raised at once."""
        require_classes(model.bundle)
        model.calibrations.require_in_use()
        classes, microns, level = model.config.classes, model.config.tile_microns, model.config.level
        notes = check_upload(*upload.labelled(), options, classes, microns, self._limits, upload.folder, level)
        return self._jobs.accept("calibration", model.name, options, upload, caller, notes=notes)

    def score_path(
        self,
        model: LoadedModel,
        data: Path,
        table: Path | None,
        options: CalibrationOptions,
        progress: OnProgress,
        on_note: Callable[[str], None],
    ) -> CalibrationData:
        """`on_note` hears of any shortfall of patients before the scoring starts."""
        require_classes(model.bundle)
        model.calibrations.require_in_use()
        class_map = Choices.asked(options, model.config.classes).class_map
        with with_merged_names(model, class_map).open_labelled(data, table, self._limits) as labelled:
            for note in check_labelled(labelled, options, model.config.classes, model.config.level):
                on_note(note)
            return score(model.engines, labelled, options.unit, self._limits, progress, class_map=class_map)

    def add(self, model: LoadedModel, data: CalibrationData, options: CalibrationOptions) -> StoredCalibration:
        save = saving(self._store, model, data, options, OWNER.actor)
        with self._database.write() as connection:
            return save(connection)

    def add_to_bundle(self, model: LoadedModel, data: CalibrationData) -> None:
        """As its reference calibration, which serves wherever the bundle is copied."""
        write_private(path := model.bundle.path / CALIBRATION_FILE, data.to_bytes())
        path.chmod(0o644)
        with self._database.write() as connection:
            trail.add(connection, "calibration_made", OWNER.actor, model.name, source="reference")

    def activate(self, model: LoadedModel, id: str, caller: Caller) -> StoredCalibration:
        if model.calibrations.get(id).source == "reference" and id != model.calibrations.bundled_id:
            raise Conflict("The model's bundle no longer has this reference calibration. Activate its present one.")
        model.calibrations.require_in_use()
        model.fitted(id)
        with self._database.write() as connection:
            if requests.claim(connection, caller.request):
                calibrations.activate(connection, model.name, id, caller.actor)
            return model.calibrations.find(connection, id)

    def report(self, model: LoadedModel, id: str) -> "Evaluation":
        from coverset.evaluation import Outputs, calibration_report

        stored, data = model.calibrations.with_data(id)
        choices = Choices.stored(stored)
        rule = choices.rank(data, stored.engine).rule(stored.coverages, stored.confidence)
        report = calibration_report(
            Outputs(*choices.outputs(data, stored.engine), data.patients, choices.class_map.columns, stored.notes),
            title=f"{model.name}: calibration {id}",
            coverage=stored.coverages,
            confidence=stored.confidence,
            allow_empty=stored.allow_empty,
            guarantees=[
                replace(each, approximate=kept.guarantee.approximate)
                for each, kept in zip(rule.guarantees, stored.classes, strict=True)
            ],
            u=data.uniforms,
            **choices.keywords,
        )
        return replace(report, advice=tuple(stored.advice))
