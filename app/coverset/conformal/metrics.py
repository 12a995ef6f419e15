"""Measuring sets on held-out images. Coverage counts each patient once, as the guarantee does."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

from coverset.conformal.arrays import Coverage, Flags, Floats, Indices, as_columns, as_delta, as_patient_codes, as_risk
from coverset.conformal.bounds import allowed_misses
from coverset.conformal.decisions import DECISIONS, Decision, decide


def patient_weights(labels: Indices, patients: Indices | None) -> Floats:
    """Each image's weight, such that a patient's images of a class weigh one in all."""
    if patients is None:
        return np.ones(len(labels))
    _, group, sizes = np.unique(
        patients * (labels.max(initial=0) + 1) + labels, return_inverse=True, return_counts=True
    )
    return 1 / sizes[group]


def weighted_coverage(covered: Flags, labels: Indices, weights: Floats, classes: int) -> Floats:
    totals = np.bincount(labels, weights, classes)
    shares: Floats = np.bincount(labels, weights * covered, classes) / np.where(totals > 0, totals, np.nan)
    return shares


def class_coverage(in_set: Flags, labels: ArrayLike, patients: ArrayLike | None = None) -> Floats:
    """For each class, the mean over its patients of the share of their images covered. NaN for an absent class."""
    rows, classes = in_set.shape
    columns = as_columns(labels, classes, "The labels")
    weights = patient_weights(columns, None if patients is None else as_patient_codes(patients, rows))
    return weighted_coverage(in_set[np.arange(rows), columns], columns, weights, classes)


def coverage_gap(observed: Floats, asked: Coverage) -> float:
    """CovGap: the mean shortfall in percentage points, over the classes that were observed."""
    return 100 * float(np.nanmean(np.maximum(np.asarray(asked) - observed, 0)))


def size_shares(in_set: Flags) -> Floats:
    """The share of images whose set has 0, 1, 2, ... labels."""
    return np.bincount(in_set.sum(axis=1), minlength=in_set.shape[1] + 1) / len(in_set)


def decision_shares(in_set: Flags, by_force: Flags) -> dict[Decision, float]:
    """The share of images with each decision. `by_force` marks the labels that are no finding."""
    shares = np.bincount(decide(in_set, by_force), minlength=len(DECISIONS)) / len(in_set)
    return dict(zip(DECISIONS, shares.tolist(), strict=True))


def covered_distribution(
    calibration_patients: int, test_patients: int, coverage: float, confidence: float | None = None
) -> Floats:
    """The chance that a correct classwise rule covers exactly 0, 1, 2, ... of a class's test patients.

    It is beta-binomial, exactly so with one image a patient and no tied scores.
    """
    misses = int(allowed_misses(calibration_patients, as_risk(coverage, "coverage"), as_delta(confidence), True))
    covered = np.arange(test_patients + 1)
    if misses < 0:
        return np.append(np.zeros(test_patients), 1.0)
    a, b, missed = calibration_patients - misses, misses + 1, test_patients - covered
    log_ways = -np.log(test_patients + 1) - betaln(covered + 1, missed + 1)
    chances: Floats = np.exp(log_ways + betaln(covered + a, missed + b) - betaln(a, b))
    return chances


def coverage_band(
    calibration_patients: int,
    test_patients: int,
    coverage: float,
    confidence: float | None = None,
    *,
    level: float = 0.99,
) -> tuple[float, float]:
    """Where a class's observed coverage falls with probability `level`, for one calibration and one test set.

    With several images a patient it is a guide: coverage varies less, and with `confidence` it lies higher.
    """
    cumulative = covered_distribution(calibration_patients, test_patients, coverage, confidence).cumsum()
    low, high = cumulative[:-1].searchsorted([(1 - level) / 2, (1 + level) / 2]) / test_patients
    return float(low), float(high)
