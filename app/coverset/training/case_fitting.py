"""Fits a head on pooled cases, as on images. Each pooling gets its own, and they are blended by how well they do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from coverset.conformal.arrays import Indices
from coverset.model.case_head import POOLINGS, CaseHead
from coverset.model.head import Floats
from coverset.training.folds import balancing_weights
from coverset.training.head_fitting import Embeddings, fit_blend

MOST_DRAWS = 64


@dataclass(frozen=True)
class PooledCases:
    """`vectors` is (cases, views, poolings, features). The last `probabilities` features are a base's, for an image."""

    vectors: Floats
    probabilities: int = 0

    def blocks(self) -> list[Embeddings]:
        """The base's few probabilities get a head of their own, or its many other features would drown them."""
        embeddings, probabilities = np.split(self.vectors, [self.vectors.shape[3] - self.probabilities], axis=3)
        blocks = [*np.moveaxis(embeddings, 2, 0), *[probabilities] * bool(self.probabilities)]
        return [block.__getitem__ for block in blocks]


def draws_for(sizes: Indices, labels: Indices) -> int:
    """Well under the size of nearly every case of every class, since a smaller case would show its size."""
    small = min(np.quantile(sizes[labels == label], 0.1) for label in np.unique(labels))
    return int(np.clip(small // 3, 3, MOST_DRAWS))


def fit_case_head(
    choices: Sequence[PooledCases],
    draws: int,
    labels: Indices,
    patients: Indices,
    classes: int,
    keep_going: Callable[[], None] = lambda: None,
    scored: int = 1,
) -> tuple[int, CaseHead, Floats]:
    """The choice that was taken, its head, and the cases' logits out of fold, as `fit_head` gives them."""
    fitted = fit_blend([each.blocks() for each in choices], labels, patients, classes, keep_going, scored)
    chosen, flat = choices[fitted.choice], fitted.head.weight - fitted.head.weight.mean(axis=0)
    parts = np.split(flat, [flat.shape[1] - len(POOLINGS) * chosen.probabilities], axis=1)
    weight = np.concatenate([part.reshape(classes, len(POOLINGS), part.shape[1] // len(POOLINGS)) for part in parts], 2)
    centre = np.average(chosen.vectors[:, 0], axis=0, weights=balancing_weights(labels, patients, 1)).astype(np.float32)
    baseline = fitted.head.bias - fitted.head.bias.mean() + (weight * centre).sum(axis=(1, 2), dtype=np.float64)
    return fitted.choice, CaseHead(weight, baseline.astype(np.float32), centre, draws), fitted.logits
