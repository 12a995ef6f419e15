"""A model's outputs on a labelled data set, as a calibration keeps them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np

from coverset.calibration.case_scope import fewest_images, stray_cases
from coverset.calibration.class_map import ClassMap
from coverset.calibration.data import CalibrationData, EngineOutputs, uniform
from coverset.cases.labelled import PooledUpload, pool_cases
from coverset.images import LabelledSet, Limits, control_files
from coverset.images.cases import OpenCases
from coverset.inference.engine_choice import Engines
from coverset.jobs.embedding import Embedded, embed
from coverset.jobs.embedding import OnProgress as OnProgress
from coverset.model.overlap import overlap_notes
from coverset.schemas.options import Unit, resolve_unit


def score(
    engines: Engines,
    labelled: LabelledSet,
    unit: Unit | None,
    limits: Limits,
    progress: OnProgress,
    *only: str,
    class_map: ClassMap | None = None,
) -> CalibrationData:
    """On the engines that a calibration needs, unless `only` names others."""
    names = only or engines.for_calibration
    unit = resolve_unit(labelled.has_patients, unit, engines.bundle.config.level)
    if isinstance(labelled, OpenCases) and (head := engines.bundle.case_head):
        pooled = pool_cases(engines, names, labelled, head.features, head.draws, limits, progress)
        scored = replace(pooled, logits=head.logits(pooled.vectors).swapaxes(0, 1))
        return calibration_data(engines, names, scored, labelled, unit, class_map)
    with TemporaryFile() as file:
        embedded = embed(engines, names, labelled, limits, progress, file)
        return calibration_data(engines, names, embedded, labelled, unit, class_map)


def calibration_data(
    engines: Engines,
    names: Sequence[str],
    embedded: Embedded | PooledUpload,
    labelled: LabelledSet,
    unit: Unit,
    class_map: ClassMap | None = None,
) -> CalibrationData:
    labels = class_map.model_labels(embedded.labels, embedded.logits[0]) if class_map else embedded.labels
    patients, controls = embedded.patients, list(control_files().values())
    scope, distances = embedded.scope(labels)
    notes = [*labelled.notes]
    if scope and scope.caps is not None and (strays := stray_cases(distances[0], labels, scope.caps).sum()):
        notes.append(
            f"{strays:,} calibration case(s) hold images unlike the others', and were kept from widening the scope."
        )
    salt = hashlib.sha256(b"".join(embedded.digests)).hexdigest()
    return CalibrationData(
        fingerprint=engines.bundle.fingerprint,
        labels=labels,
        patients=patients if unit == "patient" else None,
        salt=salt,
        uniforms=np.array([uniform(salt, digest) for digest in embedded.digests]),
        controls=controls,
        outputs={
            name: EngineOutputs(own_logits, engines.control_logits(name, controls), own_distances)
            for name, own_logits, own_distances in zip(names, embedded.logits, distances, strict=True)
        },
        scope_digest=scope.digest if scope else "",
        scope=scope,
        known_patients=int(patients.max()) + 1 if labelled.has_patients else None,
        duplicates=embedded.duplicates,
        notes=notes,
        fewest_images=fewest_images(embedded.sizes) if isinstance(embedded, PooledUpload) else None,
        plan=engines.plan,
        signatures=np.unique(embedded.signatures, axis=0),
        patient_ids={each.patient for each in embedded.images if each.patient},
        overlap_notes=overlap_notes(engines.bundle.path, labelled.has_patients),
    )
