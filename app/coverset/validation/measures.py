"""What a calibration's answers on labelled images come to, by patient."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverset.calibration.class_map import ClassMap
from coverset.conformal.arrays import Flags, Floats, Indices
from coverset.conformal.decisions import DECISIONS, Decision
from coverset.conformal.metrics import patient_weights
from coverset.errors import InvalidInput
from coverset.evaluation.intervals import rate_by_patient
from coverset.schemas.calibrations import ClassThreshold
from coverset.schemas.options import class_index
from coverset.schemas.validations import ClassValidation, ConfusionRow, Rate

_HOW = "Write a prevalence as a class, a colon and a share from 0 to 1, like idc:0.02."


def read_prevalence(asked: Sequence[str], class_map: ClassMap) -> dict[int, float]:
    shares: dict[int, float] = {}
    for name, _, number in (each.rpartition(":") for each in asked):
        try:
            share = float(number)
        except ValueError:
            raise InvalidInput(_HOW) from None
        if not name or not 0 <= share <= 1:
            raise InvalidInput(_HOW)
        if shares.setdefault(class_index(name, class_map.columns), share) != share:
            raise InvalidInput("Two different prevalences are given for the same class. Give one.")
    total, is_whole = sum(shares.values()), len(shares) == len(class_map.columns)
    # Shares that were rounded to whole per cents seldom add up exactly.
    if total > 1.02 or (is_whole and total < 0.98):
        raise InvalidInput(f"The prevalences add up to {total:g}. They are shares of one whole: correct them.")
    return shares


@dataclass(frozen=True)
class Answers:
    """`truth` is a column of the class map, so it may be an ignored class. `patients` are numbered from 0."""

    class_map: ClassMap
    truth: Indices
    patients: Indices
    in_set: Flags
    decisions: Sequence[Decision]

    @cached_property
    def single(self) -> Indices:
        """The class that each was called, or -1."""
        return np.where(np.equal(self.decisions, "single"), self.in_set.argmax(axis=1), -1)

    def labels(self, row: int) -> list[str]:
        return [self.class_map.labels[column] for column in np.flatnonzero(self.in_set[row])]

    def rate(self, happened: Flags, among: Flags) -> Rate | None:
        if not among.any():
            return None
        found = rate_by_patient(happened[among], self.patients[among])
        return Rate(value=found.mean, low=found.low, high=found.high)

    def decision_shares(self) -> dict[str, float]:
        weights = patient_weights(np.zeros_like(self.truth), self.patients)
        return {each: float(np.average(np.equal(self.decisions, each), weights=weights)) for each in DECISIONS}

    def misses(self) -> list[int]:
        """An ignored class is never in a set, so only a `single` answer misses it."""
        held = np.pad(self.in_set, [(0, 0), (0, len(self.class_map.ignored))])[np.arange(len(self.truth)), self.truth]
        missed = ~held & ((self.truth < self.in_set.shape[1]) | (self.single >= 0))
        return [*map(int, np.flatnonzero(missed))]

    def confusion(self) -> list[ConfusionRow]:
        counts = defaultdict[tuple[Decision, tuple[str, ...]], list[int]](lambda: [0] * len(self.class_map.columns))
        for row, decision in enumerate(self.decisions):
            counts[decision, () if decision == "out_of_scope" else tuple(self.labels(row))][self.truth[row]] += 1
        rows = [ConfusionRow(decision=key[0], prediction_set=[*key[1]], counts=each) for key, each in counts.items()]
        singles = {label: place for place, label in enumerate(self.class_map.labels)}
        return sorted(
            rows,
            key=lambda row: (0, singles[row.prediction_set[0]]) if row.decision == "single" else (1, -sum(row.counts)),
        )

    def prevalence(self, given: dict[int, float]) -> Floats:
        """Classes that aren't given share what is left as they do in the upload."""
        shares = np.bincount(self.truth, minlength=len(self.class_map.columns)).astype(float)
        shares[[*given]] = 0
        if not shares.any():
            shares[[column for column in range(len(shares)) if column not in given]] = 1
        shares *= max(0, 1 - sum(given.values())) / max(shares.sum(), 1)
        shares[[*given]] = [*given.values()]
        whole: Floats = shares / shares.sum()
        return whole

    def classes(self, thresholds: Sequence[ClassThreshold], prevalence: Floats) -> Iterator[ClassValidation]:
        for column, threshold in enumerate(thresholds):
            own, called = self.truth == column, self.single == column
            coverage, (value, low) = self.rate(self.in_set[:, column], own), self._predictive_value(column, prevalence)
            yield ClassValidation(
                label=threshold.label,
                asked=threshold.guarantee.coverage,
                coverage=coverage.value if coverage else None,
                low=coverage.low if coverage else 0,
                high=coverage.high if coverage else 1,
                patients=len(np.unique(self.patients[own])),
                images=own.sum(),
                always_included=threshold.guarantee.always_included,
                sensitivity=self.rate(called, own),
                wrong_single=self.rate((self.single >= 0) & ~called, own),
                specificity=self.rate(~called, ~own),
                ruled_out=self.rate(~self.in_set[:, column] & np.not_equal(self.decisions, "out_of_scope"), ~own),
                prevalence=prevalence[column],
                predictive_value=value,
                predictive_value_low=low,
            )

    def _predictive_value(self, column: int, prevalence: Floats) -> tuple[float | None, float | None]:
        """It is unknown if it was never the answer, or if a class that the lab sees isn't in the upload."""
        found = {n: self.rate(self.single == column, self.truth == n) for n in np.flatnonzero(prevalence).tolist()}
        rates = {n: rate for n, rate in found.items() if rate}
        if len(rates) < len(found) or not (total := math.fsum(prevalence[n] * each.value for n, each in rates.items())):
            return None, None
        own = rates.pop(column, Rate(value=0, low=0, high=0))
        least, wrong = prevalence[column] * own.low, math.fsum(prevalence[n] * each.high for n, each in rates.items())
        return prevalence[column] * own.value / total, least / (least + wrong) if least else 0
