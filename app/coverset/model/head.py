"""A linear layer on a network's embeddings, which takes the place of the network's own."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Head:
    """`weight` has a row for each class."""

    weight: Floats
    bias: Floats

    def logits(self, embeddings: Floats) -> Floats:
        # Not BLAS, whose rounding would depend on how many images share the call.
        logits: Floats = (embeddings[:, None] * self.weight).sum(axis=2) + self.bias
        return logits

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(array, np.float32) for name, array in vars(self).items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Head":
        return cls(**safetensors.numpy.load(content))
