"""Bags of features, from Python."""

import re
from itertools import combinations

import numpy as np
import pytest

from coverset.cases import CaseModel, fit_cases
from coverset.errors import InvalidInput
from coverset.model.case_head import pool
from tests.conftest import ROOT


def draw(random, count, sizes=(100, 100), telling=3):
    labels, bags = np.arange(count) % 2, []
    for label in labels:
        bags.append(random.normal(size=(sizes[label], 16)) + 0.2 * random.normal(size=16))
        bags[-1][: telling * label, :2] += 6
    return bags, labels


def test_pooling_is_the_mean_over_every_draw_of_a_few_images():
    bag = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
    pairs, triples = (np.array([*combinations(bag, count)]) for count in (2, 3))

    expected = [
        bag.mean(axis=0),
        np.ptp(pairs, axis=1).mean(axis=0) / 2,
        triples.max(axis=1).mean(axis=0),
        triples.min(axis=1).mean(axis=0),
    ]

    assert pool(bag, 3) == pytest.approx(np.array(expected), abs=1e-6)
    assert np.array_equal(pool(bag, 3), pool(bag[::-1], 3))


@pytest.mark.parametrize("exact", [False, True])
def test_three_telling_rows_in_a_hundred_are_found_and_weigh_most(exact, tmp_path):
    random = np.random.default_rng(0)
    bags, labels = draw(random, 120)
    fit_cases(bags, np.array(["normal", "tumour"])[labels], exact=exact).save(tmp_path / "model.npz")
    model, (new, truth) = CaseModel.load(tmp_path / "model.npz"), draw(random, 100)

    sets = model.predict(new, 0.9)

    assert (model.classes, model.approximate) == (["normal", "tumour"], not exact)
    assert sets.in_set[np.arange(100), truth].mean() > 0.8 and sets.in_set.sum(axis=1).mean() < 1.1
    contributions, baseline = model.contributions(new[1])
    assert contributions.sum(axis=0) + baseline == pytest.approx(model.logits(new[1:2])[0], abs=1e-4)
    assert set(contributions[:, 1].argsort()[-3:]) == {0, 1, 2}


def test_a_bags_size_does_not_give_away_its_label():
    random = np.random.default_rng(1)
    model = fit_cases(*draw(random, 200, sizes=(15, 300), telling=0))
    new, truth = draw(random, 600, sizes=(15, 300), telling=0)

    scores = model.logits(new)[:, 1]

    assert (scores[truth == 1, None] > scores[truth == 0]).mean() == pytest.approx(0.5, abs=0.08)


def test_small_and_foreign_bags_are_out_of_scope_and_a_change_rings_the_alarm():
    random = np.random.default_rng(2)
    model, (new, truth) = fit_cases(*draw(random, 120)), draw(random, 60)

    sets = model.predict([new[0][:10], 5 * new[0]])

    assert (sets.decisions, sets.in_set.all()) == (["out_of_scope"] * 2, True)
    assert model.image_alarm(new) is None and model.image_alarm([3 * bag for bag in new]) < 30
    assert model.audit_alarm(new, truth.tolist()) is None
    assert model.audit_alarm(new, (1 - truth).tolist()) < 30


def test_rows_that_many_bags_share_do_not_make_new_ones_seem_strange():
    random = np.random.default_rng(4)
    known, new = ([random.permutation(rows)[:30] for _ in range(60)] for rows in random.normal(size=(2, 150, 64)))

    decisions = fit_cases(known, np.arange(60) % 2).predict(new).decisions

    assert decisions.count("out_of_scope") < 12


@pytest.mark.parametrize("bad", [np.zeros((0, 16)), np.zeros(16), np.zeros((5, 3)), np.full((5, 16), np.nan)])
def test_a_bad_bag_is_refused(bad):
    bags, labels = draw(np.random.default_rng(3), 8)

    with pytest.raises(InvalidInput):
        fit_cases([*bags[1:], bad], labels)
    with pytest.raises(InvalidInput):
        fit_cases(bags, labels).predict([bad])


def test_the_manuals_example_runs(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "cases.md").read_text(), re.DOTALL)[1], {})

    assert "single" in capsys.readouterr().out
