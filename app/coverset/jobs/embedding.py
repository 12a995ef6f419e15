"""One pass of a model over a labelled data set, keeping all that a head or a calibration needs of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from typing import IO, Any

import numpy as np

from coverset.calibration.scope_fitting import fit_scope
from coverset.conformal.arrays import Indices
from coverset.images import LabelledImage, LabelledScan, LabelledSet, Limits, PreparedImage
from coverset.images.labelled import patient_numbers
from coverset.images.signatures import Signature
from coverset.inference.engine_choice import Engines
from coverset.inference.loop import DECODERS, infer
from coverset.model.head import Floats
from coverset.model.overlap import OverlapCheck, Refuse
from coverset.model.scope import Scope, resaving_changes
from coverset.model.training_hashes import TrainingHashes
from coverset.training.variations import varied

OnProgress = Callable[[int, int], None]

# One image in this many, picked by its hash, shows the scope check what resaving does.
_RESAVED_ONE_IN = 16
_ROWS_AT_ONCE = 1024
# Fitting a head takes memory as the square of this, so a wide network's last parts are left out.
_MOST_FEATURES = 6144


@dataclass(frozen=True)
class Embedded:
    """Rows are in the order of the images' hashes, so the same images give the same result however they were laid out.

    `logits` has a first axis for the engines. The embeddings wait in a file, so that memory stays flat.
    """

    digests: Sequence[bytes]
    images: Sequence[LabelledImage]
    logits: Floats
    appearances: Floats
    signatures: Signature
    resavings: Floats
    duplicates: int
    _file: IO[bytes]
    _shape: tuple[int, ...]
    _places: Indices

    @property
    def labels(self) -> Indices:
        return np.array([image.label for image in self.images])

    @property
    def patients(self) -> Indices:
        return patient_numbers(self.images)

    def embeddings(self, rows: Indices) -> Floats:
        """Of shape (rows, views, parts, width). The views are each engine's, then the variations."""
        found = np.empty((len(rows), *self._shape), np.float16)
        for row, place in zip(found, self._places[rows].tolist(), strict=True):
            self._file.seek(place * row.nbytes)
            row.ravel()[:] = np.frombuffer(self._file.read(row.nbytes), np.float16)
        return found.astype(np.float32)

    def scope(self, labels: Indices) -> tuple[Scope | None, Floats]:
        engines, _, classes = self.logits.shape
        parts = (self.embeddings(rows)[:, :engines, 0].astype(np.float16) for rows in self.in_parts())
        embeddings: Any = np.concatenate([*parts]).swapaxes(0, 1)
        return fit_scope(embeddings, self.appearances, self.resavings, labels, self.patients, classes)

    def in_parts(self) -> list[Indices]:
        return np.array_split(np.arange(len(self.digests)), 1 + len(self.digests) // _ROWS_AT_ONCE)

    def only(self, rows: Indices) -> "Embedded":
        listed = {"digests": [self.digests[row] for row in rows], "images": [self.images[row] for row in rows]}
        arrays = {name: getattr(self, name)[rows] for name in ("appearances", "signatures", "_places")}
        return replace(self, logits=self.logits[:, rows], **listed, **arrays)  # type: ignore[arg-type]


def embed(
    engines: Engines,
    names: Sequence[str],
    labelled: LabelledSet,
    limits: Limits,
    progress: OnProgress,
    file: IO[bytes],
    views: int = 1,
    seen: Refuse | None = None,
) -> Embedded:
    """Every engine that `names` lists sees each image as it is, and the first also sees `views` - 1 variations."""
    sizing = engines.bundle.config.preprocessing
    overlap = OverlapCheck(TrainingHashes.load(engines.bundle.path), engines.tuning.hashes, sizing, limits, seen)
    scan = LabelledScan(labelled, sizing, limits, overlap.problem, progress, DECODERS)
    stride = max(1, min(_RESAVED_ONE_IN, len(labelled.images) // 32))
    found: list[tuple[bytes, LabelledImage, Signature]] = []
    resavings: dict[bytes, Floats] = {}

    def noted() -> Iterator[PreparedImage]:
        for image, prepared in scan:
            found.append((prepared.digest, image, prepared.signature))
            if not prepared.digest[-1] % stride:
                resavings[prepared.digest] = resaving_changes(prepared.pixels)
            yield prepared

    passes = [*((name, 0) for name in names), *((names[0], view) for view in range(1, views))]
    streams = zip(passes, tee(noted(), len(passes)), strict=True)
    loops = [infer(engines.runner(name), images, partial(varied, view)) for (name, view), images in streams]
    logits, appearances = [], []
    for group in zip(*loops, strict=True):
        parts = max(1, _MOST_FEATURES // group[0].embeddings.shape[2])
        embeddings = np.stack([each.embeddings[:, :parts] for each in group], axis=1, dtype=np.float16)
        file.write(embeddings.tobytes())
        logits.append(np.stack([each.logits for each in group[: len(names)]]))
        appearances.append(group[0].appearances)
    order = np.array(sorted(range(len(found)), key=lambda row: found[row][0]))
    digests, images, signatures = zip(*(found[row] for row in order), strict=True)
    return Embedded(
        digests,
        images,
        np.concatenate(logits, axis=1)[:, order],
        np.concatenate(appearances)[order],
        np.stack(signatures),
        np.vstack([np.zeros_like(appearances[0][0]), *(resavings[digest] for digest in sorted(resavings))]),
        scan.duplicates,
        file,
        embeddings.shape[1:],
        order,
    )
