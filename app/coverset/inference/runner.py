"""From prepared images to plain arrays, such that what shares an image's batch changes at most its rounding."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coverset.errors import ModelFailure
from coverset.images import Pixels, PreparedImage, Preprocessing, in_groups
from coverset.inference.batching import Batcher
from coverset.inference.engine import Engine
from coverset.model.head import Floats, Head
from coverset.model.scope import appearance

# How many images one thread takes through each stage together.
GROUP_SIZE = 8

OnBatch = Callable[[int], None]


def _unheard(size: int) -> None:
    pass


class ImageOutputs(NamedTuple):
    """A row for each image. `embeddings` are as `Engine` describes them, and `digests` hash the pixels."""

    logits: Floats
    embeddings: Floats
    appearances: Floats
    digests: Sequence[bytes]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self, strict=True)

    @classmethod
    def of_rows(cls, rows: Iterable[tuple[Any, ...]]) -> "ImageOutputs":
        logits, embeddings, appearances, digests = zip(*rows, strict=True)
        return cls(np.stack(logits), np.stack(embeddings), np.stack(appearances), digests)


class BatchedEngine:
    """Gathers its callers' images into those batch sizes at which an engine gives the same outputs."""

    def __init__(self, engine: Engine, preprocessing: Preprocessing) -> None:
        self.engine = engine
        shape = (max(engine.batch_sizes), preprocessing.height, preprocessing.width, 3)
        self._noise = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
        self._sizes = _agreeing_sizes(engine, self._noise)
        self._batcher = Batcher(self._run_batch, self._sizes[-1], engine.streams)
        self._failed = False
        # How many callers, each with a group of images, keep the engine busy. One more gathers the next batch, but
        # for single images it would only make the threads change cores all the time.
        self.groups_in_flight = math.ceil(self._sizes[-1] / GROUP_SIZE) * (engine.streams + (self._sizes[-1] > 1))

    def run(
        self, images: Sequence[Pixels], *, bulk: bool = False, on_batch: OnBatch = _unheard
    ) -> tuple[Floats, Floats]:
        """Models share an engine, so `on_batch` hears only of the images that were given with it."""
        parts = in_groups(((image, on_batch) for image in images), self._sizes[-1])
        rows = (row for part in parts for row in self._batcher(part, bulk=bulk))
        logits, embeddings = map(np.stack, zip(*rows, strict=True))
        return logits, embeddings

    def require_finite(self) -> None:
        if not all(np.isfinite(each).all() for each in self.run([self._noise[0]])):
            raise ModelFailure("The engine's numbers overflow.")

    def is_healthy(self) -> bool:
        """After a failed batch, try another, since a service that is not ready gets no traffic to recover with."""
        if self._failed:
            try:
                self.run([self._noise[0]])
            except ModelFailure:
                return False
        return True

    def _run_batch(self, items: list[tuple[Pixels, OnBatch]]) -> Sequence[tuple[Floats, Floats]]:
        images = [image for image, _ in items]
        size = next(size for size in self._sizes if size >= len(images))
        try:
            logits, embeddings = self.engine.run(np.stack(images + images[:1] * (size - len(images))))
        except Exception as error:
            self._failed = True
            raise ModelFailure("The engine failed on a batch. Try again, and see the log if it goes on.") from error
        self._failed = False
        for on_batch, count in Counter(on_batch for _, on_batch in items).items():
            on_batch(count)
        return list(zip(logits, embeddings, strict=True))[: len(images)]


class Runner:
    """An engine, and the bundle's own head if it has one."""

    def __init__(self, batched: BatchedEngine, head: Head | None = None, on_batch: OnBatch = _unheard) -> None:
        self.batched = batched
        self._head, self._on_batch = head, on_batch

    def run(self, images: Sequence[PreparedImage], *, bulk: bool = False) -> ImageOutputs:
        """Fails if any image does. Bulk work waits for single images."""
        logits, embeddings = self.batched.run([image.pixels for image in images], bulk=bulk, on_batch=self._on_batch)
        if self._head:
            logits = self._head.logits(embeddings)
        if not np.isfinite(logits).all():
            raise ModelFailure("The model's output is not a number, so there is no set. Check the bundle's weights.")
        appearances = np.stack([appearance(image.pixels) for image in images])
        return ImageOutputs(logits, embeddings, appearances, [image.digest for image in images])


def _agreeing_sizes(engine: Engine, noise: Pixels) -> list[int]:
    """Keep the batch sizes that give the same outputs as the largest, wherever an image stands in the batch.

    Libraries choose kernels by shape, and kernels round differently.
    """

    def outputs(images: Pixels) -> Floats:
        return np.hstack([each.reshape(len(images), each[0].size) for each in engine.run(images)])

    sizes = sorted(engine.batch_sizes)
    while len(sizes) > 1:
        images = noise[: sizes[-1]]
        expected = outputs(images)[::-1]
        allowed = engine.rounding * expected.std()
        agreeing = [n for n in sizes if np.abs(outputs(images[::-1][:n].copy()) - expected[:n]).max() <= allowed]
        if sizes[-1] in agreeing:
            return agreeing
        sizes.pop()
    return sizes
