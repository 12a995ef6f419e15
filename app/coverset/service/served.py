"""A loaded model, and the calibrations that have been bound to its engines."""

import hashlib
import math
import threading
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection

from coverset import conformal
from coverset.errors import NotCalibrated, NotFound
from coverset.model.bundle import Bundle
from coverset.model.evidence import REFERENCE_FILE, Evidence
from coverset.model.pipeline import Pipeline
from coverset.service import thresholds
from coverset.service.answers import Alarm, CalibrationSummary, CalibrationUsed, ClassThreshold, Source
from coverset.service.judging import Judge
from coverset.service.metrics import Metrics
from coverset.service.options import CalibrationOptions, PredictionOptions, coverage_by_class
from coverset.service.scoring import overlap_notes
from coverset.store import calibrations, monitoring
from coverset.store.database import Database
from coverset.store.home import Store


@dataclass(frozen=True)
class Terms:
    """A calibration at one request's coverage: all that the answers under it have in common."""

    rule: conformal.Rule
    allow_empty: bool
    classes: list[ClassThreshold]
    calibration: CalibrationUsed
    notes: list[str]


class BoundCalibration:
    """A stored calibration whose control images an engine here has reproduced."""

    def __init__(
        self,
        id: str,
        source: Source,
        summary: CalibrationSummary,
        evidence: Evidence,
        pipeline: Pipeline,
        database: Database,
    ) -> None:
        self.id = id
        self.engine, outputs = pipeline.match(evidence)
        self.runner = pipeline.runner(self.engine)
        self.salt = evidence.salt
        self._source = source
        self._database = database
        self._alarms: tuple[float, list[Alarm]] = (-math.inf, [])
        self.judge = Judge(evidence, outputs, pipeline.tuning.scope)
        self.series = f"{id}:{self.judge.measure}"
        self.summary = summary
        self._classes = pipeline.bundle.config.classes
        self._notes = [*overlap_notes(pipeline.bundle, summary.patients is not None), *self.judge.notes]
        self.runs = self.judge.run_test() if source == "reference" else None
        self._fitted = thresholds.fit(evidence, outputs.images, self._classes, summary)
        self._terms = lru_cache(64)(self._make_terms)

    def alarms(self, *, fresh: bool = False) -> list[Alarm]:
        """As the store had them within the last second."""
        if fresh or time.monotonic() - self._alarms[0] > 1:
            with self._database.read() as connection:
                rows = monitoring.ringing(connection, self.id)
            self._alarms = time.monotonic(), [Alarm(**row, message=_alarm_message(row["label"])) for row in rows]
        return self._alarms[1]

    def terms(self, options: PredictionOptions) -> Terms:
        return self._terms(tuple(options.coverage), options.confidence, options.allow_empty)

    def _make_terms(self, asked: tuple[str, ...], confidence: float | None, allow_empty: bool | None) -> Terms:
        summary = self.summary
        coverage = coverage_by_class(asked, self._classes, [each.guarantee.coverage for each in summary.classes])
        confidence = confidence or summary.confidence
        rule = self._fitted.rule(coverage, confidence)
        classes = thresholds.describe(rule, self._classes, patients_repeat=summary.patients_repeat)
        used = CalibrationUsed(
            id=self.id,
            method=summary.method,
            score=summary.score,
            unit=summary.unit,
            confidence=confidence,
            source=self._source,
        )
        notes = [*thresholds.caveats(classes, summary, self._source), *self._notes]
        return Terms(rule, summary.allow_empty if allow_empty is None else allow_empty, classes, used, notes)


class ServedModel:
    def __init__(self, path: Path, store: Store, metrics: Metrics) -> None:
        self.bundle = Bundle.open(path)
        self.name = self.bundle.name
        self.classes = self.bundle.config.classes
        self.pipeline = Pipeline(self.bundle, metrics.batch_size.labels(self.name).observe)
        self._store = store
        self._binding = lru_cache(64)(lambda id: threading.Lock())
        self._bound = lru_cache(8)(self._bind)
        self.reference_id = self._register_reference()

    def _register_reference(self) -> str | None:
        """Copy the bundle's own calibration into the store, where predictions can refer to it."""
        path = self.bundle.path / REFERENCE_FILE
        if not path.exists():
            return None
        content = path.read_bytes()
        evidence = Evidence.from_bytes(content)
        if evidence.fingerprint != self.bundle.fingerprint:
            return None
        engine = next((name for name in self.pipeline.engines if name in evidence.outputs), [*evidence.outputs][-1])
        notes = overlap_notes(self.bundle, evidence.patients is not None or evidence.known_patients is not None)
        summary = thresholds.summarise(evidence, engine, self.classes, CalibrationOptions(), notes, "reference")
        id = hashlib.sha256(self.name.encode() + content).hexdigest()[:32]
        with self._store.database.write() as connection:
            for row in calibrations.newest_first(connection, self.name, "reference"):
                stored = calibrations.evidence(connection, row["id"])
                if row["summary"]["patients"] == summary.patients and evidence.has_thresholds_of(
                    Evidence.from_bytes(stored)
                ):
                    # It keeps its id, and so its audits and alarms, when a release ships it with a better scope check.
                    kept = summary.model_dump() | row["summary"]
                    if (stored, row["summary"]) != (evidence.to_bytes(), kept):
                        calibrations.refresh(connection, row["id"], kept, evidence.to_bytes())
                    return str(row["id"])
            self.add_calibration(connection, id, "reference", summary, evidence, None)
        return id

    def add_calibration(
        self,
        connection: Connection,
        id: str,
        source: Source,
        summary: CalibrationSummary,
        evidence: Evidence,
        key_id: str | None,
    ) -> None:
        calibrations.add(
            connection,
            id=id,
            model=self.name,
            source=source,
            fingerprint=evidence.fingerprint,
            summary=summary.model_dump(),
            evidence=evidence.to_bytes(),
            key_id=key_id,
        )

    def active_id(self, connection: Connection) -> str | None:
        return calibrations.active_upload(connection, self.name) or self.reference_id

    def active(self) -> BoundCalibration:
        """Asks the store each time, so an activation by any process applies to the next request."""
        with self._store.database.read() as connection:
            id = self.active_id(connection)
        if id is None:
            # Weights that don't load are the first thing to mend.
            self.pipeline.fastest()
            raise NotCalibrated(
                f"Model '{self.name}' has no calibration for its present weights. Post labelled images to "
                f"/v1/models/{self.name}/calibrations, or run `coverset calibrate`."
            )
        return self.bound(id)

    def bound(self, id: str) -> BoundCalibration:
        # Each id has its own lock, so that binding one calibration holds up no answer from another.
        with self._binding(id):
            bound = self._bound(id)
        if isinstance(bound, NotCalibrated):
            raise NotCalibrated(str(bound))
        return bound

    def _bind(self, id: str) -> BoundCalibration | NotCalibrated:
        """A lasting refusal is returned rather than raised, so that it is cached too."""
        source, summary, evidence = self.stored(id)
        try:
            return BoundCalibration(id, source, summary, evidence, self.pipeline, self._store.database)
        except NotCalibrated as error:
            return error

    def stored(self, id: str) -> tuple[Source, CalibrationSummary, Evidence]:
        with self._store.database.read() as connection:
            row = calibrations.find(connection, self.name, id)
            if row is None:
                raise no_such_calibration(self.name)
            content = calibrations.evidence(connection, id)
        return row["source"], CalibrationSummary.model_validate(row["summary"]), Evidence.from_bytes(content)


def _alarm_message(label: str | None) -> str:
    sign = f"audits of {label} fall short of the calibration" if label else "recent images are unlike the calibration's"
    return f"Alarm: {sign}, so the guarantee may not hold. Find the cause, and calibrate again."


def no_such_calibration(model: str) -> NotFound:
    return NotFound(f"Model '{model}' has no calibration with that id. /v1/models/{model}/calibrations lists them.")
