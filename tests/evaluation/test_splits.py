import json
from dataclasses import replace

import numpy as np
import pytest

from coverset.conformal import metrics
from coverset.errors import InvalidInput
from coverset.evaluation import Outputs, evaluate, read_outputs, to_json


def test_classwise_covers_the_class_that_marginal_fails(outputs):
    found = evaluate(outputs, coverages=[0.9])
    classwise, marginal, ccaps = found.results
    assert (found.unit, found.patients, found.calibration_patients) == ("patient", 196, 98)
    assert marginal.coverage.mean >= 0.89
    assert (marginal.worst_class, marginal.worst_coverage < 0.75) == (outputs.classes[1], True)
    assert classwise.worst_coverage >= 0.89
    assert classwise.covgap.mean < marginal.covgap.mean / 3
    assert [each.always_included for each in classwise.classes] == [0, 0, 1]
    assert [each.guaranteed for each in marginal.classes] == [0, 0, 0]
    assert (classwise.single, ccaps.undetermined, ccaps.set_size.mean) == (0, 1, 3)
    assert [each.patients_needed for each in found.classes] == [0, 0, 3]
    assert marginal.single + marginal.ambiguous + marginal.empty + marginal.undetermined == pytest.approx(1)


def test_no_patient_is_on_both_sides_of_a_split():
    # Each patient has two copies of one image. A copy left in the calibration would always cover its twin.
    logits = np.repeat([[0.0, 0], [1, 0]], 2, axis=0)
    outputs = Outputs(logits, np.zeros(4, dtype=int), ["a", "a", "b", "b"], ("x", "y"))
    covered = evaluate(outputs, methods=["classwise"], coverages=[0.5], splits=400).results[0].classes
    assert covered[0].coverage.mean == pytest.approx(0.5, abs=0.08)
    assert covered[1].coverage is None


def test_the_seed_decides_the_result_and_other_settings_do_not(outputs):
    alone = evaluate(outputs, methods=["marginal"], scores=["aps"], coverages=[0.9], splits=5)
    among = evaluate(outputs, scores=["lac", "aps"], coverages=[0.8, 0.9], splits=5)
    assert alone.results[0] in among.results
    assert (
        evaluate(outputs, methods=["marginal"], scores=["aps"], coverages=[0.9], splits=5, seed=1).results[0]
        not in among.results
    )


def test_options_reach_the_sets(outputs):
    def result(method, **options):
        return evaluate(outputs, methods=[method], coverages=[[0.6, 0.7, 0.8]], splits=10, **options).results[0]

    plain, filled = result("marginal"), result("marginal", allow_empty=False)
    assert (filled.empty, filled.undetermined) == pytest.approx((0, plain.empty + plain.undetermined))
    assert result("marginal", confidence=0.95).coverage.mean > result("marginal").coverage.mean
    assert [each.guaranteed for each in result("ccaps", guaranteed_classes=[0]).classes] == [1, 0, 0]
    assert result("ccaps", exclude_hardest=2).set_size.mean < result("ccaps").set_size.mean
    assert result("classwise").asked is None


def test_without_patient_ids_it_says_what_it_assumes(outputs):
    found = json.loads(to_json(evaluate(replace(outputs, patients=None), splits=2)))
    assert found["unit"] == "image"
    assert any("its own patient" in note for note in found["notes"])


@pytest.mark.parametrize(
    "options", [{"splits": 0}, {"calibration_share": 1}, {"methods": ["classwise"], "exclude_hardest": 1}]
)
def test_bad_options_are_refused(outputs, options):
    with pytest.raises(InvalidInput):
        evaluate(outputs, **options)


def test_a_real_classifier_stays_in_its_band(shared_data):
    outputs = read_outputs(shared_data / "scores" / "cifar10-cnn.npz")
    result = evaluate(outputs, methods=["classwise"], coverages=[0.9], add_likeliest=False, splits=200).results[0]
    low, high = metrics.coverage_band(500, 500, 0.9, level=0.95)
    for each in result.classes:
        assert each.coverage.mean == pytest.approx(0.901, abs=0.005)
        assert (each.coverage.low, each.coverage.high) == pytest.approx((low, high), abs=0.015)


def test_it_measures_the_sets_that_the_service_gives_unless_asked_for_the_textbook_ones():
    # The model gives every image to x, so y's bar is low and x's is high.
    labels = np.repeat([0, 1], 200)
    outputs = Outputs(np.c_[np.linspace(6, 1, 400), np.zeros(400)], labels, None, ("x", "y"))
    served, textbook = (
        evaluate(outputs, methods=["classwise"], coverages=[0.9], splits=20, **options).results[0]
        for options in ({}, {"add_likeliest": False})
    )
    assert (textbook.single, textbook.ambiguous) == pytest.approx((0.9, 0), abs=0.02)
    assert (served.single, served.ambiguous) == pytest.approx((0.45, 0.45), abs=0.02)
    assert served.empty == textbook.empty
    x, y = served.classes
    assert (x.likeliest_right.mean, y.likeliest_right.mean, y.right_single.mean) == (1, 0, 0)
    assert (x.right_single.mean, textbook.classes[1].right_single.mean) == pytest.approx((0.9, 0.9), abs=0.03)


def test_a_class_with_no_patients_is_never_counted_as_single():
    # A fifth of the images look like z, which no patient has.
    logits = np.tile(np.log([[0.9, 0.05, 0.05]] * 4 + [[0.05, 0.05, 0.9]]), (40, 1))
    outputs = Outputs(logits, np.zeros(200, dtype=int), None, ("x", "y", "z"))
    result = evaluate(outputs, methods=["marginal"], coverages=[0.6], splits=20).results[0]
    assert (result.single, result.undetermined) == pytest.approx((0.8, 0.2), abs=0.02)
