import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

from coverset.conformal import METHODS, SCORES, calibrate
from coverset.errors import InvalidInput


def labelled(counts, strengths=3.0, seed=0):
    labels = np.repeat(range(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), len(counts)))
    return noise + (np.eye(len(counts)) * strengths)[labels], labels


@pytest.mark.parametrize("images_each", [1, 3])
@pytest.mark.parametrize(
    ("coverage", "confidence", "enough"),
    [(0.9, None, 9), (0.95, None, 19), (0.99, None, 99), (0.9, 0.95, 29), (0.95, 0.95, 59), (0.99, 0.95, 299)],
)
def test_patients_needed(coverage, confidence, enough, images_each):
    logits, labels = labelled(np.array([enough, enough - 1, 0]) * images_each)
    patients = np.arange(len(labels)) // images_each
    guarantees = calibrate(logits, labels, patients).rule(coverage, confidence).guarantees
    assert [each.patients_needed for each in guarantees] == [0, 1, enough]
    assert [each.always_included for each in guarantees] == [False, True, True]
    assert [each.threshold is None for each in guarantees] == [False, True, True]
    assert (guarantees[0].patients, guarantees[0].images) == (enough, enough * images_each)


@pytest.mark.parametrize("coverage", [0.95, 1 - 0.05, np.float32(0.95), 0.9500000000000001])
def test_coverage_is_the_decimal_that_was_meant(coverage):
    assert not calibrate(*labelled([19, 19])).rule(coverage).always_included.any()


def test_a_forced_label_is_no_finding():
    sets = calibrate(*labelled([50, 50, 3])).rule(0.9).predict([[9, 0, 0], [0, 0, 9]], allow_empty=False)
    assert sets.in_set.tolist() == [[True, False, True], [False, False, True]]
    assert sets.forced.tolist() == [[False, False, True]] * 2
    assert not sets.added.any()
    assert sets.decisions == ["ambiguous", "undetermined"]


def test_an_empty_set_stays_empty_unless_asked():
    calibration, new = calibrate(*labelled([50, 50], strengths=9)), [[0, 0.1], [20, 0]]
    assert calibration.rule().predict(new).decisions == ["empty", "single"]
    sets = calibration.rule().predict(new, allow_empty=False)
    assert sets.decisions == ["undetermined", "single"]
    assert sets.added.tolist() == [[False, True], [False, False]]
    assert sets.p_values[0, 1] < 0.05
    assert calibration.predict_sets(new, allow_empty=False).tolist() == [[False, True], [True, False]]


def test_the_lac_threshold_is_the_least_probability_admitted():
    rule = calibrate(*labelled([80, 80, 80], strengths=1)).rule([0.99 - 0.04, 0.9, 0.8])
    sets = rule.predict(labelled([200] * 3, seed=1)[0])
    admitted = sets.in_set & ~sets.added
    assert (admitted == (sets.probabilities >= [each.threshold for each in rule.guarantees])).all()
    assert [each.coverage for each in rule.guarantees] == [0.95, 0.9, 0.8]


@pytest.mark.parametrize(
    ("score", "threshold"), [("lac", 0.3), ("aps", 0.75), ("raps", 0.76), ("saps", 0.7), ("margin", 0.3)]
)
def test_thresholds_are_on_the_published_scale(score, threshold):
    calibration = calibrate(np.log([[0.6, 0.3, 0.1]]), [1], score=score, u=[0.5])
    assert calibration.rule(0.5).guarantees[1].threshold == pytest.approx(threshold)


def test_marginal_promises_no_class_anything():
    guarantees = calibrate(*labelled([50, 50, 0]), method="marginal").rule().guarantees
    assert not any(each.guaranteed or each.always_included for each in guarantees)
    assert len({each.threshold for each in guarantees}) == 1
    assert guarantees[2].lower_bound == 0


@pytest.mark.parametrize(
    ("options", "deciding", "guaranteed"),
    [
        ({}, 0, [True, True, True]),
        ({"exclude_hardest": 1}, 1, [False, True, True]),
        ({"guaranteed_classes": [2]}, 2, [False, False, True]),
        ({"guaranteed_classes": [0, 2], "exclude_hardest": 1}, 2, [False, False, True]),
    ],
)
def test_ccaps_says_which_classes_it_counts(options, deciding, guaranteed):
    data = labelled([200] * 3, strengths=[0, 2, 4])
    own = calibrate(*data).rule().guarantees
    guarantees = calibrate(*data, method="ccaps", **options).rule().guarantees
    assert {each.threshold for each in guarantees} == {own[deciding].threshold}
    assert [each.guaranteed for each in guarantees] == guaranteed
    assert [each.approximate for each in guarantees] == [flag and "exclude_hardest" in options for flag in guaranteed]
    assert all(each.lower_bound < 0.85 for each in guarantees if not each.guaranteed)


def test_under_ccaps_a_class_with_too_few_patients_is_the_hardest():
    data = labelled([50, 50, 4])
    counted = calibrate(*data, method="ccaps").rule().guarantees
    assert [(each.always_included, each.patients_needed) for each in counted] == [(True, 0), (True, 0), (True, 15)]
    left_out = calibrate(*data, method="ccaps", exclude_hardest=1).rule().guarantees
    assert [each.guaranteed for each in left_out] == [True, True, False]
    assert not any(each.always_included for each in left_out)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("method", METHODS)
def test_a_row_gets_the_same_answer_alone_and_in_company(method, score):
    calibration = calibrate(*labelled([40] * 9), method=method, score=score, seed=1)
    rule, new = calibration.rule(0.8), np.asfortranarray(labelled([2] * 9, seed=1)[0])
    together = rule.predict(new)
    assert (together.in_set & ~together.added == (calibration.p_values(new) > 0.2)).all()
    for index, row in enumerate(new):
        alone = rule.predict([row])
        for field in ("in_set", "p_values", "probabilities"):
            assert (getattr(alone, field)[0] == getattr(together, field)[index]).all()


def test_the_seed_decides_the_randomised_scores():
    data = labelled([40, 40])
    first, again, other = (calibrate(*data, score="aps", seed=seed).p_values(data[0]) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("score", SCORES)
def test_guarantees_are_plain_json_even_with_zero_probabilities(score):
    rule = calibrate([[-np.inf, 0], [-np.inf, 0]], [0, 1], score=score, u=[1, 0]).rule(0.5)
    assert json.loads(json.dumps([dataclasses.asdict(each) for each in rule.guarantees], allow_nan=False))
    assert rule.predict([[-np.inf, 0]], u=[0]).in_set.all()


def test_patient_ids_stay_text():
    assert calibrate(*labelled([3, 0]), ["007", "7", "NA"]).rule().guarantees[0].patients == 3


def test_no_rows_give_no_sets():
    assert calibrate(*labelled([20, 20])).rule().predict(np.empty((0, 2))).decisions == []


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("row", [[np.nan, 0], [0, np.nan], [np.inf, 0], [0, np.inf], [-np.inf, -np.inf]])
def test_outputs_that_are_not_numbers_are_an_error(row, score):
    with pytest.raises(InvalidInput, match="NaN"):
        calibrate([row], [0], score=score)
    with pytest.raises(InvalidInput, match="NaN"):
        calibrate([[0, 1]], [0], score=score).predict_sets([row])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": [1, 2]}, "a column for each"),
        ({"labels": [0, 2]}, "column indices"),
        ({"labels": [0, -1]}, "column indices"),
        ({"labels": [0, 0.5]}, "column indices"),
        ({"labels": ["a", "b"]}, "column indices"),
        ({"labels": [0]}, "one label for each row"),
        ({"patients": ["a"]}, "one patient id for each"),
        ({"patients": ["a", None]}, "no patient id"),
        ({"patients": ["a", np.nan]}, "no patient id"),
        ({"method": "best"}, "one of classwise"),
        ({"score": "best"}, "one of lac"),
        ({"exclude_hardest": 1}, "belong to ccaps"),
        ({"method": "ccaps", "exclude_hardest": 2}, "from 0 to 1"),
        ({"method": "ccaps", "guaranteed_classes": []}, "is empty"),
        ({"score": "aps", "u": [0.5, 2]}, "from 0 to 1"),
    ],
)
def test_bad_calibration_input_names_its_cause(change, message):
    with pytest.raises(InvalidInput, match=message):
        calibrate(**{"logits": [[1, 0], [0, 1]], "labels": [0, 1]} | change)


@pytest.mark.parametrize(
    "change", [{"coverage": 95}, {"coverage": 1}, {"coverage": np.nan}, {"coverage": [0.9]}, {"confidence": 0}]
)
def test_bad_levels_are_refused(change):
    with pytest.raises(InvalidInput, match=next(iter(change))):
        calibrate([[1, 0]], [0]).predict_sets([[1, 0]], **change)


def test_importing_it_loads_nothing_heavy():
    code = "import sys, coverset.conformal; print({'torch', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_large_input_keeps_each_row_with_its_own_uniform():
    logits, labels = labelled([10] * 200)
    u = np.random.default_rng(0).random(len(labels))
    forwards = calibrate(logits, labels, score="saps", u=u).predict_sets(logits, 0.8, u=u)
    backwards = calibrate(logits[::-1], labels[::-1], score="saps", u=u[::-1]).rule(0.8).predict(logits, u=u)
    assert (forwards == backwards.in_set & ~backwards.added).all()
