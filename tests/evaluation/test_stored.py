import re
from dataclasses import astuple, replace

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy.stats import binomtest, ttest_1samp

from coverset.conformal import calibrate, leave_one_out
from coverset.evaluation import Evaluation, Outputs, calibration_report, to_html, to_json


def report(outputs, method="classwise", coverage=0.9, score="lac", guaranteed_classes=None, **options):
    data = outputs.logits, outputs.labels, outputs.patients
    rule = calibrate(*data, method, score, guaranteed_classes=guaranteed_classes, seed=0).rule(coverage)
    return calibration_report(
        outputs,
        title="<script>",
        method=method,
        score=score,
        coverage=[coverage] * len(outputs.classes),
        confidence=None,
        exclude_hardest=0,
        guaranteed_classes=guaranteed_classes,
        guarantees=rule.guarantees,
        **options,
    )


def simulated(random, patients_a_class, images_each=1, strength=4.0):
    patients = np.repeat(range(3 * patients_a_class), images_each)
    shared = random.normal(size=(3 * patients_a_class, 3))[patients]
    logits = (shared + random.normal(size=shared.shape)) / np.sqrt(2) + strength * np.eye(3)[patients % 3]
    return Outputs(logits, patients % 3, patients, ("x", "y", "z"))


@pytest.mark.parametrize("images_each", [1, 4])
@pytest.mark.parametrize("patients", [19, 20, 39])
def test_the_share_of_singles_is_what_the_calibration_gives_new_patients(patients, images_each):
    random, predicted, given = np.random.default_rng(patients), [], []
    for _ in range(25):
        own = simulated(random, patients, images_each, strength=3)
        rule = calibrate(own.logits, own.labels, own.patients).rule(0.95)
        predicted.append(report(own, coverage=0.95).results[0].single)
        given.append(rule.predict(simulated(random, 1000, strength=3).logits).decisions.count("single") / 3000)
    assert np.mean(given) > 0.5
    assert np.mean(predicted) == pytest.approx(np.mean(given), abs=0.03)
    assert np.abs(np.subtract(predicted, given)).mean() < 0.07


def test_a_stored_calibration_says_what_it_lacks_and_what_was_left_out(outputs):
    found = report(outputs)
    assert [each.patients_needed for each in found.classes] == [0, 0, 3]
    assert (found.splits, found.calibration_patients) == (196, 195)
    page = to_html(found)
    assert "Each of the 196 patients was answered from thresholds set on the other 195" in page
    assert page.count("Guaranteed") == 2
    assert page.count("In every set: can't be ruled out") == 1
    assert "no finding" not in page
    assert TypeAdapter(Evaluation).validate_json(to_json(found)) == found


def test_noise_is_told_from_a_good_model_though_both_are_covered():
    good, noise = (report(simulated(np.random.default_rng(0), 199, strength=each), coverage=0.95) for each in (4, 0))
    assert noise.results[0].coverage.mean >= 189 / 199
    assert min(each.right_single.low for each in good.results[0].classes) > 0.85
    assert max(each.right_single.high for each in noise.results[0].classes) < 0.1
    page = to_html(noise)
    assert not re.search(r">Coverage<|Worst class|CovGap", page)
    assert "Only audits of new patients can test it" in page


def test_wrong_singles_are_counted_by_patient_under_the_true_class():
    # Of y's 20 patients, one gave ten images, and five of them look just like x.
    labels, patients = np.repeat([0, 1], [20, 29]), np.minimum(range(49), 39)
    logits = 5 * np.eye(2)[np.where(np.arange(49) < 44, labels, 0)]
    found = report(Outputs(logits, labels, patients, ("x", "y")))
    x, y = found.results[0].classes
    assert [each.mean for each in (x.likeliest_right, x.right_single, x.wrong_single)] == [1, 1, 0]
    assert [each.mean for each in (y.likeliest_right, y.right_single, y.wrong_single)] == [0.975, 0.975, 0.025]
    assert (found.results[0].single, found.accuracy) == (1, 44 / 49)
    assert ">2.5%<" in to_html(found)


def test_intervals_count_patients_not_images():
    own = simulated(np.random.default_rng(0), 30, strength=2)
    copied = Outputs(*(np.repeat(each, 10, axis=0) for each in (own.logits, own.labels, own.patients)), own.classes)
    once, tenfold = report(own).results[0], report(copied).results[0]
    rate, repeated = once.classes[0].right_single, tenfold.classes[0].right_single
    assert (rate.low, rate.high) == pytest.approx(tuple(binomtest(round(30 * rate.mean), 30).proportion_ci()))
    assert repeated.low <= rate.low < rate.high <= repeated.high
    sizes = leave_one_out(own.logits, own.labels, coverage=0.9).in_set.sum(axis=1)
    assert astuple(tenfold.set_size) == pytest.approx((sizes.mean(), *ttest_1samp(sizes, 0).confidence_interval()))


@pytest.mark.parametrize(
    ("options", "shown"),
    [({"method": "marginal"}, [0, 1, 2]), ({"method": "ccaps", "guaranteed_classes": [0]}, [1, 2])],
)
def test_coverage_is_shown_only_for_classes_with_no_guarantee(outputs, options, shown):
    found = report(replace(outputs, classes=("0", "1", "2")), **options)
    page = to_html(found)
    table = page.split("Coverage of the classes with no guarantee")[1]
    assert re.findall(r'scope="row">(\d)', table) == [str(column) for column in shown]
    assert f'"warn">{found.results[0].classes[1].coverage.mean:.1%}<' in table
    assert page.count("Guaranteed") == 3 - len(shown)


def test_a_class_with_no_patients_has_no_rates(outputs):
    found = report(replace(outputs, labels=np.minimum(outputs.labels, 1)), "marginal")
    rare = found.results[0].classes[2]
    assert (rare.coverage, rare.likeliest_right, rare.right_single, rare.wrong_single) == (None,) * 4
    assert ">no patients<" in to_html(found)


def test_allow_empty_and_the_uniforms_reach_the_sets():
    own = simulated(np.random.default_rng(0), 50)
    plain, filled = report(own).results[0], report(own, allow_empty=False).results[0]
    assert plain.empty > 0.05
    assert (filled.empty, filled.undetermined) == (0, plain.empty)
    u = np.random.default_rng(1).random(150)
    decisions = leave_one_out(own.logits, own.labels, score="aps", coverage=0.9, u=u).decisions
    assert report(own, score="aps", u=u).results[0].single == decisions.count("single") / 150
    assert report(own, score="aps", u=u).results != report(own, score="aps").results
    assert report(own, score="aps") == report(own, score="aps")


def test_caveats_come_first_and_once(outputs):
    found = report(replace(outputs, caveats=["<Unchecked>"]), caveats=["Imported.", "<Unchecked>"])
    assert found.caveats == found.notes[:2] == ("<Unchecked>", "Imported.")
    page = to_html(found)
    assert page.count("&lt;Unchecked&gt;") == 1
    assert page.index("&lt;Unchecked&gt;") < page.index("What this calibration promises")


def test_a_calibration_of_one_patient_still_has_a_report():
    found = report(Outputs(np.eye(2), np.arange(2), ["a", "a"], ("x", "y")))
    assert found.results == ()
    assert "Nothing could be measured" in to_html(found)


def test_the_page_stands_alone_and_keeps_names_as_text(outputs):
    page = to_html(report(outputs))
    assert "&lt;b&gt;atypical" in page
    assert page.count("<svg") == 4
    assert not re.search(r"<script|<b>|<link|src=|href=|url\(|@import|case-\d", page)
