"""Each class's share of a case, from a model of single images."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.special import softmax

from coverset.conformal.counts import ShareEstimator
from tests.support.cases import ask, image_rows, slide_of
from tests.support.data import CLASSES, by_image, by_patient, changed, png

SENT = [png(600 + number, kind) for number, kind in enumerate([0] * 6 + [1] * 4 + [2] * 2)]


def test_counts_hold_the_true_shares_and_are_the_same_for_a_slide(calibrated):
    job = ask(calibrated, SENT)

    counts = job["result"]["counts"]
    assert [each["label"] for each in counts] == list(CLASSES)
    for each, truth in zip(counts, (6 / 12, 4 / 12, 2 / 12), strict=True):
        assert 0 < each["low"] <= truth <= each["high"] < 1 and each["guaranteed"]
    assert {each["index"] for each in counts[2]["examples"]} == {10, 11}
    assert [row["index"] for row in image_rows(calibrated, job)] == [*map(str, range(12))]
    of_slide = ask(calibrated, [slide_of(SENT)], "slides")["result"]["counts"]
    assert [each["high"] for each in of_slide] == [each["high"] for each in counts]
    once, copied = (ask(calibrated, SENT[:1] * copies)["result"]["counts"][0]["low"] for copies in (1, 3))
    assert 0 < copied == pytest.approx(once)
    narrower = ask(calibrated, SENT, coverage=0.6)["result"]["counts"]
    assert all(own["high"] < other["high"] for own, other in zip(narrower, counts, strict=True))


@pytest.mark.parametrize(
    ("files", "form", "sent", "words"),
    [
        (by_image(), {"unit": "image"}, SENT, "not by patient"),
        (by_patient(10), {}, SENT, "too few"),
        (by_patient(), {}, [*SENT, b"torn"], "unreadable"),
        (by_patient(), {}, [changed(each, lambda pixels: 255 - pixels) for each in SENT], "out of scope"),
    ],
    ids=["no patients", "few patients", "unreadable", "unlike"],
)
def test_where_there_is_no_interval_the_answer_says_why(client, files, form, sent, words):
    client.calibrate(files, **form)

    job = ask(client, sent)

    assert {(each["low"], each["high"], each["guaranteed"]) for each in job["result"]["counts"]} == {(0, 1, False)}
    assert words in job["result"]["notes"][0] and words in client.get(f"/v1/jobs/{job['id']}/report.html").text


def test_merged_and_ignored_classes_are_counted_and_a_label_stays_text(client):
    client.calibrate(merge="<b>both</b>:neutrophil,eosinophil")
    job = ask(client, SENT)

    assert [(each["label"], round(each["share"], 1)) for each in job["result"]["counts"]] == [
        ("<b>both</b>", 0.7),
        ("lymphocyte", 0.3),
    ]
    page = client.get(f"/v1/jobs/{job['id']}/report.html")
    assert ("<b>" in page.text, "default-src 'none'" in page.headers["content-security-policy"]) == (False, True)
    client.calibrate(ignore="eosinophil", activate="true")
    assert [each["guaranteed"] for each in ask(client, SENT)["result"]["counts"]] == [True, True, False]


def patients(random, count, sizes):
    """A model that overcalls class 1, and errs alike on one patient's images."""
    owners = np.arange(count).repeat(random.choice(sizes, count))
    labels = (random.random(len(owners)) < random.beta(0.6, 1.5, count)[owners]).astype(int)
    scores = 3 * labels - 0.8 + random.normal(size=len(owners)) + 0.5 * random.normal(size=count)[owners]
    return softmax(np.column_stack([0 * scores, scores]), axis=1), labels, owners


@pytest.mark.parametrize("new_sizes", [(10, 40, 100), (5,), (1000,)])
def test_intervals_hold_their_level_on_new_patients_of_any_size(new_sizes):
    random, held, errors = np.random.default_rng(0), [], []
    for _ in range(40):
        estimator = ShareEstimator(*patients(random, 39, (10, 40, 100)))
        probabilities, labels, owners = patients(random, 30, new_sizes)
        for rows in (owners == owner for owner in range(30)):
            shares = estimator.shares(probabilities[rows])
            low, high = estimator.interval(shares, rows.sum(), 1, Fraction(1, 10), None)
            held.append(low <= labels[rows].mean() <= high)
            errors.append((shares[1] - labels[rows].mean(), probabilities[rows, 1].mean() - labels[rows].mean()))

    assert 0.88 < np.mean(held) < 0.999
    corrected, plain = np.mean(errors, axis=0)
    assert abs(corrected) < 0.05 < 0.15 < plain
