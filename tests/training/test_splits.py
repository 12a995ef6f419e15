import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coverset.errors import InvalidInput
from coverset.training.folds import balancing_weights
from coverset.training.recipe import PRESETS, Recipe
from coverset.training.splits import split


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 29)), max_size=60))
def test_patients_stay_on_one_side_and_every_class_is_trained_on(extra):
    labels, patients = np.array([(0, patient) for patient in range(30)] + extra).T
    folds, held_out = split(labels, patients, PRESETS["paper"])
    for fold in folds:
        sides = [fold.training, fold.validation, held_out]
        assert sorted(np.concatenate(sides)) == list(range(len(labels)))
        assert sum(len(set(patients[side])) for side in sides) == 30
        assert set(labels[fold.training]) == set(labels)
    validated = np.concatenate([fold.validation for fold in folds])
    assert len(set(validated)) == len(validated)


def test_each_part_gets_its_share_of_a_rare_class():
    labels = np.repeat([0, 1], [950, 50])
    folds, held_out = split(labels, np.arange(1000), PRESETS["paper"])
    assert np.bincount(labels[held_out]).tolist() == [285, 15]
    assert [np.bincount(labels[fold.validation]).tolist() for fold in folds] == [[133, 7]] * 5


def test_the_seed_decides_the_split():
    first, again, other = (split(np.arange(50) % 2, np.arange(50), Recipe(seed=seed))[0][0] for seed in (1, 1, 2))
    assert first.validation.tolist() == again.validation.tolist() != other.validation.tolist()


def test_too_few_patients_are_refused():
    with pytest.raises(InvalidInput, match=r"too few patients \(2\)"):
        split(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 1]), Recipe())


def test_weights_balance_classes_and_their_patients():
    weights = balancing_weights(np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 1, 0, 2]), 1)
    assert weights == pytest.approx([0.5, 0.5, 0.5, 1.5, 1.5, 1.5])
