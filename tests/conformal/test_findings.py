import numpy as np
import pytest

from coverset.conformal import calibrate


def with_bars(*bars, rare=()):
    """A calibration whose classes enter a 95% set at these probabilities. The `rare` ones have too few patients."""
    classes = len(bars)
    labels = np.repeat(range(classes), [3 if column in rare else 19 for column in range(classes)])
    rows = [
        [bar if c == column else (1 - bar) / (classes - 1) for c in range(classes)] for column, bar in enumerate(bars)
    ]
    return calibrate(np.log(rows)[labels], labels)


def test_a_single_never_overrules_the_model():
    calibration, new = with_bars(0.95, 0.04, 0.5), np.log([[0.92, 0.05, 0.03], [0.97, 0.02, 0.01], [0.9, 0.01, 0.09]])
    sets = calibration.rule().predict(new)
    assert sets.in_set.tolist() == [[True, True, False], [True, False, False], [False] * 3]
    assert np.argwhere(sets.added).tolist() == [[0, 0]]
    assert sets.decisions == ["ambiguous", "single", "empty"]
    assert sets.p_values[0, 0] == 0.05


@pytest.mark.parametrize("allow_empty", [True, False])
def test_the_textbook_set_gets_no_likeliest_class_beside_another(allow_empty):
    in_set = with_bars(0.95, 0.04, 0.5).predict_sets(np.log([[0.92, 0.05, 0.03]]), allow_empty=allow_empty)
    assert in_set.tolist() == [[False, True, False]]


def test_the_likeliest_beside_a_forced_label_is_undetermined():
    sets = with_bars(0.95, 0.5, 0.5, rare=[2]).rule().predict(np.log([[0.92, 0.05, 0.03]]))
    assert (sets.added.tolist(), sets.forced.tolist()) == ([[True, False, False]], [[False, False, True]])
    assert sets.decisions == ["undetermined"]


def test_one_of_the_tied_likeliest_is_enough():
    tied = np.log([[0.45, 0.45, 0.1]])
    assert with_bars(0.9, 0.4, 0.5).rule().predict(tied).in_set.tolist() == [[False, True, False]]
    assert with_bars(0.9, 0.9, 0.05).rule().predict(tied).in_set.tolist() == [[True, False, True]]


@pytest.mark.parametrize(
    "options",
    [{"method": "marginal"}, {"method": "ccaps", "guaranteed_classes": [0]}, {"method": "ccaps", "exclude_hardest": 1}],
)
def test_a_class_with_no_patients_is_never_a_finding(options):
    labels = np.repeat([0, 1], 19)
    rule = calibrate(np.log([[0.4, 0.3, 0.3], [0.3, 0.4, 0.3]])[labels], labels, **options).rule()
    sets = rule.predict(np.log([[0.05, 0.05, 0.9], [0.45, 0.05, 0.5], [0.9, 0.05, 0.05]]))
    assert sets.in_set.tolist() == [[False, False, True], [True, False, True], [True, False, False]]
    assert sets.decisions == ["undetermined", "ambiguous", "single"]
    assert not (sets.forced | sets.added).any()
