"""Each class's share of a case's images, with an interval that is conformal over the calibration's patients."""

from fractions import Fraction

import numpy as np
from scipy.optimize import nnls

from coverset.conformal.arrays import Floats, Indices
from coverset.conformal.ranking import Ranking, widen_ties

# Shares near 0 or 1 err less. This keeps their intervals from closing altogether.
_LEAST_VARIANCE = 0.05


class ShareEstimator:
    """From the calibration images' probabilities. Without `patients` it still estimates, but gives no interval."""

    def __init__(self, probabilities: Floats, labels: Indices, patients: Indices | None) -> None:
        owners = np.zeros_like(labels) if patients is None else np.unique(patients, return_inverse=True)[1]
        sizes, classes = np.bincount(owners), probabilities.shape[1]
        self._typical_size = float(np.median(sizes))
        # For each patient and true class: the probabilities given to its images, as shares of that patient's images.
        by_patient = np.zeros((len(sizes), classes, classes))
        np.add.at(by_patient, (owners, labels), probabilities / sizes[owners, None])
        self._totals = by_patient.sum(axis=0)
        errors = np.zeros((0 if patients is None else len(sizes), classes))
        for error, own, size in zip(errors, by_patient, sizes, strict=False):
            estimate = _unmixed(self._totals - own, own.sum(axis=0))
            error[:] = np.abs(estimate - own.sum(axis=1)) / self._scales(estimate, size)
        self._rankings = [Ranking(widen_ties(column), None) for column in errors.T]
        self.patients = len(errors)

    def shares(self, probabilities: Floats) -> Floats:
        return _unmixed(self._totals, probabilities.mean(axis=0))

    def interval(
        self, shares: Floats, images: int, label: int, alpha: Fraction, delta: Fraction | None
    ) -> tuple[float, float] | None:
        """None if there are too few patients, or if none of them had the class."""
        if (error := self._rankings[label].threshold(alpha, delta)) is None or not self._totals[label].any():
            return None
        reach = error * self._scales(shares, images)[label]
        return max(shares[label] - reach, 0.0), min(shares[label] + reach, 1.0)

    def _scales(self, shares: Floats, images: int) -> Floats:
        """More images than the calibration's patients had narrow nothing, since a patient's images err together."""
        return np.sqrt((shares * (1 - shares) + _LEAST_VARIANCE) / min(images, self._typical_size))


def _unmixed(totals: Floats, mean: Floats) -> Floats:
    """The shares that the model's confusions would turn into this mean probability."""
    weights = totals.sum(axis=1, keepdims=True)
    confusion = np.where(weights > 1e-9, totals / np.maximum(weights, 1e-9), np.eye(len(totals)))
    shares: Floats = nnls(confusion.T, mean)[0]
    return shares / shares.sum() if shares.any() else mean
