"""How the int8 engine is to approximate a network."""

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
