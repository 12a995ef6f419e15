"""A linear layer on a network's embeddings, which takes the place of the network's own."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def tapped_blocks(depth: int) -> list[int]:
    """The blocks whose inputs a head reads too. They carry over to another lab's images better than the last one.

    Stored heads depend on this formula.
    """
    return sorted({max(1, block) for block in (depth // 6, depth // 2, depth - 1)} - {depth})


@dataclass(frozen=True)
class Head:
    """`weight` has a row for each class, which reads an embedding's parts end to end, as far as it reaches."""

    weight: Floats
    bias: Floats

    def logits(self, embeddings: Floats) -> Floats:
        features = embeddings.reshape(len(embeddings), 1, -1)[..., : self.weight.shape[1]]
        # Not BLAS, whose rounding would depend on how many images share the call.
        logits: Floats = (features * self.weight).sum(axis=2) + self.bias
        return logits

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(array, np.float32) for name, array in vars(self).items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Head":
        return cls(**safetensors.numpy.load(content))
