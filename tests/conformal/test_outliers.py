import numpy as np

from coverset.conformal.outliers import OutlierTest
from coverset.conformal.runs import OPENING_ODDS, RunTest


def test_a_rare_and_scattered_class_is_flagged_no_more_than_a_common_one():
    random = np.random.default_rng(3)
    labels, spreads = np.repeat([0, 1], [5000, 199]), np.array([0.1, 0.5])
    new = np.column_stack([np.full(2000, np.inf), 1 + random.exponential(0.5, 2000)])

    tests = [OutlierTest(1 + random.exponential(spreads[labels]), labels, None, [0, 0]) for _ in range(100)]

    assert 0.011 < np.mean([test.flags(new).mean() for test in tests]) < 0.019
    assert np.array_equal(tests[0].flags(new), tests[0].p_values(new) <= 0.015)


def test_with_too_few_patients_the_fallback_applies():
    test = OutlierTest(np.array([1.0, 1.0, 2.5]), np.array([0, 0, 1]), np.array([0, 1, 2]), [2, 2])

    assert test.flags(np.array([[1.9, 9], [2.1, 9], [9, 2.4]])).tolist() == [False, True, False]


def one_by_one(test, stream):
    odds, suspected = OPENING_ODDS, []
    for strangeness in stream:
        [is_suspect], odds = test.suspects(np.array([strangeness]), odds)
        suspected.append(is_suspect)
    return suspected


def test_a_run_is_suspected_until_images_are_alike_again_and_a_lone_stranger_harms_no_other():
    test = RunTest(np.linspace(1, 2, 1000)[np.random.default_rng(0).permutation(1000)], np.zeros(1000, int), None)
    stream = [1.2] * 5 + [9] + [1.2] * 5 + [9] * 10 + [1.2] * 10

    singly, (together, _) = one_by_one(test, stream), test.suspects(np.array(stream), OPENING_ODDS)

    assert not any(singly[:11]) and all(singly[14:21]) and not any(singly[25:])
    assert together.tolist() == [False] * 11 + [True] * 10 + [False] * 10


def test_the_calibrations_own_odd_patients_are_no_run_from_elsewhere():
    random, patients = np.random.default_rng(1), np.arange(4000) // 20

    def draw():
        return np.exp(random.normal(0, 0.15, 200)[patients] + random.normal(0, 0.03, 4000))

    assert RunTest(draw(), 0 * patients, patients).suspects(draw(), OPENING_ODDS)[0].mean() < 0.025
