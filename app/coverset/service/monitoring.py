"""Whether a calibration's guarantee still seems to hold: observed coverage, and the drift alarms."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, Field
from sqlalchemy import RowMapping

from coverset.conformal.bounds import coverage_lower_bound
from coverset.conformal.drift import DriftTest, input_risk, outcome_risk
from coverset.service.answers import Alarm, Prediction
from coverset.service.judging import Observation
from coverset.service.served import BoundCalibration, ServedModel
from coverset.store import monitoring, outcomes, predictions
from coverset.store.home import Store

_ROWS_AT_ONCE = 5000
_MOST_POINTS = 200
_UNIDENTIFIED = (
    "Some predictions came without a `patient` or a `reference`. The alarms leave them out, and coverage counts them "
    "all as one patient."
)
_NOT_RANDOM = (
    "Cases sent for review are not a random sample: they are mostly the hard ones, so their coverage can lie far "
    "from the true one. Only cases that were picked at random, and marked as audited, test the guarantee."
)


class Coverage(BaseModel):
    """The mean over patients of the share of their images whose set held the diagnosis, with a 95% interval."""

    patients: int
    images: int
    coverage: float | None
    low: float
    high: float


class Point(BaseModel):
    observations: int
    evidence: float


class Drift(BaseModel):
    """Evidence that things have changed, as the base-10 logarithm of a test martingale."""

    observations: int = Field(description="One for each patient or slide.")
    evidence: float
    threshold: float = Field(description="The alarm rings once the evidence has reached this.")
    alarm: bool
    history: list[Point]


class ClassMonitoring(BaseModel):
    label: str
    asked: float
    reviewed: Coverage = Field(description="Over every case with an outcome, which is no random sample.")
    audited: Coverage = Field(description="Over the cases that were picked at random.")
    drift: Drift


class Day(BaseModel):
    day: str = Field(description="In UTC.", examples=["2027-01-31"])
    decisions: dict[str, int]


class Monitoring(BaseModel):
    """All of it is about predictions made under the active calibration."""

    model: str
    calibration_id: str
    predictions: int
    unidentified: int = Field(description="Predictions that the alarms can't count, for want of a patient.")
    alarms: list[Alarm]
    inputs: Drift
    classes: list[ClassMonitoring]
    days: list[Day]
    notes: list[str]


@dataclass
class _Watch:
    """A test, and an ever coarser trace of it."""

    test: DriftTest
    last_number: int = 0
    history: list[Point] = field(default_factory=list)
    stride: int = 1

    def observe(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            self.test.observe(*observation)
            if self.test.observations % self.stride == 0:
                self.history.append(self._point())
            if len(self.history) > _MOST_POINTS:
                self.stride *= 2
                self.history = [point for point in self.history if point.observations % self.stride == 0]

    def _point(self) -> Point:
        return Point(observations=self.test.observations, evidence=self.test.log_evidence / math.log(10))

    def describe(self, alarm: bool) -> Drift:
        threshold = self.test.log_threshold / math.log(10)
        return Drift(**dict(self._point()), threshold=threshold, alarm=alarm, history=list(self.history))


class Monitor:
    """Every process replays the same stored observations, so all of them reach the same alarms."""

    def __init__(self, store: Store) -> None:
        self._database = store.database
        self._lock, self._outcomes_lock = threading.Lock(), threading.Lock()
        self._input_watches: dict[str, _Watch] = {}

    def check_inputs(self, calibration: BoundCalibration) -> _Watch:
        with self._lock:
            if calibration.series not in self._input_watches:
                self._input_watches[calibration.series] = _watch_inputs(calibration)
            watch = self._input_watches[calibration.series]
            while True:
                with self._database.read() as connection:
                    rows = monitoring.observed_after(connection, calibration.series, watch.last_number, _ROWS_AT_ONCE)
                if not rows:
                    break
                watch.observe((row.likeliest, row.strangeness) for row in rows)
                watch.last_number = rows[-1].number
        if watch.test.rang_after and all(alarm.label for alarm in calibration.alarms()):
            with self._database.write() as connection:
                monitoring.ring(connection, calibration.id, "")
            calibration.alarms(fresh=True)
        return watch

    def check_outcomes(self, model: ServedModel, calibration: BoundCalibration, label: str, *, lost: bool) -> None:
        """Only a class that has `lost` an audited case to a correction can have its alarm withdrawn."""
        with self._outcomes_lock:
            with self._database.read() as connection:
                cases = _cases(outcomes.latest(connection, calibration.id, audited_as=label))
            rang = _watch_outcomes(model, calibration, label, cases[label]).test.rang_after
            if rang or lost:
                with self._database.write() as connection:
                    (monitoring.ring if rang else monitoring.withdraw)(connection, calibration.id, label)
        calibration.alarms(fresh=True)

    def describe(self, model: ServedModel) -> Monitoring:
        calibration = model.active()
        inputs = self.check_inputs(calibration)
        with self._database.read() as connection:
            cases = _cases(outcomes.latest(connection, calibration.id))
            counts = predictions.count_by_day(connection, calibration.id)
        alarms = calibration.alarms(fresh=True)
        ringing, days = {alarm.label for alarm in alarms}, defaultdict[str, dict[str, int]](dict)
        for day, decision, count, _ in counts:
            days[day][decision] = count
        classes = []
        for threshold in calibration.summary.classes:
            label = threshold.label
            audited = [case for case in cases[label] if case.audited]
            drift = _watch_outcomes(model, calibration, label, audited).describe(label in ringing)
            observed = {"reviewed": _coverage(cases[label]), "audited": _coverage(audited)}
            classes.append(ClassMonitoring(label=label, asked=threshold.guarantee.coverage, drift=drift, **observed))
        total, identified = sum(count for _, _, count, _ in counts), sum(known for _, _, _, known in counts)
        notes = [*(alarm.message for alarm in alarms), _NOT_RANDOM]
        if total > identified:
            notes.append(_UNIDENTIFIED)
        return Monitoring(
            model=model.name,
            calibration_id=calibration.id,
            predictions=total,
            unidentified=total - identified,
            alarms=alarms,
            inputs=inputs.describe(None in ringing),
            classes=classes,
            days=[Day(day=day, decisions=decisions) for day, decisions in days.items()],
            notes=notes,
        )


@dataclass(frozen=True)
class _Case:
    unit: str | None
    audited: bool
    covered: bool
    probability: float


def _cases(rows: Sequence[RowMapping]) -> defaultdict[str, list[_Case]]:
    """By final diagnosis."""
    cases = defaultdict(list)
    for row in rows:
        for each in Prediction.model_validate_json(row["answer"]).classes:
            if each.label == row["label"]:
                case = _Case(row["unit_hash"], row["audited"], each.in_set, each.probability)
                cases[each.label].append(case)
    return cases


def _watch_inputs(calibration: BoundCalibration) -> _Watch:
    return _Watch(DriftTest(calibration.judge.input_observations(), input_risk(), calibration.series))


def _watch_outcomes(model: ServedModel, calibration: BoundCalibration, label: str, audited: list[_Case]) -> _Watch:
    index = model.classes.index(label)
    pool = calibration.judge.outcome_observations(index)
    watch, firsts = _Watch(DriftTest(pool, outcome_risk(len(model.classes)), calibration.id + label)), {}
    for case in audited:
        if case.unit and case.unit not in firsts:
            firsts[case.unit] = (index, -case.probability)
    watch.observe(firsts.values())
    return watch


def _coverage(cases: list[_Case]) -> Coverage:
    # Cases without a patient might all be one patient's, so together they count as one.
    images, missed = Counter[str | None](), Counter[str | None]()
    for case in cases:
        images[case.unit] += 1
        missed[case.unit] += not case.covered
    patients, misses = len(images), sum(missed[unit] / count for unit, count in images.items())
    one_each = patients == len(cases)
    return Coverage(
        patients=patients,
        images=len(cases),
        coverage=1 - misses / patients if patients else None,
        low=coverage_lower_bound(patients, misses, one_each, 0.025),
        high=1 - coverage_lower_bound(patients, patients - misses, one_each, 0.025),
    )
