"""The promises, against a population whose true coverage is known."""

import numpy as np
import pytest
from scipy.special import logit, ndtr

from coverset.conformal import calibrate

RUNS = 400


def simulate(patients, most_images, *, by_patient, confidence=None, correlation=0.8):
    """Each run's true coverage and stated lower bound. Any one image's logit is standard normal."""
    random, found = np.random.default_rng(0), []
    for _ in range(RUNS):
        ids = np.repeat(range(patients), random.integers(1, most_images + 1, patients))
        z = correlation**0.5 * random.normal(size=patients)[ids] + (1 - correlation) ** 0.5 * random.normal(
            size=len(ids)
        )
        calibration = calibrate(np.column_stack([z, 0 * z]), 0 * ids, ids if by_patient else None)
        guarantee = calibration.rule(0.9, confidence).guarantees[0]
        found.append((ndtr(-logit(guarantee.threshold)), guarantee.lower_bound))
    return np.array(found).T


def test_with_correlated_patients_calibrating_by_image_falls_short_and_by_patient_does_not():
    by_image, overconfident_bound = simulate(12, 40, by_patient=False)
    by_patient, _ = simulate(12, 40, by_patient=True)
    assert by_image.mean() + 3 * by_image.std() / RUNS**0.5 < 0.9 <= by_patient.mean()
    assert (by_image < overconfident_bound).mean() > 0.25


@pytest.mark.parametrize(("most_images", "correlation"), [(1, 0), (10, 0.5), (10, 1)])
@pytest.mark.parametrize("confidence", [None, 0.95])
def test_the_stated_confidence_and_lower_bound_hold(most_images, correlation, confidence):
    coverage, bound = simulate(80, most_images, by_patient=True, confidence=confidence, correlation=correlation)
    allowed = 0.05 + 3 * (0.05 * 0.95 / RUNS) ** 0.5
    assert (coverage < bound).mean() <= allowed
    assert coverage.mean() >= 0.9 - 3 * coverage.std() / RUNS**0.5
    if confidence:
        assert bound.min() >= 0.9
        assert coverage.mean() < 0.97
