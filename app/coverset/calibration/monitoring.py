"""What a calibration's reviewed answers and recent images say about its guarantee."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic, NamedTuple, TypeVar

from coverset.calibration.decisions import FittedCalibration
from coverset.conformal.audits import Sampling, observed_coverage
from coverset.conformal.betting import Martingale
from coverset.conformal.drift import AuditTest, allowed_miss_rate
from coverset.schemas.monitoring import ClassMonitoring, Coverage, Drift, OtherDiagnoses, Point, Status
from coverset.schemas.predictions import ClassAnswer, Prediction

Test = TypeVar("Test", bound=Martingale)

_MOST_POINTS = 200


class ReviewedImage(NamedTuple):
    """`label` is the class that the final diagnosis counts for, if any, and `unit` stands for the patient."""

    label: str | None
    audited: bool
    unit: str | None
    prediction: Prediction


@dataclass
class TracedTest(Generic[Test]):
    """A test, and an ever coarser trace of it."""

    test: Test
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


def audit_test(calibration: FittedCalibration, label: str, reviewed: Sequence[ReviewedImage]) -> TracedTest[AuditTest]:
    index = calibration.class_map.labels.index(label)
    traced = TracedTest(calibration.audit_test(label))
    promised = calibration.summary.classes[index].guarantee.guaranteed
    for unit, answers in _by_patient(label, [each for each in reviewed if each.audited]).items():
        if unit:
            # Each answer is held to the coverage that it stated.
            stated = (each.guarantee for each in answers)
            allowed = fmean(
                allowed_miss_rate(each.coverage, each.lower_bound, each.patients, promised) for each in stated
            )
            traced.test.observe(answers[0].probability, fmean(not each.in_set for each in answers), allowed)
            traced.trace()
    return traced


def describe_classes(
    calibration: FittedCalibration, reviewed: Sequence[ReviewedImage], sampling: Sampling, ringing: set[str | None]
) -> Iterator[ClassMonitoring]:
    audits = [each for each in reviewed if each.audited]
    for label, asked in ((each.label, each.guarantee.coverage) for each in calibration.summary.classes):
        # Without the groups that no audit has reached, which could only hide a failure.
        falls_short = _coverage(label, audits, Sampling(sampling.weights)).high < asked
        # Images without an id may be one patient's, so they ring nothing. Many misses among them still deserve a look.
        unnamed = [each._replace(unit=str(n)) for n, each in enumerate(audits) if not each.unit]
        falls_short |= _coverage(label, unnamed, Sampling()).high < asked
        drift = audit_test(calibration, label, audits).describe(label in ringing, falls_short)
        observed = {"reviewed": _coverage(label, reviewed, Sampling()), "audited": _coverage(label, audits, sampling)}
        yield ClassMonitoring(label=label, asked=asked, drift=drift, **observed)


def _by_patient(label: str, reviewed: Sequence[ReviewedImage]) -> dict[str | None, list[ClassAnswer]]:
    # Images without a patient might all be one patient's, so together they count as one.
    answers = defaultdict[str | None, list[ClassAnswer]](list)
    for image in (each for each in reviewed if each.label == label):
        answers[image.unit] += (each for each in image.prediction.classes if each.label == label)
    return answers


def _coverage(label: str, reviewed: Sequence[ReviewedImage], sampling: Sampling) -> Coverage:
    missed = {unit: [not each.in_set for each in answers] for unit, answers in _by_patient(label, reviewed).items()}
    coverage, low, high = observed_coverage(missed, sampling)
    return Coverage(patients=len(missed), images=sum(map(len, missed.values())), coverage=coverage, low=low, high=high)


def other_diagnoses(reviewed: Sequence[ReviewedImage]) -> OtherDiagnoses:
    others = [each for each in reviewed if each.label is None]
    single = Counter(each.prediction.prediction_set[0] for each in others if each.prediction.decision == "single")
    return OtherDiagnoses(reviewed=len(others), audited=sum(each.audited for each in others), single=single)


def warnings(classes: list[ClassMonitoring], others: OtherDiagnoses) -> Iterator[str]:
    for each in classes:
        if each.drift.status == "warning":
            yield (
                f"Audited cases of {each.label} were covered {each.audited.coverage:.1%} of the time, which is well "
                f"under the {100 * each.asked:g}% asked. Find the cause, and audit more patients, with their ids."
            )
    if others.single:
        answers = ", ".join(f"{count} as {label}" for label, count in others.single.items())
        yield (
            f"Of {others.reviewed} image(s) whose final diagnosis is none of the model's classes, or is ignored, some "
            f"got a single answer, which was wrong: {answers}. No set can hold such a diagnosis."
        )
