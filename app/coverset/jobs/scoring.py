"""Runs a model over a labelled data set, for a calibration or an evaluation."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import tee

import numpy as np

from coverset.calibration.data import CalibrationData, EngineOutputs, uniform
from coverset.calibration.scope_fitting import fit_scope
from coverset.images import LabelledImage, LabelledScan, LabelledSet, Limits, PreparedImage, control_files
from coverset.inference.engine_choice import Engines
from coverset.inference.loop import DECODERS, infer
from coverset.model.head import Floats
from coverset.model.overlap import OverlapCheck, overlap_notes
from coverset.model.scope import resaving_changes
from coverset.model.training_hashes import TrainingHashes
from coverset.schemas.options import Unit, resolve_unit

OnProgress = Callable[[int, int], None]

# One image in this many, picked by its hash, shows the scope check what resaving does.
_RESAVED_ONE_IN = 16


def score(
    engines: Engines, labelled: LabelledSet, unit: Unit | None, limits: Limits, progress: OnProgress, *only: str
) -> CalibrationData:
    """On the engines that a calibration needs, unless `only` names others."""
    bundle, names, unit = engines.bundle, only or engines.for_calibration, resolve_unit(labelled.has_patients, unit)
    overlap = OverlapCheck(TrainingHashes.load(bundle.path), engines.tuning.hashes, bundle.config.preprocessing, limits)
    scan = LabelledScan(labelled, bundle.config.preprocessing, limits, overlap.problem, progress, DECODERS)
    images: dict[bytes, LabelledImage] = {}
    resavings: dict[bytes, Floats] = {}
    stride = max(1, min(_RESAVED_ONE_IN, len(labelled.images) // 32))

    def noted() -> Iterator[PreparedImage]:
        for image, prepared in scan:
            images[prepared.digest] = image
            if not prepared.digest[-1] % stride:
                resavings[prepared.digest] = resaving_changes(prepared.pixels)
            yield prepared

    loops = map(infer, map(engines.runner, names), tee(noted(), len(names)))
    # The embeddings are kept in half precision, since a large set's would otherwise take gigabytes.
    groups = [
        [(each.logits, each.embeddings[:, 0].astype(np.float16), each.appearances) for each in group]
        for group in zip(*loops, strict=True)
    ]
    # Sorted by their pixels' hashes, the same images give the same calibration however they were laid out.
    order, digests = zip(*sorted(enumerate(images), key=lambda row: row[1]), strict=True)
    logits, embeddings, (appearances, *_) = (
        np.concatenate([[each[part] for each in group] for group in groups], axis=1)[:, order] for part in range(3)
    )

    numbers: dict[object, int] = {}
    patients = np.array([numbers.setdefault(images[each].patient or each, len(numbers)) for each in digests])
    labels, controls = np.array([images[each].label for each in digests]), list(control_files().values())
    changes = np.vstack([np.zeros_like(appearances[0]), *(resavings[each] for each in sorted(resavings))])
    scope, distances = fit_scope(embeddings, appearances, changes, labels, patients, len(bundle.config.classes))
    salt = hashlib.sha256(b"".join(digests)).hexdigest()
    return CalibrationData(
        fingerprint=bundle.fingerprint,
        labels=labels,
        patients=patients if unit == "patient" else None,
        salt=salt,
        uniforms=np.array([uniform(salt, digest) for digest in digests]),
        controls=controls,
        outputs={
            name: EngineOutputs(own_logits, engines.control_logits(name, controls), own_distances)
            for name, own_logits, own_distances in zip(names, logits, distances, strict=True)
        },
        scope_digest=scope.digest if scope else "",
        scope=scope,
        known_patients=len(numbers) if labelled.has_patients else None,
        duplicates=scan.duplicates,
        notes=labelled.notes,
        overlap_notes=overlap_notes(bundle.path, labelled.has_patients),
    )
