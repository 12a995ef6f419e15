"""Takes a case's images through a model a part at a time, and reads what was saved back in flat memory."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, tee
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from coverset.calibration.case_scope import CASE_SAMPLE, CaseSample
from coverset.conformal.arrays import Indices
from coverset.errors import UnreadableImage
from coverset.images import PreparedImage, Preprocessing
from coverset.images.sources import ImageSource
from coverset.inference.loop import infer
from coverset.inference.runner import ImageOutputs, Runner
from coverset.model.head import Floats
from coverset.store.parts import Parts

Arrays = dict[str, NDArray[Any]]
# What to keep of each runner's outputs on a part: arrays with a row for each image, and perhaps `features`.
Keep = Callable[[list[ImageOutputs]], Arrays]


@dataclass(frozen=True)
class FeaturesOnDisk:
    """One runner's features. Each part lies in the file feature after feature, at its offset."""

    file: IO[bytes]
    parts: Sequence[tuple[int, int]]
    order: Indices
    first: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.order), self.width

    def __getitem__(self, index: tuple[slice, slice]) -> NDArray[np.float16]:
        start, stop, _ = index[1].indices(self.width)
        found = (
            os.pread(self.file.fileno(), 2 * rows * (stop - start), offset + 2 * rows * (self.first + start))
            for offset, rows in self.parts
        )
        columns = np.hstack([np.frombuffer(each, np.float16).reshape(stop - start, -1) for each in found])
        return columns.take(self.order[index[0]], axis=1).T


@dataclass(frozen=True)
class EmbeddedCase:
    """Its readable images, in the order of their hashes, so that the order in which they were sent never matters.

    `arrays` has `digest`, `source`, `number` and whatever was kept. `problems` has a source, a number and a message.
    """

    arrays: Arrays
    features: list[FeaturesOnDisk]
    problems: list[tuple[int, int, str]]

    def __len__(self) -> int:
        return len(self.arrays["number"])

    @property
    def distinct(self) -> int:
        """Copies of an image are no further evidence."""
        return len(np.unique(self.arrays["digest"].view("S32")))

    def digests(self, rows: slice = slice(None)) -> list[bytes]:
        return [row.tobytes() for row in self.arrays["digest"][rows]]

    def sample(self) -> CaseSample:
        """For the scope check, which reads the first part of an embedding."""
        rows, columns = slice(CASE_SAMPLE), slice(self.arrays["width"][0])
        return CaseSample(
            np.stack([each[rows, columns] for each in self.features]), self.arrays["appearance"][rows].copy()
        )

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.arrays["digest"].tobytes()).digest()

    def read_again(self, sources: Sequence[ImageSource | None], rows: Iterable[int]) -> list[PreparedImage]:
        images = []
        for row in rows:
            source = sources[self.arrays["source"][row]]
            assert source is not None
            [image] = source.read(self.arrays["number"][[row]])
            if isinstance(image, str):
                raise UnreadableImage(image)
            images.append(image)
        return images


def keep_features(features: Callable[[Floats, Floats], Floats], outputs: list[ImageOutputs]) -> Arrays:
    """For a case head: what `features` makes of each runner's logits and embeddings, and the images' appearance."""
    stacked = np.stack([features(each.logits, each.embeddings) for each in outputs], axis=1, dtype=np.float16)
    width = np.full(len(stacked), outputs[0].embeddings.shape[2])
    return {"features": stacked, "appearance": outputs[0].appearances, "width": width}


def embed_source(
    source: ImageSource,
    runners: Sequence[Runner],
    sizing: Preprocessing,
    keep: Keep,
    path: Path,
    on_done: Callable[[int], None],
    refuse: Callable[[int, PreparedImage], str | None] = lambda number, image: None,
) -> list[Path]:
    """Save its parts beside `path`, unless an earlier attempt did. `refuse` may return a problem with an image."""
    parts, problems = Parts(path, source.count), dict[int, str]()
    stand_in = PreparedImage(np.zeros((sizing.height, sizing.width, 3), np.uint8), bytes(32))

    def checked(images: Iterator[PreparedImage | str]) -> Iterator[PreparedImage]:
        for number, image in zip(parts.missing.tolist(), images, strict=True):
            problems[number] = image if isinstance(image, str) else refuse(number, image) or ""
            yield stand_in if isinstance(image, str) else image

    def encode(numbers: Indices, rows: list[tuple[Any, ...]]) -> bytes:
        outputs = [ImageOutputs.of_rows(each) for each in zip(*rows, strict=True)]
        own: Arrays = {
            "digest": np.frombuffer(b"".join(outputs[0].digests), np.uint8).reshape(-1, 32),
            "number": numbers,
        }
        own["problem"] = np.array([problems.pop(number) for number in numbers.tolist()])
        np.savez(encoded := io.BytesIO(), allow_pickle=False, **own, **keep(outputs))
        return encoded.getvalue()

    with closing(source.read(parts.missing)) as images:
        streams = zip(runners, tee(checked(images), len(runners)), strict=True)
        loops = (chain.from_iterable(each.rows() for each in infer(*stream)) for stream in streams)
        parts.finish(zip(*loops, strict=True), encode, on_done)
    return [*parts.paths.values()]


def load_case(parts: Sequence[Sequence[Path]], file: IO[bytes]) -> EmbeddedCase:
    """From each source's saved parts. The features go to `file`, which must be empty and stay open."""
    found, placed, problems = list[Arrays](), list[tuple[int, int]](), list[tuple[int, int, str]]()
    runners = width = 0
    for source, path in ((source, path) for source, paths in enumerate(parts) for path in paths):
        with np.load(path) as saved:
            arrays = dict(saved)
        is_sound = (messages := arrays.pop("problem")) == ""
        faulty = zip(arrays["number"][~is_sound].tolist(), messages[~is_sound].tolist(), strict=True)
        problems += [(source, *each) for each in faulty]
        arrays = {name: array[is_sound] for name, array in arrays.items()} | {"source": np.full(is_sound.sum(), source)}
        if (features := arrays.pop("features", None)) is not None and len(features):
            placed.append((file.tell(), len(features)))
            _, runners, width = features.shape
            file.write(features.transpose(1, 2, 0).tobytes())
        found.append(arrays)
    file.flush()
    if not found:
        found = [{"number": np.arange(0), "source": np.arange(0), "digest": np.zeros((0, 32), np.uint8)}]
    joined = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    order = joined["digest"].view("S32")[:, 0].argsort(kind="stable")
    stored = [FeaturesOnDisk(file, placed, order, runner * width, width) for runner in range(runners)]
    return EmbeddedCase({name: array[order] for name, array in joined.items()}, stored, problems)
