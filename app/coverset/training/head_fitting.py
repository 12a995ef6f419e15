"""Fits a linear head on frozen embeddings, and scores each patient with a head that never saw them.

The head is a ridge regression on the classes, scaled into logits. It needs only sums over the images, so a fold's head
comes from the other folds' sums, and the images never have to be in memory together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from coverset.conformal.arrays import Indices
from coverset.images import Preprocessing
from coverset.model.head import Floats, Head
from coverset.training.folds import balancing_weights, deal

Doubles = NDArray[np.float64]
# Gives the embeddings of some rows, with a first axis for the rows and a second for each one's views.
Embeddings = Callable[[Indices], Floats]

FEWEST_PATIENTS = 3
_FOLDS = 10
_PENALTIES = (0.02, 0.1, 0.5, 2.5)
# A class weighs half as much as a large one when it has this many patients, so that a handful can't steer the head.
_HALF_WEIGHT_PATIENTS = 10
# Keeps the probabilities short of certainty when a few images happen to be told apart without fault.
_SMOOTHING = 0.02
_MOST_CHECKED = 300
_ROWS_AT_ONCE = 512
_PASSES, _MOST_TO_FLIP = 2900, 10_000


@dataclass(frozen=True)
class FittedHead:
    """`choice` is the kind of embedding that it reads. `logits` has the shape (rows, views, classes), out of fold."""

    choice: int
    head: Head
    logits: Floats


def views_for(images: int, preprocessing: Preprocessing) -> int:
    """How many flips and turns of each image to fit on. They help most where images are few, and cost least there."""
    views = 1 if images > _MOST_TO_FLIP else min(max(_PASSES // images, 2), 8)
    return views if preprocessing.height == preprocessing.width else min(views, 4)


def fit_head(
    choices: Sequence[Embeddings],
    labels: Indices,
    patients: Indices,
    classes: int,
    keep_going: Callable[[], None] = lambda: None,
) -> FittedHead:
    """Each head chooses its kind of embedding, its penalty and its scale on its own folds, by cross-validation.

    Rows come in a random order. The logits are for the first two views, or twice for an only one.
    """
    count = min(_FOLDS, len(np.unique(patients)))
    folds = np.unique(deal(labels, patients, [1 / count] * (count - 1), np.random.default_rng(0)), return_inverse=True)[
        1
    ]
    sizes = np.bincount(np.unique(np.stack([patients, labels]), axis=1)[1], minlength=classes)
    weights = balancing_weights(labels, patients, 0.5) * (sizes / (sizes + _HALF_WEIGHT_PATIENTS))[labels]
    targets = np.eye(classes)[labels]
    ridges = [_Ridge(each, targets, weights, folds, keep_going) for each in choices]

    def chosen(without: frozenset[int]) -> tuple[int, Head]:
        rest = sorted(set(folds.tolist()) - without)
        rows = np.concatenate([ridges[0].checked[fold] for fold in rest])
        trials = []
        for choice, ridge in enumerate(ridges):
            outputs = np.concatenate([ridge.checked_outputs(without | {fold})[fold] for fold in rest], axis=1)
            trials += [(*_best_scale(each, targets[rows], weights[rows]), choice, n) for n, each in enumerate(outputs)]
        _, scale, choice, penalty = min(trials)
        weight, bias = ridges[choice].solve(without, _PENALTIES[penalty : penalty + 1])[0]
        return choice, Head((scale * weight.T).astype(np.float32), (scale * bias).astype(np.float32))

    logits = np.empty((len(labels), 2, classes), np.float32)
    for fold in range(folds.max() + 1):
        choice, head = chosen(frozenset({fold}))
        for rows in _in_parts(np.flatnonzero(folds == fold)):
            logits[rows] = _flat(choices[choice](rows)[:, :2]) @ head.weight.T + head.bias
    return FittedHead(*chosen(frozenset()), logits)


class _Ridge:
    """The weighted sums of each fold, from which any union of folds is fitted."""

    def __init__(
        self, embeddings: Embeddings, targets: Doubles, weights: Doubles, folds: Indices, keep_going: Callable[[], None]
    ) -> None:
        self._keep_going = keep_going
        by_fold = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
        self.checked = [rows[:_MOST_CHECKED] for rows in by_fold]
        self._samples = [_flat(embeddings(rows)[:, :1])[:, 0] for rows in self.checked]
        # Any shift gives the same head. One near the mean keeps the sums precise.
        self._shift = self._samples[0].mean(axis=0)
        width = len(self._shift)
        self._squares = np.zeros((len(by_fold), width + 1, width + 1), np.float32)
        self._products = np.zeros((len(by_fold), width + 1, targets.shape[1]))
        for fold, fold_rows in enumerate(by_fold):
            for rows in _in_parts(fold_rows):
                keep_going()
                centred = _flat(embeddings(rows)) - self._shift
                roots = np.sqrt(weights[rows] / centred.shape[1], dtype=np.float32)[:, None, None]
                scaled = np.pad(centred, [(0, 0), (0, 0), (0, 1)], constant_values=1) * roots
                self._squares[fold] += (flat := scaled.reshape(-1, width + 1)).T @ flat
                self._products[fold] += (scaled * roots).sum(axis=1).T @ targets[rows]
        self._all_squares = self._squares.sum(axis=0, dtype=np.float64)
        self.checked_outputs = cache(self._checked_outputs)

    def solve(self, without: frozenset[int], penalties: Sequence[float]) -> list[tuple[Doubles, Doubles]]:
        """A weight and a bias for each penalty, which is in units of each feature's own variance."""
        self._keep_going()
        squares = self._all_squares - self._squares[[*without]].sum(axis=0)
        products = self._products.sum(axis=0) - self._products[[*without]].sum(axis=0)
        mean, prior = squares[-1, :-1] / squares[-1, -1], products[-1] / squares[-1, -1]
        covariance = squares[:-1, :-1] / squares[-1, -1] - np.outer(mean, mean)
        cross = products[:-1] / squares[-1, -1] - np.outer(mean, prior)
        variances, solved = np.maximum(covariance.diagonal(), 0) + 1e-3 * covariance.diagonal().mean() + 1e-6, []
        for penalty in penalties:
            penalised = (covariance + np.diag(penalty * variances)).astype(np.float32)
            factor = cho_factor(penalised.T, overwrite_a=True, check_finite=False)
            weight = cho_solve(factor, cross.astype(np.float32), check_finite=False)
            solved.append((weight, prior - (mean + self._shift) @ weight))
        return solved

    def _checked_outputs(self, without: frozenset[int]) -> dict[int, Doubles]:
        """For each fold that is left out, the outputs on its checked rows at each penalty."""
        heads = self.solve(without, _PENALTIES)
        return {fold: np.stack([self._samples[fold] @ weight + bias for weight, bias in heads]) for fold in without}


def _best_scale(outputs: Doubles, targets: Doubles, weights: Doubles) -> tuple[float, float]:
    """The least log loss that a multiple of the outputs reaches as logits, and that multiple."""
    smoothed = (targets * (1 - _SMOOTHING) + _SMOOTHING / targets.shape[1]) * (weights / weights.sum())[:, None]

    def loss(scale: float) -> float:
        return -float((smoothed * log_softmax(scale * outputs, axis=1)).sum())

    best = minimize_scalar(loss, bounds=(1, 60), options={"xatol": 0.05})
    return best.fun, best.x


def _flat(embeddings: Floats) -> Floats:
    return embeddings.reshape(*embeddings.shape[:2], -1)


def _in_parts(rows: Indices) -> list[Indices]:
    return np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
