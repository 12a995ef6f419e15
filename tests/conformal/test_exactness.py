"""Sets against a brute-force reference in exact fractions, and against crepes."""

from fractions import Fraction

import numpy as np
import pytest
from crepes import ConformalClassifier
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from coverset.conformal import METHODS, SCORES, calibrate

# A logit is a whole number of doublings, so its probability is an exact fraction. 2**-3000 saturates any float.
TIED = [None, 0, 1, 2, 3]
SATURATED = [None, -3000, -70, -60, 0]


def to_logits(rows, classes):
    return np.array([[-np.inf if e is None else e * np.log(2) for e in row] for row in rows]).reshape(-1, classes)


def exact_score(score, row, label, u):
    masses = [Fraction(0) if e is None else Fraction(2) ** e for e in row]
    p = [mass / sum(masses) for mass in masses]
    order = sorted(range(len(p)), key=lambda column: -p[column])
    rank = order.index(label) + 1
    aps = sum(p[column] for column in order[: rank - 1]) + u * p[label]
    return {
        "lac": 1 - p[label],
        "aps": aps,
        "raps": aps + Fraction(1, 100) * (rank - 1),
        "saps": u * max(p) if rank == 1 else max(p) + (rank - 2 + u) * Fraction(1, 5),
        "margin": max(p[:label] + p[label + 1 :]) - p[label],
    }[score]


def exact_p_value(scored, new):
    by_patient = {}
    for value, patient in scored:
        by_patient.setdefault(patient, []).append(value >= new)
    return (1 + sum(Fraction(sum(flags), len(flags)) for flags in by_patient.values())) / Fraction(len(by_patient) + 1)


def draw_case(random, exponents, classes, most_images):
    def row():
        drawn = [exponents[index] for index in random.integers(len(exponents), size=classes)]
        return drawn if any(e is not None for e in drawn) else row()

    def u():
        return Fraction(int(random.integers(1, 4)), 4)

    labelled = [
        (row(), label, int(patient), u())
        for label in range(classes)
        for patient in random.permutation(25)[: random.integers(21)]
        for _ in range(random.integers(most_images) + 1)
    ]
    return labelled, [(row(), u()) for _ in range(4)] + [(each[0], each[3]) for each in labelled[:2]]


def compare_with_fractions(seed, exponents, classes, method, score, by_patient, hardest, percents):
    labelled, new = draw_case(np.random.default_rng(seed), exponents, classes, 3 if by_patient else 1)
    rows, labels, patients, us = ([each[index] for each in labelled] for index in range(4))
    hardest = hardest if method == "ccaps" else 0
    calibration = calibrate(
        to_logits(rows, classes), labels, patients if by_patient else None, method, score, exclude_hardest=hardest, u=us
    )
    coverage = [percent / 100 for percent in percents[:classes]]
    new_logits, new_us = to_logits([row for row, _ in new], classes), [u for _, u in new]
    sets = calibration.rule(coverage).predict(new_logits, u=new_us)

    owners = patients if by_patient else range(len(rows))
    scored = [(exact_score(score, *each), owner) for *each, owner in zip(rows, labels, us, owners, strict=True)]
    of_class = [[each for each, y in zip(scored, labels, strict=True) if y == c] for c in range(classes)]
    alphas = [1 - Fraction(percent, 100) for percent in percents]

    def admitted(value, label):
        if method == "ccaps":
            return sum(exact_p_value(of_class[c], value) > alphas[c] for c in range(classes)) > hardest
        return exact_p_value(scored if method == "marginal" else of_class[label], value) > alphas[label]

    expected = [[admitted(exact_score(score, row, c, u), c) for c in range(classes)] for row, u in new]
    admitted_sets = sets.in_set & ~sets.added
    assert (admitted_sets == calibration.predict_sets(new_logits, coverage, u=new_us)).all()
    assert (admitted_sets == (sets.p_values > np.array(alphas[:classes], dtype=float))).all()
    return admitted_sets, np.array(expected)


CASES = {
    "seed": st.integers(0, 10**6),
    "method": st.sampled_from(METHODS),
    "by_patient": st.booleans(),
    "hardest": st.integers(0, 1),
    "percents": st.lists(st.sampled_from([50, 70, 75, 80, 90, 95]), min_size=4, max_size=4),
}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


@seeded
@given(classes=st.integers(2, 4), score=st.sampled_from(SCORES), **CASES)
def test_sets_with_ties_and_zeros_equal_the_exact_reference(**case):
    np.testing.assert_array_equal(*compare_with_fractions(exponents=TIED, **case))


@seeded
@given(**CASES)
def test_sets_of_two_saturated_classes_equal_the_exact_reference(**case):
    np.testing.assert_array_equal(*compare_with_fractions(exponents=SATURATED, classes=2, score="lac", **case))


@seeded
@given(classes=st.integers(2, 4), score=st.sampled_from(SCORES), **CASES)
def test_a_difference_too_small_for_a_float_decides_for_inclusion(**case):
    found, expected = compare_with_fractions(exponents=SATURATED, **case)
    assert (found >= expected).all()


@pytest.mark.parametrize("method", ["classwise", "marginal"])
@pytest.mark.parametrize("alpha", [0.2, 0.1, 0.05, 0.01])
def test_sets_by_image_equal_those_of_crepes(method, alpha):
    random = np.random.default_rng(1)
    labels = np.repeat(range(4), [199, 99, 19, 7])
    logits = random.normal(size=(len(labels), 4)) + 2 * np.eye(4)[labels]
    new = np.concatenate([random.normal(size=(200, 4)) * 2, logits[::5]])
    bins = labels if method == "classwise" else np.zeros_like(labels)
    crepes = ConformalClassifier().fit(1 - softmax(logits, axis=1)[np.arange(len(labels)), labels], bins=bins)
    scores = 1 - softmax(new, axis=1)
    expected = np.column_stack(
        [
            crepes.predict_p(scores, bins=np.full(len(new), c if method == "classwise" else 0), smoothing=False)[:, c]
            for c in range(4)
        ]
    )
    calibration = calibrate(logits, labels, method=method)
    np.testing.assert_array_equal(calibration.p_values(new), expected)
    np.testing.assert_array_equal(calibration.predict_sets(new, 1 - alpha), expected > alpha)


def test_weights_stay_exact_when_their_common_denominator_outgrows_a_float():
    sizes = np.arange(2, 101)
    patients = np.repeat(sizes, sizes)
    # Each patient's images share one score, so whole patients must add up to exactly 4 of the 100 at 95%.
    logits = np.column_stack([patients, np.zeros(len(patients))])
    calibration = calibrate(logits, np.zeros(len(patients), dtype=int), patients)
    new = [[5.9, 0], [6, 0]]
    assert calibration.p_values(new)[:, 0].tolist() == [0.05, 0.06]
    assert calibration.predict_sets(new, 0.95)[:, 0].tolist() == [False, True]


@pytest.mark.parametrize("score", ["lac", "aps", "margin"])
def test_over_confident_logits_give_the_same_sets(score):
    random = np.random.default_rng(2)
    labels = random.integers(2, size=600)
    logits = random.normal(size=(600, 2)) + 1.2 * np.eye(2)[labels]
    u = np.full(300, 0.5)

    def sets(scale):
        calibration = calibrate(scale * logits[:300], labels[:300], score=score, u=u)
        return calibration.predict_sets(scale * logits[300:], u=u)

    np.testing.assert_array_equal(sets(5000), sets(1))


@pytest.mark.parametrize("shift", [0, -200, 200])
def test_many_float32_classes_give_the_sets_of_float64(shift):
    random = np.random.default_rng(3)
    labels = np.arange(3000) % 300
    logits = (random.normal(size=(3000, 300)) + 4 * np.eye(300)[labels] + shift).astype(np.float32)
    narrow, wide = calibrate(logits, labels), calibrate(logits.astype(np.float64), labels)
    np.testing.assert_array_equal(narrow.predict_sets(logits[:600], 0.8), wide.predict_sets(logits[:600], 0.8))
