"""Pools a case's images to one vector, scores it, and shares the score out among the images.

Every pooling is the expected highest or lowest value of a feature among a few of the images, drawn at random. So a
case's order doesn't matter, and on average neither does its size, as it would for a maximum or a top share.
Stored heads depend on these formulas.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from scipy.special import softmax

from coverset.model.head import Floats

Doubles = NDArray[np.float64]

POOLINGS = ("mean", "spread", "highest", "lowest")
_SPREAD = POOLINGS.index("spread")
_VALUES_AT_ONCE = 1 << 20


class Features(Protocol):
    """A row for each image and a column for each feature. It may lie on disk, and is read a few columns at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: tuple[slice, slice], /) -> NDArray[np.floating]: ...


def image_features(logits: Floats, embeddings: Floats, most: int) -> Floats:
    """As many parts of each embedding as `most` numbers hold, and then the probabilities of the base's own classes."""
    parts = embeddings[:, : max(1, most // embeddings.shape[2])]
    return np.hstack([parts.reshape(len(parts), -1), softmax(logits, axis=1) if logits.size else logits])


@lru_cache(256)
def highest_of(draws: int, images: int) -> Doubles:
    """The chance that each image, from the lowest to the highest, is the highest of those drawn."""
    draws, ranks = min(draws, images), np.arange(images, 0, -1)
    all_within = np.append(1, np.cumprod(np.maximum(ranks - draws, 0) / ranks))
    return np.diff(all_within[::-1])


def pool(features: Features, draws: int) -> Floats:
    """A row for each of `POOLINGS`."""
    weights = _rank_weights(draws, features.shape[0])
    parts = (np.einsum("pi,fi->pf", weights, np.sort(values)) for _, values in _by_columns(features))
    return np.hstack([*parts], dtype=np.float32)


@dataclass(frozen=True)
class CaseHead:
    """`weight` is (classes, poolings, features). `centre` is a typical case, pooled, and `baseline` its logits.

    The logits of a case sum to zero.
    """

    weight: Floats
    baseline: Floats
    centre: Floats
    draws: int

    def features(self, logits: Floats, embeddings: Floats) -> Floats:
        return image_features(logits, embeddings, self.weight.shape[2] - logits.shape[1])

    def logits(self, pooled: Floats) -> Floats:
        """For one case or many. Not BLAS, whose rounding would depend on how many share the call."""
        logits: Floats = np.einsum("...pf,kpf->...k", pooled - self.centre, self.weight, dtype=np.float64)
        return (logits + self.baseline).astype(np.float32)

    def contributions(self, features: Features) -> Doubles:
        """A row for each image and a column for each class. With the baseline, they add up to the case's logits."""
        images = features.shape[0]
        weights, total = _rank_weights(self.draws, images).astype(np.float32), np.zeros((len(self.baseline), images))
        for columns, values in _by_columns(features):
            order, weight, centre = values.argsort(), self.weight[..., columns], self.centre[:, columns]
            np.put_along_axis(ranks := np.empty_like(order), order, np.arange(images), axis=1)
            for pooling, by_rank in enumerate(weights):
                # The spread's weights sum to zero, so a typical case's spread is taken from all the images evenly.
                is_spread = pooling == _SPREAD
                origin = values.mean(axis=1) if is_spread else centre[pooling]
                total += weight[:, pooling] @ (by_rank[ranks] * (values - origin[:, None]))
                total -= is_spread * (weight[:, pooling] @ centre[pooling])[:, None] / images
        return total.T

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({name: np.array(value, order="C") for name, value in vars(self).items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> "CaseHead":
        arrays = safetensors.numpy.load(content)
        return cls(arrays["weight"], arrays["baseline"], arrays["centre"], int(arrays["draws"]))


def _rank_weights(draws: int, images: int) -> Doubles:
    mean, highest = highest_of(1, images), highest_of(draws, images)
    return np.stack([mean, highest_of(2, images) - mean, highest, highest[::-1]])


def _by_columns(features: Features) -> Iterator[tuple[slice, Floats]]:
    """A few features at a time, a row for each."""
    step = max(1, _VALUES_AT_ONCE // features.shape[0])
    for start in range(0, features.shape[1], step):
        columns = slice(start, start + step)
        yield columns, np.ascontiguousarray(features[:, columns].T, np.float32)
