"""Making, listing and activating calibrations."""

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from sqlalchemy import Connection, RowMapping

from coverset import conformal
from coverset.errors import Conflict, InvalidInput, NotCalibrated
from coverset.images import File, LabelledSet, Limits, names_patients
from coverset.model.evidence import REFERENCE_FILE, Evidence
from coverset.service import activation, scoring, thresholds
from coverset.service.access import Caller
from coverset.service.answers import Calibration
from coverset.service.options import CalibrationOptions
from coverset.service.scoring import OnProgress
from coverset.service.served import ServedModel, no_such_calibration
from coverset.store import calibrations
from coverset.store.durable import write_private
from coverset.store.home import Store
from coverset.store.uploads import Upload

if TYPE_CHECKING:
    from coverset.evaluation import Evaluation

Save = Callable[[Connection], Calibration]


class Calibrations:
    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self._limits = limits

    def open_upload(
        self, model: ServedModel, upload: Upload, keep_going: Callable[[], None]
    ) -> AbstractContextManager[LabelledSet]:
        return scoring.open_for(model.bundle, *_contents(upload), self._limits, upload.folder, keep_going)

    def check_upload(self, model: ServedModel, upload: Upload, options: CalibrationOptions) -> None:
        """Raise whatever can be known to fail without decoding an image or opening a slide."""
        microns = model.bundle.config.tile_microns
        has_patients = names_patients(*_contents(upload), model.classes, microns, self._limits, upload.folder)
        self._check(model, has_patients, options)

    def _check(self, model: ServedModel, has_patients: bool, options: CalibrationOptions) -> None:
        scoring.resolve_unit(has_patients, options.unit)
        count = len(model.classes)
        conformal.calibrate(
            np.eye(count),
            np.arange(count),
            method=options.method,
            exclude_hardest=options.exclude_hardest,
            guaranteed_classes=thresholds.guaranteed_indices(options, model.classes),
        ).rule(thresholds.asked_coverage(options, model.classes), options.confidence)

    def prepare(
        self,
        model: ServedModel,
        labelled: LabelledSet,
        options: CalibrationOptions,
        key_id: str | None,
        progress: OnProgress,
    ) -> Save:
        """Do the long work, and return the step that stores and activates it inside the caller's transaction."""
        engines = model.pipeline.calibrating_engines
        evidence = self._score(model, engines, labelled, options, progress)
        notes = scoring.overlap_notes(model.bundle, labelled.has_patients)
        summary = thresholds.summarise(evidence, engines[0], model.classes, options, notes)
        misfits = activation.misfits(summary, evidence.outputs[engines[0]].images, evidence.labels)
        unusable = _unusable_active(model, self._store)

        def save(connection: Connection) -> Calibration:
            id, active_id = uuid.uuid4().hex, model.active_id(connection)
            active = self._describe(connection, model, active_id) if active_id and active_id != unusable else None
            stored, activates = activation.decide(summary, misfits, active, options.activate)
            model.add_calibration(connection, id, "uploaded", stored, evidence, key_id)
            if activates:
                calibrations.activate(connection, model.name, id, key_id)
            return self._describe(connection, model, id)

        return save

    def from_path(
        self, model: ServedModel, data: Path, table: Path | None, options: CalibrationOptions, progress: OnProgress
    ) -> Calibration:
        with scoring.open_for(model.bundle, data, table, self._limits) as labelled:
            save = self.prepare(model, labelled, options, None, progress)
        with self._store.database.write() as connection:
            return save(connection)

    def write_reference(
        self, model: ServedModel, data: Path, table: Path | None, options: CalibrationOptions, progress: OnProgress
    ) -> None:
        """Put a calibration into the bundle, so that it serves wherever it is copied."""
        if options != CalibrationOptions(unit=options.unit):
            raise InvalidInput("A reference calibration uses the default method and coverage. Give only its unit.")
        with scoring.open_for(model.bundle, data, table, self._limits) as labelled:
            evidence = self._score(model, model.pipeline.calibrating_engines, labelled, options, progress)
        path = model.bundle.path / REFERENCE_FILE
        write_private(path, evidence.to_bytes())
        path.chmod(0o644)

    def _score(
        self,
        model: ServedModel,
        engines: list[str],
        labelled: LabelledSet,
        options: CalibrationOptions,
        progress: OnProgress,
    ) -> Evidence:
        self._check(model, labelled.has_patients, options)
        unit = scoring.resolve_unit(labelled.has_patients, options.unit)
        return scoring.score(model.pipeline, engines, labelled, unit, self._limits, progress)

    def get(self, model: ServedModel, id: str) -> Calibration:
        with self._store.database.read() as connection:
            return self._describe(connection, model, id)

    def newest_first(self, model: ServedModel) -> list[Calibration]:
        with self._store.database.read() as connection:
            return [_from_row(connection, model, row) for row in calibrations.newest_first(connection, model.name)]

    def activate(self, model: ServedModel, id: str, caller: Caller) -> Calibration:
        if self.get(model, id).source == "reference" and id != model.reference_id:
            raise Conflict("The model's bundle no longer has this reference calibration. Activate its present one.")
        model.bound(id)
        with self._store.database.write() as connection:
            calibrations.activate(connection, model.name, id, caller.key_id)
            return self._describe(connection, model, id)

    def report(self, model: ServedModel, id: str) -> "Evaluation":
        from coverset.evaluation import Outputs, calibration_report

        _, summary, evidence = model.stored(id)
        classes = tuple(each.label for each in summary.classes)
        coverage = [each.guarantee.coverage for each in summary.classes]
        logits = evidence.outputs[summary.engine].images
        return calibration_report(
            Outputs(logits, evidence.labels, evidence.patients, classes, summary.notes),
            allow_empty=summary.allow_empty,
            u=evidence.uniforms,
            title=f"{model.name}: calibration {id}",
            method=summary.method,
            score=summary.score,
            coverage=coverage,
            confidence=summary.confidence,
            exclude_hardest=summary.exclude_hardest,
            guaranteed_classes=thresholds.guaranteed_indices(summary, classes),
            guarantees=thresholds.fit(evidence, logits, classes, summary).rule(coverage, summary.confidence).guarantees,
        )

    def _describe(self, connection: Connection, model: ServedModel, id: str) -> Calibration:
        row = calibrations.find(connection, model.name, id)
        if row is None:
            raise no_such_calibration(model.name)
        return _from_row(connection, model, row)


def _contents(upload: Upload) -> tuple[Path | list[File], File | None]:
    data = upload.path("archive") if upload.files("archive") else upload.files("images")
    return data, next(iter(upload.files("labels")), None)


def _from_row(connection: Connection, model: ServedModel, row: RowMapping) -> Calibration:
    activations = calibrations.activations_of(connection, row["id"])
    active = row["id"] == model.active_id(connection)
    state = {"kind": "calibration", "active": active, "activations": activations}
    return Calibration.model_validate({**row["summary"], **row, **state})


def _unusable_active(model: ServedModel, store: Store) -> str | None:
    """The active calibration's id if it can't serve, since anything is then better."""
    with store.database.read() as connection:
        active = model.active_id(connection)
    try:
        if active:
            model.bound(active)
    except NotCalibrated:
        return active
    return None
