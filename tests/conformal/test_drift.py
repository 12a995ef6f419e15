import numpy as np
import pytest

from coverset.conformal.audits import Sampling, observed_coverage
from coverset.conformal.betting import rate_payouts
from coverset.conformal.drift import AuditTest, ImageDriftTest, allowed_miss_rate, rank_payouts


def watched(calibration, labels, stream):
    test = ImageDriftTest(calibration, labels, None)
    for strangeness in stream.tolist():
        test.observe(strangeness)
    return test


def audited(known, new, classes=3, seed=0):
    """The threshold admits 95%, as the rank rule does."""
    threshold, test = np.sort(known)[(len(known) + 1) // 20 - 1], AuditTest(known.tolist(), classes, str(seed))
    allowed = allowed_miss_rate(0.95, 0, len(known), guaranteed=True)
    for chance in new(threshold).tolist():
        test.observe(chance, chance < threshold, allowed)
        if test.rang_after:
            break
    return test


@pytest.mark.parametrize("ties", [False, True])
def test_an_unlucky_small_calibration_is_not_taken_for_a_change(ties):
    random = np.random.default_rng(0)

    def draw(count):
        return random.normal(size=count).round(0 if ties else 9)

    assert sum(bool(watched(draw(19), np.zeros(19, int), draw(200)).rang_after) for _ in range(100)) <= 2


def test_a_change_after_a_long_calm_rings_soon():
    random = np.random.default_rng(1)
    stream = np.concatenate([random.normal(size=3000), random.normal(2, size=100)])

    assert 3000 < watched(random.normal(size=100), np.zeros(100, int), stream).rang_after < 3040


def test_a_change_in_how_common_the_classes_are_is_no_alarm():
    random, labels = np.random.default_rng(2), np.repeat([0, 1], [300, 30])

    assert watched(random.normal(3 * labels), labels, random.normal(3, size=500)).rang_after is None
    assert watched(random.normal(3 * labels), labels, random.normal(6, size=50)).rang_after


def test_silence_counts_only_once_the_alarm_could_have_rung():
    random = np.random.default_rng(3)

    def could_have_rung(patients, observations):
        return watched(random.normal(size=patients), np.zeros(patients, int), np.zeros(observations)).could_have_rung

    assert [could_have_rung(100, 1), could_have_rung(100, 10), could_have_rung(5, 500)] == [False, True, False]


def test_a_true_80_percent_rings_within_200_audits_nine_times_in_ten():
    random = np.random.default_rng(4)

    def new(threshold):
        return np.where(random.random(200) < 0.8, random.uniform(threshold, 1, 200), 0)

    assert np.mean([bool(audited(random.random(100), new, seed=seed).rang_after) for seed in range(200)]) >= 0.9


def test_a_calibration_that_is_honestly_a_little_under_its_level_seldom_rings():
    random = np.random.default_rng(5)

    tests = [audited(random.random(19), lambda _: random.random(300), seed=seed) for seed in range(100)]

    assert sum(bool(test.rang_after) for test in tests) <= 2


def test_every_bet_is_fair():
    p = (np.arange(10**6)[:, None] + 0.5) / 10**6

    assert rank_payouts(p).mean(axis=0) == pytest.approx(1, abs=1e-3)
    assert rate_payouts(1.0 * (p < 0.2), 0.2, np.array([0.1, 0.9])).mean(axis=0) == pytest.approx(1)


@pytest.mark.parametrize("picks", ["images", "patients"])
def test_audits_find_the_patients_mean_however_they_were_picked(picks):
    random = np.random.default_rng(6)
    sizes, rates = np.repeat([60, 3], 300), np.repeat([0.02, 0.3], 300)
    chosen = random.choice(600, 600, p=sizes / sizes.sum() if picks == "images" else None)
    missed = {}
    for patient in chosen:
        missed.setdefault(str(patient), []).append(random.random() < rates[patient])

    coverage, low, high = observed_coverage(missed, Sampling.of({str(n): int(s) for n, s in enumerate(sizes)}, missed))

    assert low < 0.84 < high
    assert coverage == pytest.approx(0.84, abs=0.06)
