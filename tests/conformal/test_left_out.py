from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from coverset.conformal import METHODS, SCORES, leave_one_out
from coverset.conformal.arrays import as_alphas, as_delta
from coverset.conformal.bounds import allowed_misses
from coverset.conformal.ranking import widen_ties
from coverset.conformal.scores import Scorer, log_softmax
from coverset.errors import InvalidInput


def threshold_without(patient, scored, alpha, delta):
    """Walk down the others' scores in fractions. `scored` pairs each score with its patient."""
    sizes = Counter(owner for _, owner in scored)
    allowed = allowed_misses(len(sizes), alpha, delta, len(sizes) == len(scored))
    others = sorted((each for each in scored if each[1] != patient), reverse=True)
    if allowed < 0 or not others:
        return None
    weight = 0
    for score, owner in others:
        weight += Fraction(1, sizes[owner])
        if weight > allowed + Fraction(1, 10**9):  # With a confidence, the allowance is itself a rounded float.
            return score
    return others[-1][0]


def by_brute_force(logits, labels, patients, *, method, score, coverage, confidence, allow_empty, u, **ccaps):
    rows, classes = logits.shape
    scores = Scorer(score).every_label(log_softmax(logits), u)
    owners = range(rows) if patients is None else patients
    scored = list(zip(widen_ties(scores[np.arange(rows), labels]), owners, strict=True))
    alphas, delta = as_alphas(coverage, classes), as_delta(confidence)
    ranked = [
        [e for e, y in zip(scored, labels, strict=True) if y == c or method == "marginal"] for c in range(classes)
    ]
    for row, patient in enumerate(owners):
        bars = [threshold_without(patient, ranked[c], alphas[c], delta) for c in range(classes)]
        if method == "ccaps":
            counted = sorted((bars[c] for c in ccaps["guaranteed_classes"]), key=lambda bar: (bar is None, bar))
            bars = [counted[-1 - ccaps["exclude_hardest"]]] * classes
        members = {c for c in range(classes) if bars[c] is None or scores[row, c] <= bars[c]}
        findings = {c for c in members if bars[c] is not None and c in labels}
        likeliest = np.flatnonzero(logits[row] == logits[row].max()).tolist()
        if (members or not allow_empty) and not members.intersection(likeliest):
            members.add(likeliest[0])
        found = "single" if len(members) == 1 else "ambiguous"
        yield [c in members for c in range(classes)], found if findings else "undetermined" if members else "empty"


@pytest.mark.parametrize("by_patient", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_it_agrees_with_leaving_out_each_patient_in_turn(method, by_patient):
    decisions = Counter()
    for seed in range(80):
        random = np.random.default_rng(seed)
        rows, classes = random.integers(1, 70), random.integers(2, 5)
        labels = random.choice(classes, rows, p=random.dirichlet(np.ones(classes)))
        logits = random.normal(size=(rows, classes)) + 2 * np.eye(classes)[labels]
        data = logits.round() if seed % 3 else logits, labels, random.integers(25, size=rows) if by_patient else None
        options = {
            "method": method,
            "score": SCORES[seed % 5],
            "coverage": random.choice([0.1, 0.5, 0.7, 0.8, 0.9], classes),
            "confidence": 0.8 if seed % 4 == 0 else None,
            "allow_empty": seed % 2 == 0,
            "u": random.random(rows),
        }
        if method == "ccaps":
            counted = random.permutation(classes)[: random.integers(1, classes + 1)].tolist()
            options |= {"guaranteed_classes": counted, "exclude_hardest": random.integers(len(counted))}
        sets = leave_one_out(*data, **options)
        assert list(zip(sets.in_set.tolist(), sets.decisions, strict=True)) == list(by_brute_force(*data, **options))
        decisions.update(sets.decisions)
    assert min(decisions[each] for each in ("single", "ambiguous", "empty", "undetermined")) > 20


@pytest.mark.parametrize(("patients", "missed"), [(18, 0), (19, 1), (38, 1), (39, 2)])
def test_it_keeps_the_misses_that_the_whole_calibration_is_allowed(patients, missed):
    labels = np.repeat([0, 1], patients)
    logits = np.eye(2)[labels] * np.linspace(5, 9, 2 * patients)[:, None]
    expected = {"single": 2 * (patients - missed), "empty": 2 * missed} if missed else {"undetermined": 2 * patients}
    assert Counter(leave_one_out(logits, labels).decisions) == expected


def test_a_class_is_forced_in_for_its_only_patient():
    sets = leave_one_out([[3, 0], [3, 0], [0, 3]], [0, 0, 1], coverage=0.5)
    assert sets.forced.tolist() == [[False, False], [False, False], [False, True]]
    assert sets.decisions == ["single", "single", "undetermined"]


@pytest.mark.parametrize("method", METHODS)
def test_no_rows_give_no_sets(method):
    assert leave_one_out(np.empty((0, 3)), [], method=method).in_set.shape == (0, 3)


def test_bad_input_is_refused_as_by_calibrate():
    with pytest.raises(InvalidInput, match="belong to ccaps"):
        leave_one_out([[1, 0]], [0], exclude_hardest=1)
