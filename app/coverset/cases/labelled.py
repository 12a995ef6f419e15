"""One pass of a model over labelled cases, keeping all that a head or a calibration needs of each."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from coverset.calibration.case_scope import CASE_SAMPLE, CaseSample, fit_case_scope
from coverset.cases.embedding import EmbeddedCase, embed_source, keep_features, load_case
from coverset.conformal.arrays import Indices
from coverset.errors import Fault, FaultyRows, UnreadableImage
from coverset.images import LabelledImage, Limits, PreparedImage
from coverset.images.cases import LabelledCase, OpenCases
from coverset.images.entries import faulty_rows
from coverset.images.labelled import patient_numbers
from coverset.images.signatures import Signature
from coverset.images.sources import ImageSource
from coverset.inference.engine_choice import Engines
from coverset.inference.loop import infer
from coverset.inference.runner import Runner
from coverset.model.case_head import pool
from coverset.model.head import Floats
from coverset.model.overlap import OverlapCheck, Refuse
from coverset.model.scope import Scope, resaving_changes
from coverset.model.training_hashes import TrainingHashes
from coverset.training.variations import varied

# This many of a case's images are read again: for their signatures, and to see what another stain or framing would do.
_READ_AGAIN = 12
_SAME_IMAGES = "Most of this case's images are also those of another patient or label. Give each case once."


class PooledCase(NamedTuple):
    """`vector` is (views, poolings, features): each engine's view, and then the variations.

    The other arrays are of the images with the lowest hashes.
    """

    case: LabelledCase
    digest: bytes
    size: int
    vector: Floats
    sample: CaseSample
    hashes: list[bytes]
    signatures: Signature
    resavings: Floats


@dataclass(frozen=True)
class PooledUpload:
    """`logits` is (engines, cases, classes), once a head has given them."""

    cases: Sequence[PooledCase]
    draws: int
    logits: Floats
    duplicates = 0

    @property
    def digests(self) -> list[bytes]:
        return [each.digest for each in self.cases]

    @property
    def images(self) -> list[LabelledCase]:
        """A case stands where an image does."""
        return [each.case for each in self.cases]

    @property
    def signatures(self) -> Signature:
        return np.concatenate([each.signatures for each in self.cases])

    @property
    def labels(self) -> Indices:
        return np.array([each.case.label for each in self.cases])

    @property
    def patients(self) -> Indices:
        return patient_numbers(self.images)

    @property
    def sizes(self) -> Indices:
        return np.array([each.size for each in self.cases])

    @property
    def vectors(self) -> Floats:
        return np.stack([each.vector for each in self.cases])

    def scope(self, labels: Indices) -> tuple[Scope | None, Floats]:
        samples, resavings = [each.sample for each in self.cases], np.vstack([each.resavings for each in self.cases])
        return fit_case_scope(samples, resavings, labels, self.patients, self.logits.shape[2], self.draws)

    def only(self, rows: Indices) -> "PooledUpload":
        return replace(self, cases=[self.cases[row] for row in rows], logits=self.logits[:, rows])


def count_images(labelled: OpenCases) -> Indices:
    """Each case's images or tiles. Raises `FaultyRows` for the slides that can't be cut."""
    sizes, faults = [], list[Fault]()
    for case in labelled.cases:
        try:
            sizes.append(sum(source.count for source in labelled.sources(case)))
        except FaultyRows as error:
            faults += error.faults
    if faults:
        raise faulty_rows(faults)
    return np.array(sizes)


def pool_cases(
    engines: Engines,
    names: Sequence[str],
    labelled: OpenCases,
    features: Callable[[Floats, Floats], Floats],
    draws: int,
    limits: Limits,
    progress: Callable[[int, int], None],
    variations: int = 0,
    seen: Refuse | None = None,
) -> PooledUpload:
    """Each image goes through each named engine once. What an earlier attempt finished is not redone."""
    bundle, total, done = engines.bundle, int(count_images(labelled).sum()), 0
    sizing, runners = bundle.config.preprocessing, [*map(engines.runner, names)]
    overlap = OverlapCheck(TrainingHashes.load(bundle.path), engines.tuning.hashes, sizing, limits, seen)
    # Another machine may resume the job with other engines.
    run = hashlib.sha256(repr((bundle.fingerprint, names)).encode()).hexdigest()[:16]
    pooled, faults = list[PooledCase](), list[Fault]()

    def saved(case: LabelledCase, source: ImageSource, path: Path) -> list[Path]:
        def refuse(number: int, image: PreparedImage) -> str | None:
            return overlap.problem(LabelledImage(source.file(number), case.label, case.patient), image)

        keep = partial(keep_features, features)
        return embed_source(source, runners, sizing, keep, path, lambda own: progress(done + own, total), refuse)

    for number, case in enumerate(labelled.cases):
        sources, parts = labelled.sources(case), []
        for index, source in enumerate(sources):
            try:
                parts.append(saved(case, source, labelled.workspace / f"case-{run}-{number}-{index}.npz"))
            except UnreadableImage as error:
                raise faulty_rows([*faults, _fault(case.members[index], str(error))]) from None
            progress(done := done + source.count, total)
        with TemporaryFile(dir=labelled.workspace) as file:
            embedded = load_case(parts, file)
            # A slide is listed once for each problem, not for each of its tiles.
            found = ((source if sources[0].survey else image, problem) for source, image, problem in embedded.problems)
            faults += [_fault(case.members[member], problem) for member, problem in dict.fromkeys(found)]
            if not faults:
                images = embedded.read_again(sources, range(min(_READ_AGAIN, len(embedded))))
                vector = np.stack([pool(each, draws) for each in embedded.features])
                changes = _changes(runners[0], images, embedded, features, draws, variations)
                pooled.append(
                    _pooled(case, embedded, images, np.stack([*vector, *(vector[0] + each for each in changes)]))
                )
    if faults := faults or _repeats(pooled):
        raise faulty_rows(faults)
    return PooledUpload(pooled, draws, np.zeros((len(names), len(pooled), 0), np.float32))


def _changes(
    runner: Runner,
    images: Sequence[PreparedImage],
    embedded: EmbeddedCase,
    features: Callable[[Floats, Floats], Floats],
    draws: int,
    variations: int,
) -> list[Floats]:
    """How each variation moves a few images, pooled. It is the same for all of them, as a patient's stain is."""
    alike = [PreparedImage(image.pixels, embedded.digest) for image in images]
    plain, changes = pool(embedded.features[0][: len(images), :], draws), []
    for view in range(1, variations + 1):
        outputs = infer(runner, alike, partial(varied, view))
        changes.append(pool(np.vstack([features(each.logits, each.embeddings) for each in outputs]), draws) - plain)
    return changes


def _pooled(case: LabelledCase, embedded: EmbeddedCase, images: Sequence[PreparedImage], vector: Floats) -> PooledCase:
    return PooledCase(
        case,
        embedded.digest,
        embedded.distinct,
        vector,
        embedded.sample(),
        embedded.digests(slice(CASE_SAMPLE)),
        np.stack([image.signature for image in images]),
        resaving_changes(images[0].pixels),
    )


def _repeats(cases: Sequence[PooledCase]) -> list[Fault]:
    """A patient who stood in two folds would be scored by a head that had seen them."""
    owners: dict[bytes, int] = {}
    repeated = set[int]()
    for number, each in enumerate(cases):
        for other, shared in Counter(owners.setdefault(digest, number) for digest in {*each.hashes}).items():
            first, second = cases[other].case, each.case
            is_same = (first.patient, first.label) == (second.patient, second.label)
            if not is_same and 2 * shared > min(len({*each.hashes}), len({*cases[other].hashes})):
                repeated |= {number, other}
    return [_fault(cases[number].case, _SAME_IMAGES) for number in sorted(repeated)]


def _fault(member: LabelledImage, problem: str) -> Fault:
    return Fault(member.file.name, problem, member.row)
