"""An engine behind a batcher, such that no image's output depends on what shares its batch."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from coverset.errors import ModelFailure
from coverset.images import Pixels, Preprocessing, in_groups
from coverset.model.batching import Batcher
from coverset.model.engine import Engine, Floats, Logits
from coverset.model.scope import appearance

# How many images one thread takes through each stage together.
GROUP_SIZE = 8


class Reading(NamedTuple):
    """An image's logits, and what the scope check compares."""

    logits: Logits
    embedding: Floats
    appearance: Floats


class Runner:
    def __init__(self, engine: Engine, preprocessing: Preprocessing, on_batch: Callable[[int], None]) -> None:
        self._engine = engine
        self._on_batch = on_batch
        shape = (max(engine.batch_sizes), preprocessing.height, preprocessing.width, 3)
        self._noise = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
        self._sizes = _agreeing_sizes(engine, self._noise)
        self._batcher = Batcher(self._run, self._sizes[-1], engine.streams)
        self._failed = False

    @property
    def groups_in_flight(self) -> int:
        """How many callers, each with a group of images, keep the engine busy."""
        return math.ceil(self._sizes[-1] / GROUP_SIZE) * (self._engine.streams + 1)

    def logits(self, pixels: Pixels) -> Logits:
        return self.read([pixels])[0].logits

    def read(self, images: Sequence[Pixels], *, bulk: bool = False) -> list[Reading]:
        """Fails if any image does."""
        readings = []
        for reading in self.read_each(images, bulk=bulk):
            if isinstance(reading, ModelFailure):
                raise reading
            readings.append(reading)
        return readings

    def read_each(self, images: Sequence[Pixels], *, bulk: bool = False) -> list[Reading | ModelFailure]:
        outputs: list[tuple[Logits, Floats] | ModelFailure] = []
        for part in in_groups(images, self._sizes[-1]):
            try:
                outputs += self._batcher(part, bulk=bulk)
            except ModelFailure as error:
                outputs += [error] * len(part)
        return [
            output if isinstance(output, ModelFailure) else self._reading(pixels, *output)
            for pixels, output in zip(images, outputs, strict=True)
        ]

    def _reading(self, pixels: Pixels, logits: Logits, embedding: Floats) -> Reading | ModelFailure:
        if not np.isfinite(logits).all():
            return ModelFailure("The model's output is not a number, so there is no set. Check the bundle's weights.")
        return Reading(logits, embedding, appearance(pixels))

    def is_healthy(self) -> bool:
        """After a failed batch, try another, since a service that is not ready gets no traffic to recover with."""
        if self._failed:
            try:
                self.logits(self._noise[0])
            except ModelFailure:
                return False
        return True

    def _run(self, images: list[Pixels]) -> Sequence[tuple[Logits, Floats]]:
        size = next(size for size in self._sizes if size >= len(images))
        try:
            logits, embeddings = self._engine.run(np.stack(images + images[:1] * (size - len(images))))
        except Exception as error:
            self._failed = True
            raise ModelFailure("The engine failed on a batch. Try again, and see the log if it goes on.") from error
        self._failed = False
        self._on_batch(len(images))
        return list(zip(logits, embeddings, strict=True))[: len(images)]


def _agreeing_sizes(engine: Engine, noise: Pixels) -> list[int]:
    """Keep the batch sizes that give the same bits as the largest, wherever an image stands in the batch.

    Libraries choose kernels by shape, and kernels round differently.
    """
    sizes = sorted(engine.batch_sizes)
    while len(sizes) > 1:
        images = noise[: sizes[-1]]
        expected = np.hstack(engine.run(images))[::-1]
        agreeing = [n for n in sizes if np.array_equal(np.hstack(engine.run(images[::-1][:n].copy())), expected[:n])]
        if sizes[-1] in agreeing:
            return agreeing
        sizes.pop()
    return sizes
