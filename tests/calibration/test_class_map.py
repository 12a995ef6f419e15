"""Merged, ignored and cross-fitted classes, from arrays alone."""

import numpy as np
import pytest

from coverset.calibration import activation
from coverset.calibration.choices import Choices
from coverset.calibration.class_map import ClassMap
from coverset.calibration.data import CalibrationData
from coverset.calibration.decisions import FittedCalibration
from coverset.conformal import METHODS, SCORES
from coverset.inference.runner import ImageOutputs
from coverset.schemas.options import CalibrationOptions, PredictionOptions

APART = 4 * np.eye(4)


def answer(stored, data, probabilities, **options):
    rule = FittedCalibration(stored, data, "any", None).rule(PredictionOptions(**options))
    outputs = ImageOutputs(np.log([probabilities], dtype=np.float32), np.zeros((1, 4)), np.zeros((1, 4)), [b"digest"])
    return next(rule.predictions("m", rule.decide(outputs)))


@pytest.mark.parametrize("score", SCORES)
def test_a_merged_class_keeps_its_coverage_beside_an_ignored_one(draw_data, score):
    options = CalibrationOptions(merge=["m:b,d"], ignore=["a"], coverage=["0.8", "m:0.9"], score=score)
    choices, means, covered = Choices.asked(options, list("abcd")), np.diag([2, 2, 1.5, 0.5]), []
    for seed in range(300):
        rule = choices.rank(draw_data([10, 30, 39, 9], means, seed), "any").rule(choices.coverage)
        new = draw_data([0, 300, 300, 90], means, 1000 + seed)
        logits, labels = choices.outputs(new, "any")
        sets = rule.predict(logits, u=new.uniforms)
        covered.append([(sets.in_set & ~sets.added)[labels == column, column].mean() for column in range(2)])

    assert choices.class_map.columns == ["m", "c", "a"]
    assert np.mean(covered, axis=0) == pytest.approx([0.9, 0.8], abs=0.012)


def test_probabilities_are_summed_and_never_raised(draw_data, store):
    data = draw_data([40] * 4, APART)

    found = answer(store(data, merge=["m:d,b"], ignore=["a"]), data, [0.35, 0.3, 0.05, 0.3])

    assert found.probabilities == pytest.approx({"m": 0.6, "c": 0.05, "a": 0.35})
    assert (found.likeliest, found.classes[0].members) == ("m", ["b", "d"])


def test_one_finding_under_a_likelier_ignored_class_is_not_single(draw_data, store):
    data = draw_data([60] * 3, np.diag([1, 5, 1]))
    stored = store(data, ignore=["c"])

    found, filled = answer(stored, data, [0.4, 0.01, 0.59]), answer(stored, data, [2e-5, 1e-5, 1], allow_empty=False)

    assert (found.prediction_set, found.decision, found.likeliest) == (["a"], "ambiguous", "c")
    assert found.headline == filled.headline == "The likeliest is c, which is ignored"
    assert answer(stored, data, [0.59, 0.01, 0.4]).decision == "single"
    assert (filled.prediction_set, filled.decision, filled.classes[0].added) == (["a"], "undetermined", True)


@pytest.mark.parametrize("method", METHODS)
def test_images_of_an_ignored_class_set_no_threshold(draw_data, store, method):
    data = draw_data([40] * 4, APART)
    before = store(data, ignore=["b"], method=method)
    data.outputs["any"].images[data.labels == 1] = [9, -9, 0, 0]

    after = store(data, ignore=["b"], method=method)

    assert after.classes == before.classes
    assert after.notes[-1] == "40 image(s) of ignored classes set no threshold. Wrong single answers among them: 40."


def test_names_may_hold_commas_and_a_merge_may_take_a_members_name():
    classes = ["normal", "carcinoma", "carcinoma, in situ", "other"]
    class_map = ClassMap.asked(CalibrationOptions(merge=["Carcinoma: carcinoma, in situ, carcinoma"]), classes)

    assert (class_map.merged, class_map.new_names) == ({"carcinoma": classes[1:3]}, [])


def test_an_image_with_a_merged_name_is_filed_under_its_likeliest_member():
    logits = np.array([[9, 1, 2], [9, 2, 1], [0, 0, 9]])

    assert ClassMap("abc", {"m": "bc"}).model_labels(np.array([3, 3, 1]), logits).tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("active", "new", "reason"),
    [
        ({"ignore": ["d"]}, {"ignore": ["c", "d"]}, "c would be ignored"),
        ({"ignore": ["d"]}, {"merge": ["m:c,d"]}, "c would be merged with others into m"),
        ({"merge": ["m:c,d"]}, {"merge": ["m:b,d"]}, "b would be merged with others into m"),
        ({"merge": ["m:c,d"]}, {"merge": ["n:c,d"], "coverage": ["n:0.9"]}, "The coverage of n would fall"),
        ({"merge": ["m:c,d"]}, {"merge": ["n:c,d"]}, None),
        ({"merge": ["m:a,b"], "ignore": ["d"]}, {"ignore": ["d"]}, None),
        ({}, {"ignore": ["d"]}, None),
    ],
)
def test_activation_compares_classes_by_name(draw_data, store, active, new, reason):
    data = draw_data([40, 40, 40, 3], APART)

    judged, activates = activation.decide(store(data, **new), [], store(data, **active), None)

    assert activates == (reason is None)
    assert not reason or any(each.startswith(reason) for each in judged.held_back)


def test_members_that_look_swapped_are_no_fault_once_merged(draw_data, store):
    data = draw_data([40] * 4, APART[[0, 1, 3, 2]])
    arrays = data.outputs["any"].images, data.labels

    assert "swapped" in activation.misfits(store(data), *arrays)[0]
    assert activation.misfits(store(data, merge=["m:c,d"]), *arrays) == []


def test_a_cross_fitted_calibration_is_approximate_where_it_has_thresholds(draw_data, store):
    data = CalibrationData.from_bytes(draw_data([40, 40, 3], 4 * np.eye(3), cross_fitted=True).to_bytes())

    found = answer(stored := store(data), data, [0.9, 0.05, 0.05])

    for each in (stored, found):
        assert [one.guarantee.approximate for one in each.classes] == [True, True, False]
        assert "both fitted the model and calibrated it" in each.notes[0]
