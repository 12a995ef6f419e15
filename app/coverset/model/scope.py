"""A compact summary of a calibration's images, and a new image's distance from each class in it."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageFilter
from scipy.spatial.distance import cdist

from coverset.images import Pixels
from coverset.model.head import Floats

_SAMPLED_ROWS = 32
_GRAIN_STEPS = (1, 2, 4, 8)


def appearance(pixels: Pixels) -> Floats:
    """Colour, contrast and grain. A network learns to ignore these, so its embedding can miss a blank image."""
    columns = pixels[:: max(1, len(pixels) // _SAMPLED_ROWS)].transpose(2, 1, 0).astype(np.float32, order="C")
    rows, planes = columns.shape[2], columns.reshape(3, -1)
    planes[::2] -= planes[1]
    means = planes.mean(axis=1)
    changes = [planes - means[:, None], *(planes[:, rows * n :] - planes[:, : -rows * n] for n in _GRAIN_STEPS)]
    sizes = np.concatenate([np.abs(change, out=change).sum(axis=1) for change in changes]) / planes.shape[1]
    return np.concatenate([means / 32, np.log(sizes + 0.1)])


def resaving_changes(pixels: Pixels) -> Floats:
    """What recompressing, softening and sharpening each do to an image's appearance."""
    image = Image.fromarray(pixels)
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    copies = [
        Image.open(encoded),
        *map(image.filter, [ImageFilter.GaussianBlur(0.6), ImageFilter.UnsharpMask(1, 150, 0)]),
    ]
    return np.stack([appearance(np.asarray(copy)) for copy in copies]) - appearance(pixels)


@dataclass(frozen=True)
class Landmarks:
    """Points of shape (classes, count, dimensions), in a space where every class has the same round spread.

    The points of a class without images lie at infinity.
    """

    whitening: Floats
    points: Floats

    def distances(self, vectors: Floats) -> Floats:
        """From each vector to each class's nearest point. einsum multiplies, since BLAS would start threads."""
        return self.nearest(np.einsum("ni,ij->nj", vectors, self.whitening))

    def nearest(self, whitened: Floats) -> Floats:
        squares = cdist(whitened, self._flat_points, "sqeuclidean")
        lengths: Floats = np.sqrt(squares.reshape(len(whitened), len(self.points), -1).min(axis=2))
        return lengths

    @cached_property
    def _flat_points(self) -> np.ndarray:
        return self.points.reshape(-1, self.points.shape[2]).astype(np.float64)


@dataclass(frozen=True)
class Scope:
    """`scales` evens out the classes' spreads. `limits` is each class's distance for when it has few patients.

    For whole cases, `caps` is each class's greatest limit, however far a calibration case lies.
    """

    embeddings: Landmarks
    appearances: Landmarks
    limits: Floats
    scales: Floats | None = None
    caps: Floats | None = None

    def distances(self, embeddings: Floats, appearances: Floats) -> Floats:
        """A row for each image and a column for each class."""
        combined: Floats = np.hypot(
            self.embeddings.distances(embeddings[:, 0]), self.appearances.distances(appearances)
        )
        return combined if self.scales is None else combined / self.scales

    def to_arrays(self) -> dict[str, Floats]:
        arrays = {"scope.limits": self.limits}
        for kind, landmarks in [("embeddings", self.embeddings), ("appearances", self.appearances)]:
            arrays |= {f"scope.{kind}.whitening": landmarks.whitening, f"scope.{kind}.points": landmarks.points}
        optional = {"scope.scales": self.scales, "scope.caps": self.caps}
        return arrays | {name: array for name, array in optional.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> "Scope | None":
        if "scope.limits" not in arrays:
            return None
        embeddings, appearances = (
            Landmarks(arrays[f"scope.{kind}.whitening"], arrays[f"scope.{kind}.points"])
            for kind in ("embeddings", "appearances")
        )
        return cls(
            embeddings, appearances, arrays["scope.limits"], arrays.get("scope.scales"), arrays.get("scope.caps")
        )

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in self.to_arrays().values())).hexdigest()
