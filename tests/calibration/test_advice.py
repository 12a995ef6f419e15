import numpy as np
import pytest

from coverset.calibration import activation, trials
from coverset.calibration.choices import Choices
from coverset.schemas.options import CalibrationOptions


def by_kind(stored):
    return {each.kind: each for each in stored.advice}


@pytest.mark.parametrize("asked", [{}, {"confidence": 0.8}, {"method": "ccaps", "score": "aps"}, {"merge": ["m:a,b"]}])
def test_advice_on_several_blockers_gives_the_share_that_it_states(draw_data, store, asked):
    data = draw_data([80, 80, 80, 12, 0], 4 * np.eye(5))

    stored = store(data, **asked)

    assert stored.expected_single == 0
    *offers, patients = stored.advice
    assert {each.kind for each in offers} == {"coverage", "ignore", "merge"}
    assert [each.expected_single for each in offers] == sorted((each.expected_single for each in offers), reverse=True)
    for each in offers:
        assert store(data, **asked | each.options).expected_single == pytest.approx(each.expected_single)
    needed = {"d": 20, "e": 32} if "confidence" in asked else {"d": 7, "e": 19}
    assert (patients.patients_needed, patients.expected_single, patients.options) == (needed, None, {})


def test_a_rare_class_is_offered_its_level_rounded_down_and_is_not_given_it(draw_data, store):
    stored = store(draw_data([80, 80, 12, 0], 4 * np.eye(4)), coverage=["a:0.9"])

    assert by_kind(stored)["coverage"].options == {"coverage": ["0.9", "b:0.95", "c:0.92"], "ignore": ["d"]}
    assert stored.coverages == [0.9, 0.95, 0.95, 0.95]


def test_the_confused_pair_and_the_costly_class(draw_data, store):
    data = draw_data([300] * 4, [[9, 0, 0, 0], [0, 9, 0, 0], [0, 0, 9, 8], [0, 0, 8, 9]])

    merge, level, adapt = store(data).advice

    assert merge.options["merge"] == ["c_or_d:c,d"]
    assert level.options["coverage"] in (["0.95", "c:0.9"], ["0.95", "d:0.9"])
    assert (adapt.kind, adapt.expected_single) == ("adapt", None)


def test_a_good_calibration_gets_no_advice(draw_data, store):
    assert store(draw_data([300] * 3, 9 * np.eye(3))).advice == []


def test_a_poor_model_is_told_to_adapt_unless_it_was(draw_data, store):
    data = draw_data([60] * 2, np.zeros((2, 2)))
    stored = store(data)

    assert (stored.advice[0].kind, stored.advice[0].accuracy) == ("adapt", stored.accuracy)
    assert "coverset adapt" in activation.misfits(stored, data.outputs["any"].images, data.labels)[0]
    assert "adapt" not in by_kind(store(draw_data([60] * 2, np.zeros((2, 2)), adapted=True)))


def test_a_sample_stands_in_for_a_large_calibration(draw_data, store, monkeypatch):
    data = draw_data([6000, 1500, 500, 12], np.diag([5, 3, 3, 4]))
    whole = by_kind(store(data))
    monkeypatch.setattr(trials, "_MOST_LOGITS", 12_000)

    sampled = by_kind(store(data))

    assert sampled["ignore"].expected_single != whole["ignore"].expected_single
    for kind in ("coverage", "ignore", "merge"):
        assert sampled[kind].options == whole[kind].options
        assert sampled[kind].expected_single == pytest.approx(whole[kind].expected_single, abs=0.03)


@pytest.mark.parametrize(("patients", "if_fixed_beforehand", "loss"), [(25, 49 / 51, 0.01), (100, 191 / 201, 0.004)])
def test_a_merge_chosen_by_advice_is_slightly_optimistic(draw_data, store, patients, if_fixed_beforehand, loss):
    means, covered = 2.5 * np.eye(4), []
    for seed in range(500):
        data, new = draw_data([patients] * 4, means, seed), draw_data([500] * 4, means, 10**6 + seed)
        if merge := by_kind(store(data)).get("merge"):
            choices = Choices.asked(CalibrationOptions(**merge.options), list("abcd"))
            (logits, labels), [name] = choices.outputs(new, "any"), choices.class_map.merged
            column = choices.class_map.index(name)
            covered.append(choices.rank(data, "any").predict_sets(logits)[labels == column, column].mean())

    assert if_fixed_beforehand - np.mean(covered) == pytest.approx(loss, abs=0.001)
