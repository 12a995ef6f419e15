"""How the int8 engine is to approximate a network."""

import hashlib
from dataclasses import dataclass

from coverset.model.head import Floats


@dataclass(frozen=True)
class Range:
    """For each channel of a layer's input: its mean, and how far it strays from that."""

    mean: Floats
    reach: Floats


@dataclass(frozen=True)
class Plan:
    """`tokens` is how many patch tokens each block passes on."""

    ranges: dict[str, Range]
    tokens: tuple[int, ...]

    @property
    def digest(self) -> bytes:
        arrays = (each.mean.tobytes() + each.reach.tobytes() for _, each in sorted(self.ranges.items()))
        return hashlib.sha256(repr(self.tokens).encode() + b"".join(arrays)).digest()
