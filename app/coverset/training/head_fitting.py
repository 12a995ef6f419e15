"""Fits a linear head on frozen embeddings, and scores each patient with a head that never saw them.

The head is a ridge regression on the classes plus its linear discriminant, scaled into logits. It needs only sums over
the images, so a fold's head comes from the other folds' sums, and the images never have to be in memory together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax

from coverset.conformal.arrays import Indices
from coverset.model.head import Floats, Head
from coverset.training.folds import balancing_weights, deal

Doubles = NDArray[np.float64]
# Gives the embeddings of some rows, with a first axis for the rows and a second for each one's views.
Embeddings = Callable[[Indices], Floats]

_FOLDS = 10
# Choices are tried on groups of folds, which takes a quarter of the time.
_GROUPS = 5
_PENALTIES = (0.02, 0.1, 0.5, 2.5, 12.5)
# A trial fits on three groups of five. With all of them, less of a penalty is needed.
_TRIAL_SHARE = 0.6
# How far a penalty's say falls with its loss, for each patient.
_EVIDENCE = 0.25
# A class weighs half as much as a large one when it has this many patients, so that a handful can't steer the head.
_HALF_WEIGHT_PATIENTS = 10
# Keeps the probabilities short of certainty when a few images happen to be told apart without fault.
_SMOOTHING = 0.02
_SCALES, _NEWTON_STEPS = (0.5, 30.0), 9
_MOST_CHECKED = 600
_ROWS_AT_ONCE = 512
_PASSES, _MOST_TO_VARY = 2900, 10_000


@dataclass(frozen=True)
class FittedHead:
    """`choice` is the kind of embedding that it reads. `logits` has the shape (rows, views, classes), out of fold."""

    choice: int
    head: Head
    logits: Floats


class _Choices(NamedTuple):
    """A penalty and a scale for each block of the choice, and how widely its logits then spread on new patients."""

    choice: int
    penalties: Doubles
    scales: Doubles
    spread: float


def views_for(images: int) -> int:
    """How many variations of each image to fit on. They help most where images are few, and cost least there."""
    return 1 if images > _MOST_TO_VARY else min(max(_PASSES // images, 2), 8)


def fit_head(
    choices: Sequence[Embeddings],
    labels: Indices,
    patients: Indices,
    classes: int,
    keep_going: Callable[[], None] = lambda: None,
    scored: int = 2,
) -> FittedHead:
    """Each head chooses its kind of embedding, its penalty and its scale on its own folds, by cross-validation.

    Rows come in a random order. The logits are for the first `scored` views, the last repeated if there are fewer.
    """
    return fit_blend([[each] for each in choices], labels, patients, classes, keep_going, scored)


def fit_blend(
    choices: Sequence[Sequence[Embeddings]],
    labels: Indices,
    patients: Indices,
    classes: int,
    keep_going: Callable[[], None],
    scored: int,
) -> FittedHead:
    """Each choice is a list of blocks, which are fitted apart and blended. The head reads them end to end."""
    count = min(_FOLDS, len(np.unique(patients)))
    dealt = deal(labels, patients, [1 / count] * (count - 1), np.random.default_rng(0))
    folds = np.unique(dealt, return_inverse=True)[1]
    sizes = np.bincount(np.unique(np.stack([patients, labels]), axis=1)[1], minlength=classes)
    weights = balancing_weights(labels, patients, 0.5) * (sizes / (sizes + _HALF_WEIGHT_PATIENTS))[labels]
    targets = np.eye(classes)[labels]
    ridges = [[_Ridge(block, targets, weights, folds, keep_going) for block in blocks] for blocks in choices]
    groups = np.unique(folds % _GROUPS).tolist()

    @cache
    def choose(unseen: int | None) -> _Choices:
        """From trials that neither fit nor check on the unseen group."""
        # Each trial lacks two groups, so it serves both.
        pairs = [pair for pair in combinations(groups, 2) if unseen is None or unseen in pair]
        checks = [(pair, group) for pair in pairs for group in pair if group != unseen]
        rows = np.concatenate([ridges[0][0].checked[group] for _, group in checks])
        smoothed = targets[rows] * (1 - _SMOOTHING) + _SMOOTHING / classes
        smoothed *= (weights[rows] / weights[rows].sum())[:, None]

        outputs = [
            np.array([np.hstack([ridge.checked_outputs(pair)[group] for pair, group in checks]) for ridge in blocks])
            for blocks in ridges
        ]
        trials = [_best_scales(each, smoothed) for each in outputs]
        losses, scales = trials[choice := int(np.argmin([each.min() for each, _ in trials]))]
        # Whatever does nearly as well gets a say, since the best one alone is largely luck.
        merits = -losses * _EVIDENCE * len(np.unique(patients[rows]))
        penalties, scales = np.exp(softmax(merits, axis=1) @ np.log(_PENALTIES)), softmax(merits) * scales
        variance = np.cov(np.tensordot(scales, outputs[choice]).T, aweights=weights[rows], bias=True)
        spread = np.sqrt(variance.trace() - variance.sum() / classes + 1e-12)
        return _Choices(choice, _TRIAL_SHARE * penalties, scales.sum(axis=1), spread)

    def fitted(without: list[int]) -> tuple[int, Head]:
        choice, penalties, scales, spread = choose(without[0] % _GROUPS if without else None)
        # A head that never met an outlier is bolder, and would overstate it. So all get the served head's spread.
        scales = scales * choose(None).spread / spread
        solved = [ridge.solve(without, [each])[0] for ridge, each in zip(ridges[choice], penalties, strict=True)]
        weight = np.vstack([scale * weight for scale, (weight, _) in zip(scales, solved, strict=True)])
        return choice, Head(weight.T.astype(np.float32), (scales @ [bias for _, bias in solved]).astype(np.float32))

    logits = np.empty((len(labels), scored, classes), np.float32)
    for fold in range(folds.max() + 1):
        choice, head = fitted([fold])
        for rows in _in_parts(np.flatnonzero(folds == fold)):
            blocks = [_flat(block(rows)).take(range(scored), axis=1, mode="clip") for block in choices[choice]]
            features = np.concatenate(blocks, axis=2)
            logits[rows] = features @ head.weight.T + head.bias
    return FittedHead(*fitted([]), logits)


class _Ridge:
    """The weighted sums of each fold, from which any union of folds is fitted."""

    def __init__(
        self, embeddings: Embeddings, targets: Doubles, weights: Doubles, folds: Indices, keep_going: Callable[[], None]
    ) -> None:
        self._keep_going = keep_going
        by_fold = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
        self.checked = [np.flatnonzero(folds % _GROUPS == each)[:_MOST_CHECKED] for each in np.unique(folds % _GROUPS)]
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
        self._all_squares = self._squares.sum(axis=0)
        self.checked_outputs = cache(self._checked_outputs)

    def solve(self, without: list[int], penalties: Sequence[float]) -> list[tuple[Doubles, Doubles]]:
        """A weight and a bias for each penalty, which is in units of each feature's own variance."""
        self._keep_going()
        squares = self._all_squares.copy()
        for fold in without:
            squares -= self._squares[fold]
        products = self._products.sum(axis=0) - self._products[without].sum(axis=0)
        mean, prior = squares[-1, :-1] / squares[-1, -1], products[-1] / squares[-1, -1]
        covariance = squares[:-1, :-1] / squares[-1, -1] - np.outer(mean, mean)
        cross = products[:-1] / squares[-1, -1] - np.outer(mean, prior)
        variances, ridges = np.maximum(covariance.diagonal(), 0) + 1e-3 * covariance.diagonal().mean() + 1e-6, []
        for penalty in penalties:
            penalised = covariance.copy()
            penalised.flat[:: len(mean) + 1] += penalty * variances
            factor = cho_factor(penalised.T, overwrite_a=True, check_finite=False)
            ridges.append(cho_solve(factor, cross.astype(np.float32), check_finite=False))
        sharp, offsets = _discriminant(np.stack(ridges), cross, prior)
        weights = ridges + sharp
        return [*zip(weights, prior + offsets - (mean + self._shift) @ weights, strict=True)]

    def _checked_outputs(self, groups: tuple[int, ...]) -> dict[int, Doubles]:
        """For each of these groups, the outputs on its checked rows at each penalty, of heads that saw none of them."""
        heads = self.solve([fold for fold in range(len(self._squares)) if fold % _GROUPS in groups], _PENALTIES)
        return {each: np.stack([self._samples[each] @ weight + bias for weight, bias in heads]) for each in groups}


def _discriminant(ridges: Doubles, cross: Doubles, prior: Doubles) -> tuple[Doubles, Doubles]:
    """The discriminant that goes with each ridge weight, at its size. Ridge finds all wrong classes equally far."""
    shares = np.maximum(prior, 1e-6)
    weights = ridges / shares @ np.linalg.pinv(np.eye(len(prior)) - cross.T @ ridges / shares)
    margins = (cross * weights).sum(axis=1)
    sizes = (cross * ridges).sum(axis=(1, 2)) / np.maximum(margins.sum(axis=1), 1e-12)
    return sizes[:, None, None] * weights, -sizes[:, None] * margins / shares / 2


def _best_scales(outputs: Doubles, targets: Doubles) -> tuple[Doubles, Doubles]:
    """For each (rows, classes) in `outputs`: the least log loss that a multiple reaches as logits, and the multiple."""
    # Sums over a few classes are many times quicker along the first axis.
    below, weights = np.moveaxis(outputs, -1, 0).copy(), targets.sum(axis=1)
    below -= below.max(axis=0)
    wanted = np.einsum("k...n,nk->...", below, targets)
    low, high = (np.full(wanted.shape, bound) for bound in _SCALES)
    scales = np.sqrt(low * high)
    for _ in range(_NEWTON_STEPS):
        total = (odds := np.exp(scales[..., None] * below)).sum(axis=0)
        mean, square = (odds * below).sum(axis=0) / total, (odds * below**2).sum(axis=0) / total
        slope, curvature = mean @ weights - wanted, (square - mean**2) @ weights + 1e-12
        low, high = np.where(slope < 0, scales, low), np.where(slope < 0, high, scales)
        # Newton's step overshoots where the loss is nearly straight.
        stepped = scales - slope / curvature
        scales = np.where((low <= stepped) & (stepped <= high), stepped, np.sqrt(low * high))
    return np.log(np.exp(scales[..., None] * below).sum(axis=0)) @ weights - scales * wanted, scales


def _flat(embeddings: Floats) -> Floats:
    return embeddings.reshape(*embeddings.shape[:2], -1)


def _in_parts(rows: Indices) -> list[Indices]:
    return np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
