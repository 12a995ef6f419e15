"""Keeping the alarms up to date, and showing whether a calibration's guarantee still seems to hold."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import structlog
from sqlalchemy import RowMapping

from coverset.calibration.decisions import FittedCalibration
from coverset.calibration.monitoring import (
    ReviewedImage,
    TracedTest,
    audit_test,
    describe_classes,
    other_diagnoses,
    warnings,
)
from coverset.catalog.catalog import Catalog
from coverset.catalog.loaded_model import LoadedModel
from coverset.conformal.audits import Sampling
from coverset.conformal.drift import ImageDriftTest
from coverset.errors import DamagedBundle, NotCalibrated, NotFound, Unavailable
from coverset.schemas.monitoring import Day, Monitoring, Status
from coverset.schemas.predictions import Alarm, Prediction, RecordedPrediction
from coverset.service.metrics import Metrics
from coverset.store import monitoring, outcomes, predictions
from coverset.store.database import Database

log = structlog.get_logger()

_ROWS_AT_ONCE = 5000
_UNIDENTIFIED = (
    "Some predictions came without a `patient` or a `reference`. The alarms leave them out, and coverage counts them "
    "all as one patient."
)
_NOT_RANDOM = (
    "Cases sent for review are not a random sample: they are mostly the hard ones, so their coverage can lie far "
    "from the true one. Only patients who were picked at random, and marked as audited, test the guarantee."
)


class Monitor:
    """Every process replays the same stored observations, so all of them reach the same alarms."""

    def __init__(self, database: Database, models: Catalog, metrics: Metrics) -> None:
        self._database, self._models, self._metrics = database, models, metrics
        self._images_lock, self._audits_lock = threading.Lock(), threading.Lock()
        self._shown: set[str] = set()
        # By series: the test, and the number of the last observation that it was given.
        self._image_tests: dict[str, tuple[TracedTest[ImageDriftTest], int]] = {}

    def check_all(self) -> None:
        names = self._models.names()
        for gone, kind in product(self._shown.difference(names), ("inputs", "outcomes")):
            self._metrics.alarms.labels(gone, kind).set(0)
        self._shown = set(names)
        for name in names:
            try:
                on_audits = [alarm.label is not None for alarm in self.check_images(self._models.get(name))]
                self._metrics.alarms.labels(name, "inputs").set(on_audits.count(False))
                self._metrics.alarms.labels(name, "outcomes").set(on_audits.count(True))
            except (NotFound, NotCalibrated, Unavailable):
                pass  # Readiness and /v1/models report these.
            except Exception as error:
                log.error("alarms not checked", model=name, error=error)

    def check_images(self, model: LoadedModel, calibration_id: str | None = None) -> Sequence[Alarm]:
        """Return all the alarms of the calibration, by default the active one."""
        calibration, _ = model.fitted(calibration_id)
        rang = self._image_test(calibration).test.rang_after
        if rang and all(alarm.label for alarm in model.calibrations.alarms(calibration.id)):
            with self._database.write() as connection:
                monitoring.ring(connection, calibration.id, "")
        return model.calibrations.alarms(calibration.id)

    def _image_test(self, calibration: FittedCalibration) -> TracedTest[ImageDriftTest]:
        series = calibration.series
        with self._images_lock:
            traced, last = self._image_tests.get(series) or (TracedTest(calibration.scope_check.image_drift_test()), 0)
            while True:
                self._image_tests[series] = traced, last
                with self._database.read() as connection:
                    if not (rows := monitoring.observed_after(connection, series, last, _ROWS_AT_ONCE)):
                        return traced
                for _, strangeness in rows:
                    traced.test.observe(strangeness)
                    traced.trace()
                last = rows[-1].number

    def check_audits(self, found: RecordedPrediction) -> None:
        """After a new outcome: for its class, and for that of the one it corrects, whose alarm may now be withdrawn."""
        for outcome in found.outcomes[-2:]:
            if not outcome.audited or not (label := found.diagnoses.get(outcome.label or "")):
                continue
            names = [name for name, counts_for in found.diagnoses.items() if counts_for == label]
            # A calibration that can no longer serve needs no alarm.
            with suppress(NotFound, NotCalibrated, DamagedBundle), self._audits_lock:
                model, id = self._models.get(found.model), found.calibration.id
                with self._database.read() as connection:
                    audits = _reviewed(outcomes.latest(connection, id, audited_as=names))
                rang = audit_test(model.fitted(id)[0], label, audits).test.rang_after
                if rang or outcome is not found.outcomes[-1]:
                    with self._database.write() as connection:
                        (monitoring.ring if rang else monitoring.withdraw)(connection, id, label)

    def describe(self, model: LoadedModel) -> Monitoring:
        calibration, _ = model.fitted()
        alarms = self.check_images(model, calibration.id)
        with self._database.read() as connection:
            reviewed = _reviewed(outcomes.latest(connection, calibration.id))
            counts = predictions.count_by_day(connection, calibration.id)
            audited = {each.unit for each in reviewed if each.audited and each.unit}
            sampling = Sampling.of(predictions.count_by_unit(connection, calibration.id) if audited else {}, audited)
        ringing, days = {alarm.label for alarm in alarms}, defaultdict[str, dict[str, int]](dict)
        for day, decision, count, _ in counts:
            days[day][decision] = count
        total, identified = sum(count for _, _, count, _ in counts), sum(known for _, _, _, known in counts)
        images, others = self._image_test(calibration).describe(None in ringing), other_diagnoses(reviewed)
        classes = [*describe_classes(calibration, reviewed, sampling, ringing)]
        signs, statuses = [*warnings(classes, others)], [images.status, *(each.drift.status for each in classes)]
        quiet: Status = "not_yet_checked" if "not_yet_checked" in statuses else "no_change_found"
        return Monitoring(
            model=model.name,
            calibration_id=calibration.id,
            predictions=total,
            unidentified=total - identified,
            status="alarm" if alarms else "warning" if signs else quiet,
            alarms=list(alarms),
            warnings=signs,
            inputs=images,
            classes=classes,
            other_diagnoses=others,
            days=[Day(day=day, decisions=decisions) for day, decisions in days.items()],
            notes=[*(alarm.message for alarm in alarms), *signs, _NOT_RANDOM, *[_UNIDENTIFIED] * (total > identified)],
        )


def _reviewed(rows: Sequence[RowMapping]) -> list[ReviewedImage]:
    answers = (Prediction.model_validate_json(row["answer"]) for row in rows)
    return [
        ReviewedImage(answer.diagnoses.get(row["label"]), row["audited"], row["unit_hash"], answer)
        for row, answer in zip(rows, answers, strict=True)
    ]
