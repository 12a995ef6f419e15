"""What runs a network."""

from collections.abc import Sequence
from typing import Protocol

from coverset.images import Pixels
from coverset.model.head import Floats as Floats

Logits = Floats


class Engine(Protocol):
    """`run` takes (n, height, width, 3) pixels, n one of `batch_sizes`, from up to `streams` threads at once.

    It returns their logits, and embeddings of shape (n, parts, width). The first part is what the network's own head
    read. For a vision transformer the others describe the normalised patch tokens going into each of `tapped_blocks`:
    first their means, then their standard deviations.

    `rounding` is how far an image's outputs may move with its batch, as a share of their spread.
    """

    streams: int
    rounding: float

    @property
    def batch_sizes(self) -> Sequence[int]: ...

    def run(self, pixels: Pixels) -> tuple[Logits, Floats]: ...
