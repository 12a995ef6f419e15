"""Whether a calibration's guarantee still seems to hold: observed coverage, and the drift alarms."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field
from sqlalchemy import RowMapping

from coverset.conformal.audits import Sampling, observed_coverage
from coverset.conformal.betting import Martingale
from coverset.conformal.drift import AuditTest, ImageDriftTest, allowed_miss_rate
from coverset.service.answers import Alarm, ClassAnswer, Prediction
from coverset.service.served import BoundCalibration, ServedModel
from coverset.store import monitoring, outcomes, predictions
from coverset.store.home import Store

Test = TypeVar("Test", bound=Martingale)
Status = Literal["alarm", "warning", "not_yet_checked", "no_change_found"]

_ROWS_AT_ONCE = 5000
_MOST_POINTS = 200
_UNIDENTIFIED = (
    "Some predictions came without a `patient` or a `reference`. The alarms leave them out, and coverage counts them "
    "all as one patient."
)
_NOT_RANDOM = (
    "Cases sent for review are not a random sample: they are mostly the hard ones, so their coverage can lie far "
    "from the true one. Only patients who were picked at random, and marked as audited, test the guarantee."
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
    status: Status = Field(description="`not_yet_checked` until there are enough observations for it to ring.")
    history: list[Point]


class ClassMonitoring(BaseModel):
    label: str
    asked: float
    reviewed: Coverage = Field(description="Over every case with an outcome, which is no random sample.")
    audited: Coverage = Field(description="Over the cases that were picked at random.")
    drift: Drift


class OtherDiagnoses(BaseModel):
    """Images whose final diagnosis is none of the model's classes. The guarantee says nothing of them."""

    reviewed: int
    audited: int
    single: dict[str, int] = Field(description="How many of the reviewed were answered `single`, by that answer.")


class Day(BaseModel):
    day: str = Field(description="In UTC.", examples=["2027-01-31"])
    decisions: dict[str, int]


class Monitoring(BaseModel):
    """All of it is about predictions made under the active calibration."""

    model: str
    calibration_id: str
    predictions: int
    unidentified: int = Field(description="Predictions that the alarms can't count, for want of a patient.")
    status: Status = Field(description="`no_change_found` only once the images and every class have been checked.")
    alarms: list[Alarm]
    warnings: list[str] = Field(description="Signs of trouble that have rung no alarm.")
    inputs: Drift
    classes: list[ClassMonitoring]
    other_diagnoses: OtherDiagnoses
    days: list[Day]
    notes: list[str]


@dataclass
class _Watch(Generic[Test]):
    """A test, and an ever coarser trace of it."""

    test: Test
    last_number: int = 0
    history: list[Point] = field(default_factory=list)
    stride: int = 1

    def trace(self) -> None:
        if self.test.observations % self.stride == 0:
            self.history.append(self._point())
        if len(self.history) > _MOST_POINTS:
            self.stride *= 2
            self.history = [point for point in self.history if point.observations % self.stride == 0]

    def _point(self) -> Point:
        return Point(observations=self.test.observations, evidence=self.test.log_evidence / math.log(10))

    def describe(self, alarm: bool, warning: bool = False) -> Drift:
        quiet: Status = "no_change_found" if self.test.could_have_rung else "not_yet_checked"
        status: Status = "alarm" if alarm else "warning" if warning else quiet
        threshold = self.test.log_threshold / math.log(10)
        return Drift(**dict(self._point()), threshold=threshold, alarm=alarm, status=status, history=list(self.history))


class Monitor:
    """Every process replays the same stored observations, so all of them reach the same alarms."""

    def __init__(self, store: Store) -> None:
        self._database = store.database
        self._lock, self._outcomes_lock = threading.Lock(), threading.Lock()
        self._input_watches: dict[str, _Watch[ImageDriftTest]] = {}

    def check_inputs(self, calibration: BoundCalibration) -> _Watch[ImageDriftTest]:
        with self._lock:
            if calibration.series not in self._input_watches:
                self._input_watches[calibration.series] = _Watch(calibration.judge.image_drift_test())
            watch = self._input_watches[calibration.series]
            while True:
                with self._database.read() as connection:
                    rows = monitoring.observed_after(connection, calibration.series, watch.last_number, _ROWS_AT_ONCE)
                if not rows:
                    break
                for row in rows:
                    watch.test.observe(row.strangeness)
                    watch.trace()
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
            reviewed = outcomes.latest(connection, calibration.id)
            counts = predictions.count_by_day(connection, calibration.id)
            audited_units = {row["unit_hash"] for row in reviewed if row["audited"] and row["unit_hash"]}
            images_sent = predictions.count_by_unit(connection, calibration.id) if audited_units else {}
        cases, sampling = _cases(reviewed), Sampling.of(images_sent, audited_units)
        alarms = calibration.alarms(fresh=True)
        ringing, days = {alarm.label for alarm in alarms}, defaultdict[str, dict[str, int]](dict)
        for day, decision, count, _ in counts:
            days[day][decision] = count
        classes = []
        for threshold in calibration.summary.classes:
            label, promise = threshold.label, threshold.guarantee
            audits = [case for case in cases[label] if case.audited]
            observed = {"reviewed": _coverage(cases[label], Sampling()), "audited": _coverage(audits, sampling)}
            # Without the groups that no audit has reached, which could only hide a failure.
            falls_short = _coverage(audits, Sampling(sampling.weights)).high < promise.coverage
            drift = _watch_outcomes(model, calibration, label, audits).describe(label in ringing, falls_short)
            classes.append(ClassMonitoring(label=label, asked=promise.coverage, drift=drift, **observed))
        total, identified = sum(count for _, _, count, _ in counts), sum(known for _, _, _, known in counts)
        others, images = _other_diagnoses(reviewed), inputs.describe(None in ringing)
        warnings = [*_warnings(classes, others)]
        is_checked = all(drift.status != "not_yet_checked" for drift in [images, *(each.drift for each in classes)])
        return Monitoring(
            model=model.name,
            calibration_id=calibration.id,
            predictions=total,
            unidentified=total - identified,
            status="alarm"
            if alarms
            else "warning"
            if warnings
            else "no_change_found"
            if is_checked
            else "not_yet_checked",
            alarms=alarms,
            warnings=warnings,
            inputs=images,
            classes=classes,
            other_diagnoses=others,
            days=[Day(day=day, decisions=decisions) for day, decisions in days.items()],
            notes=[
                *(alarm.message for alarm in alarms),
                *warnings,
                _NOT_RANDOM,
                *[_UNIDENTIFIED] * (total > identified),
            ],
        )


@dataclass(frozen=True)
class _Case:
    unit: str | None
    audited: bool
    answer: ClassAnswer


def _cases(rows: Sequence[RowMapping]) -> defaultdict[str, list[_Case]]:
    """By final diagnosis."""
    cases = defaultdict(list)
    for row in rows:
        for each in Prediction.model_validate_json(row["answer"]).classes:
            if each.label == row["label"]:
                cases[each.label].append(_Case(row["unit_hash"], row["audited"], each))
    return cases


def _by_unit(cases: list[_Case]) -> dict[str | None, list[ClassAnswer]]:
    # Cases without a patient might all be one patient's, so together they count as one.
    answers = defaultdict(list)
    for case in cases:
        answers[case.unit].append(case.answer)
    return answers


def _watch_outcomes(
    model: ServedModel, calibration: BoundCalibration, label: str, audited: list[_Case]
) -> _Watch[AuditTest]:
    index = model.classes.index(label)
    watch = _Watch(calibration.judge.audit_test(index, seed=calibration.salt + label))
    is_promised = calibration.summary.classes[index].guarantee.guaranteed
    for unit, answers in _by_unit(audited).items():
        if unit:
            # Each answer is held to the coverage that it stated.
            stated = (each.guarantee for each in answers)
            allowed = fmean(
                allowed_miss_rate(each.coverage, each.lower_bound, each.patients, is_promised) for each in stated
            )
            watch.test.observe(answers[0].probability, fmean(not each.in_set for each in answers), allowed)
            watch.trace()
    return watch


def _coverage(cases: list[_Case], sampling: Sampling) -> Coverage:
    missed = {unit: [not each.in_set for each in answers] for unit, answers in _by_unit(cases).items()}
    coverage, low, high = observed_coverage(missed, sampling)
    return Coverage(patients=len(missed), images=len(cases), coverage=coverage, low=low, high=high)


def _other_diagnoses(reviewed: Sequence[RowMapping]) -> OtherDiagnoses:
    rows = [row for row in reviewed if row["label"] is None]
    answers = (Prediction.model_validate_json(row["answer"]) for row in rows)
    single = Counter(answer.prediction_set[0] for answer in answers if answer.decision == "single")
    return OtherDiagnoses(reviewed=len(rows), audited=sum(row["audited"] for row in rows), single=single)


def _warnings(classes: list[ClassMonitoring], others: OtherDiagnoses) -> Iterator[str]:
    for each in classes:
        if each.drift.status == "warning":
            yield (
                f"Audited patients with {each.label} were covered {each.audited.coverage:.1%} of the time, which is "
                f"significantly under the {100 * each.asked:g}% asked. Find the cause, and audit more patients."
            )
    if others.single:
        answers = ", ".join(f"{count} as {label}" for label, count in others.single.items())
        yield (
            f"Of {others.reviewed} image(s) whose final diagnosis is none of the model's classes, some got a single "
            f"answer, which was wrong: {answers}. The model can't recognise a diagnosis that it lacks."
        )
