from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from scipy.special import rel_entr

from coverset.conformal import metrics
from coverset.conformal.bounds import allowed_misses, coverage_lower_bound

ALPHA, DELTA = Fraction(1, 10), Fraction(1, 20)


@pytest.mark.parametrize("patients", [29, 46, 100, 1000])
def test_one_image_each_gets_the_binomial_rank(patients):
    misses = int(allowed_misses(patients, ALPHA, DELTA, True))
    assert stats.binom.cdf(misses, patients, 0.1) <= 0.05 < stats.binom.cdf(misses + 1, patients, 0.1)
    exact = stats.binomtest(patients - misses, patients, alternative="greater").proportion_ci(0.95).low
    assert coverage_lower_bound(patients, misses, True) == pytest.approx(exact)


@pytest.mark.parametrize("patients", [29, 46, 100, 1000])
def test_the_bound_by_patient_is_at_least_as_tight_as_hoeffding_bentkus(patients):
    totals = np.linspace(0, 0.1 * patients, 2001)
    hoeffding = np.exp(-patients * (rel_entr(totals / patients, 0.1) + rel_entr(1 - totals / patients, 0.9)))
    bentkus = np.e * stats.binom.cdf(np.ceil(totals), patients, 0.1)
    misses = float(allowed_misses(patients, ALPHA, DELTA, False))
    assert misses >= totals[np.minimum(hoeffding, bentkus) <= 0.05].max()
    assert coverage_lower_bound(patients, misses, False) == pytest.approx(0.9)


@pytest.mark.parametrize("patients", [29, 46, 100, 1000])
def test_the_bound_by_patient_holds_for_patients_missed_wholly_or_in_part(patients):
    misses = float(allowed_misses(patients, ALPHA, DELTA, False))
    for share in np.linspace(0.11, 1, 90):
        assert stats.binom.cdf(np.floor(misses / share), patients, 0.1 / share) <= 0.05


def test_the_band_is_beta_binomial():
    expected = stats.betabinom(60, 96, 5)
    np.testing.assert_allclose(metrics.covered_distribution(100, 60, 0.95), expected.pmf(range(61)))
    assert metrics.coverage_band(100, 60, 0.95) == tuple(np.array(expected.interval(0.99)) / 60)
    assert metrics.coverage_band(18, 60, 0.95) == (1, 1)


def test_coverage_counts_each_patient_once():
    in_set = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 1, 0]], dtype=bool)
    labels, patients = [0, 0, 0, 0, 1], ["a", "a", "a", "b", "a"]
    by_patient = metrics.class_coverage(in_set, labels, patients)
    np.testing.assert_allclose(by_patient, [0.5, 1, np.nan])
    np.testing.assert_allclose(metrics.class_coverage(in_set, labels), [0.75, 1, np.nan])
    assert metrics.coverage_gap(by_patient, 0.9) == pytest.approx(20)
    assert metrics.size_shares(in_set).tolist() == [0.2, 0.6, 0.2, 0]
    shares = metrics.decision_shares(in_set, by_force=np.array([False, True, False]))
    assert shares == {"single": 0.4, "ambiguous": 0.2, "empty": 0.2, "undetermined": 0.2, "out_of_scope": 0}
