import numpy as np
import pytest

from coverset.conformal import drift
from coverset.conformal.drift import DriftTest
from coverset.conformal.outliers import OutlierTest


def run(calibration, stream, risk=0.2, seed="0"):
    test = DriftTest(calibration, risk, seed)
    for group, strangeness in stream:
        test.observe(group, strangeness)
    return test


@pytest.mark.parametrize("ties", [False, True])
def test_without_a_change_it_rings_no_more_often_than_its_risk(ties):
    random = np.random.default_rng(0)

    def draw(count):
        values = random.normal(size=count)
        return [(0, value) for value in (values.round() if ties else values).tolist()]

    # So small a calibration is often unlucky, which ranks against it alone would take for a change.
    rang = [run(draw(10), draw(300), seed=str(seed)).rang_after is not None for seed in range(200)]

    assert np.mean(rang) <= 0.2


def test_a_change_after_a_long_calm_rings_soon():
    random = np.random.default_rng(1)
    calm, changed = [(0, x) for x in random.normal(size=3100)], [(0, x) for x in random.normal(2, size=100)]

    assert 3000 < run(calm[:100], calm[100:] + changed, risk=0.025).rang_after < 3030


def test_a_change_in_how_common_the_classes_are_is_no_alarm():
    random = np.random.default_rng(2)
    calibration = [(group, random.normal(5 * group)) for group in (0, 1) for _ in range(100)]

    assert run(calibration, [(1, x) for x in random.normal(5, size=500)], risk=0.025).rang_after is None


def test_a_rare_and_scattered_class_is_flagged_no_more_than_a_common_one():
    random = np.random.default_rng(3)
    labels, spreads = np.repeat([0, 1], [5000, 199]), np.array([1, 10])
    new = np.column_stack([np.full(2000, np.inf), random.exponential(10, 2000)])

    tests = [OutlierTest(random.exponential(spreads[labels]), labels, None, [0, 0]) for _ in range(100)]

    assert 0.011 < np.mean([test.flags(new).mean() for test in tests]) < 0.019
    assert np.array_equal(tests[0].flags(new), tests[0].p_values(new) <= 0.015)


def test_with_too_few_patients_the_validation_limit_applies():
    test = OutlierTest(np.array([1.0, 1.0, 4.0]), np.array([0, 0, 1]), np.array([0, 1, 2]), [2, 2])

    assert test.flags(np.array([[1.9, 9], [2.1, 9], [9, 3.9]])).tolist() == [False, True, False]


def test_every_bet_is_fair():
    p = (np.arange(10**6)[:, None] + 0.5) / 10**6

    assert np.exp(drift._LOG_SCALES + drift._POWERS * np.log(p) - drift._RATES * p).mean(axis=0) == pytest.approx(
        1, abs=1e-3
    )
