"""A compact summary of the images that a model knows, and an image's distance from it."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from coverset.images import Pixels
from coverset.model.engine import Floats

Labels = NDArray[np.intp]

_SHRINKAGE = 0.01
_SAMPLED_ROWS = 32
_GRAIN_STEPS = (1, 2, 4, 8)
_APPEARANCES_KEPT = 1024


def appearance(pixels: Pixels) -> Floats:
    """Colour, contrast and grain. A network learns to ignore these, so its embedding can miss a blank image."""
    columns = pixels[:: max(1, len(pixels) // _SAMPLED_ROWS)].transpose(2, 1, 0).astype(np.float32, order="C")
    rows, planes = columns.shape[2], columns.reshape(3, -1)
    planes[::2] -= planes[1]
    means = planes.mean(axis=1)
    changes = [planes - means[:, None], *(planes[:, rows * n :] - planes[:, : -rows * n] for n in _GRAIN_STEPS)]
    sizes = np.concatenate([np.abs(change, out=change).sum(axis=1) for change in changes]) / planes.shape[1]
    return np.concatenate([means / 32, np.log(sizes + 0.1)])


def varied_appearance(pixels: Pixels, turn: int) -> Floats:
    """As it is, recompressed, softer or sharper, in turn.

    Training images often share one resizing and encoding, and a summary of them alone would find any other strange.
    """
    image = Image.fromarray(pixels)
    if turn % 4 == 1:
        image.save(encoded := io.BytesIO(), "JPEG", quality=85)
        image = Image.open(encoded)
    elif turn % 4:
        image = image.filter(ImageFilter.GaussianBlur(0.6) if turn % 4 == 2 else ImageFilter.UnsharpMask(1, 150, 0))
    return appearance(np.asarray(image))


@dataclass(frozen=True)
class Landmarks:
    """Points of shape (classes, count, dimensions), in a space where every class has unit covariance."""

    whitening: Floats
    points: Floats

    @classmethod
    def fit(cls, vectors: Floats, labels: Labels, classes: int, examples: int) -> "Landmarks":
        """Keep each class's mean and up to `examples` of its vectors."""
        groups = [vectors[labels == label] for label in range(classes)]
        means = np.stack([group.mean(axis=0, dtype=np.float64) for group in groups])
        variances, axes = np.linalg.eigh(np.cov(vectors - means[labels], rowvar=False))
        # With few images for the dimensions, the small variances are mostly luck.
        floor = variances.mean() * _SHRINKAGE * vectors.shape[1] / len(vectors) + 1e-12
        whitening = axes / np.sqrt(np.maximum(variances, 0) + floor)
        kept = [group[np.linspace(0, len(group) - 1, examples, dtype=int)] for group in groups]
        points = np.concatenate([means[:, None], np.stack(kept)], axis=1) @ whitening
        return cls(whitening.astype(np.float32), points.astype(np.float32))

    @cached_property
    def _by_dimension(self) -> Floats:
        return np.ascontiguousarray(self.points.transpose(2, 0, 1))

    def distances(self, vector: Floats) -> Floats:
        """To each class's nearest point. einsum does the products, since BLAS would start threads for them."""
        offsets = self._by_dimension - np.einsum("i,ij->j", vector, self.whitening)[:, None, None]
        lengths: Floats = np.sqrt(np.einsum("dcp,dcp->cp", offsets, offsets).min(axis=1))
        return lengths

    def scaled_to(self, vectors: Floats, labels: Labels) -> "Landmarks":
        """Measure in the 95th percentile of these vectors' distances, so that kinds of distance can be compared."""
        own = [self.distances(vector)[label] for vector, label in zip(vectors, labels, strict=True)]
        unit = np.float32(np.quantile(own, 0.95) + 1e-12)
        return Landmarks(self.whitening / unit, self.points / unit)


@dataclass(frozen=True)
class Sample:
    """Labelled images, as their embeddings and appearances."""

    embeddings: Floats
    appearances: Floats
    labels: Labels


@dataclass(frozen=True)
class Scope:
    """`limits` is, for each class, the distance that nearly all validation images are within."""

    embeddings: Landmarks
    appearances: Landmarks
    limits: Floats

    @classmethod
    def fit(cls, training: Sample, validation: Sample, classes: int) -> "Scope":
        labels = validation.labels
        embeddings = Landmarks.fit(training.embeddings, training.labels, classes, 0)
        appearances = Landmarks.fit(training.appearances, training.labels, classes, _APPEARANCES_KEPT // classes)
        draft = cls(
            embeddings.scaled_to(validation.embeddings, labels),
            appearances.scaled_to(validation.appearances, labels),
            np.zeros(classes, np.float32),
        )
        rows = zip(validation.embeddings, validation.appearances, labels, strict=True)
        own = np.array([draft.combined(embedding, looks)[label] for embedding, looks, label in rows])
        limits = [max(_nearly_all(own), _nearly_all(own[labels == label])) for label in range(classes)]
        return cls(draft.embeddings, draft.appearances, np.array(limits, np.float32))

    def distances(self, embedding: Floats, pixels: Pixels) -> Floats:
        """From each class."""
        return self.combined(embedding, appearance(pixels))

    def combined(self, embedding: Floats, looks: Floats) -> Floats:
        return np.hypot(self.embeddings.distances(embedding), self.appearances.distances(looks))

    def to_arrays(self) -> dict[str, Floats]:
        arrays = {"scope.limits": self.limits}
        for kind, landmarks in [("embeddings", self.embeddings), ("appearances", self.appearances)]:
            arrays |= {f"scope.{kind}.whitening": landmarks.whitening, f"scope.{kind}.points": landmarks.points}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> "Scope":
        embeddings, appearances = (
            Landmarks(arrays[f"scope.{kind}.whitening"], arrays[f"scope.{kind}.points"])
            for kind in ("embeddings", "appearances")
        )
        return cls(embeddings, appearances, arrays["scope.limits"])

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in self.to_arrays().values())).hexdigest()


def _nearly_all(distances: Floats) -> float:
    return float(np.quantile(distances, 0.99, method="higher")) if len(distances) else 0.0
