"""Runs a model over a labelled data set, for a calibration or an evaluation."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coverset.cores import core_count
from coverset.errors import InvalidInput
from coverset.images import (
    File,
    LabelledImage,
    LabelledScan,
    LabelledSet,
    Limits,
    PreparedImage,
    in_groups,
    map_ahead,
    open_labelled,
)
from coverset.images.synthetic import control_files
from coverset.model.bundle import Bundle
from coverset.model.engine import Floats
from coverset.model.evidence import EngineOutputs, Evidence, uniform
from coverset.model.loading import Loading
from coverset.model.overlap import OverlapCheck
from coverset.model.pipeline import Pipeline
from coverset.model.runner import GROUP_SIZE
from coverset.model.scope import resaving_changes
from coverset.model.scope_fitting import fit_scope
from coverset.model.seen import Seen
from coverset.service.catalog import bundle_path
from coverset.service.options import Unit
from coverset.service.settings import Settings

if TYPE_CHECKING:
    from coverset.evaluation import Outputs

OnProgress = Callable[[int, int], None]


# One image in this many, picked by its hash, shows the scope check what resaving does.
_RESAVED_ONE_IN = 16


class _Row(NamedTuple):
    """`logits` and `embeddings` have a row for each engine."""

    digest: bytes
    image: LabelledImage
    logits: Floats
    embeddings: Floats
    appearance: Floats
    resavings: Floats | None


def resolve_unit(has_patients: bool, asked: Unit | None) -> Unit:
    if asked != "image" and not has_patients:
        raise InvalidInput(
            "The images have no patient ids. Add them (a 'patient' column, or class/patient/file folders), or choose "
            "unit=image. That assumes that no two images come from one patient: if some do, coverage on new "
            "patients can fall short."
        )
    return asked or "patient"


def score(
    pipeline: Pipeline, engines: Sequence[str], labelled: LabelledSet, unit: Unit, limits: Limits, progress: OnProgress
) -> Evidence:
    bundle = pipeline.bundle
    seen, tuned_on = Seen.load(bundle.path), pipeline.tuning.seen
    runners = [pipeline.runner(engine) for engine in engines]
    refuse = OverlapCheck(seen, tuned_on, bundle.config.preprocessing, limits).problem

    stride = max(1, min(_RESAVED_ONE_IN, len(labelled.images) // 32))

    def run(group: list[tuple[LabelledImage, PreparedImage]]) -> list[_Row]:
        by_engine = [runner.read([each.pixels for _, each in group], bulk=True) for runner in runners]
        return [
            _Row(
                prepared.digest,
                image,
                np.stack([each.logits for each in readings]),
                np.stack([each.embedding for each in readings], dtype=np.float16),
                readings[0].appearance,
                None if prepared.digest[-1] % stride else resaving_changes(prepared.pixels),
            )
            for (image, prepared), *readings in zip(group, *by_engine, strict=True)
        ]

    scan = LabelledScan(labelled, bundle.config.preprocessing, limits, refuse, progress, workers=min(core_count(), 8))
    rows = chain.from_iterable(map_ahead(run, in_groups(scan, GROUP_SIZE), runners[0].groups_in_flight))
    # Sorted by their pixels' hashes, the same images give the same evidence however they were laid out.
    digests, images, logits, embeddings, looks, resavings = zip(*sorted(rows, key=lambda row: row.digest), strict=True)

    salt = hashlib.sha256(b"".join(digests)).hexdigest()
    numbers: dict[object, int] = {}
    patients = np.array([numbers.setdefault(image.patient or n, len(numbers)) for n, image in enumerate(images)])
    labels, controls = np.array([image.label for image in images]), list(control_files().values())
    changes = np.vstack([np.zeros_like(looks[0]), *(each for each in resavings if each is not None)])
    scope, distances = fit_scope(
        np.stack(embeddings, axis=1), np.stack(looks), changes, labels, patients, len(bundle.config.classes)
    )
    return Evidence(
        fingerprint=bundle.fingerprint,
        labels=labels,
        patients=patients if unit == "patient" else None,
        salt=salt,
        uniforms=np.array([uniform(salt, digest) for digest in digests]),
        controls=controls,
        outputs={
            engine: EngineOutputs(own_logits, pipeline.control_logits(engine, controls), own_distances)
            for engine, own_logits, own_distances in zip(engines, np.stack(logits, axis=1), distances, strict=True)
        },
        scope_digest=scope.digest if scope else "",
        scope=scope,
        known_patients=len(numbers) if labelled.has_patients else None,
        duplicates=scan.duplicates,
        notes=labelled.notes,
    )


def overlap_notes(bundle: Bundle, has_patients: bool) -> list[str]:
    seen, consequence = Seen.load(bundle.path), "If it did, the guarantee doesn't hold."
    if seen is None:
        return [
            f"The model was imported, so whether it trained on the calibration's images was not checked. {consequence}"
        ]
    if not (seen.checks_patients and has_patients):
        return [
            f"Whether the model trained on other images of the calibration's patients was not checked. {consequence}"
        ]
    return []


def open_for(
    bundle: Bundle,
    data: Path | Sequence[File],
    table: Path | File | None,
    limits: Limits,
    scratch: Path | None = None,
    keep_going: Callable[[], None] = lambda: None,
) -> AbstractContextManager[LabelledSet]:
    """Open labelled data with a model's classes, and cut any slides as its predictions do."""
    config = bundle.config
    return open_labelled(
        data,
        table,
        config.classes,
        config.tile_microns,
        limits,
        preprocessing=config.preprocessing,
        scratch=scratch,
        keep_going=keep_going,
    )


def score_path(model: str, data: Path, table: Path | None, unit: Unit | None, on_progress: OnProgress) -> "Outputs":
    """A model's outputs on a labelled folder or archive, from the engine that serves it."""
    from coverset.evaluation import Outputs

    settings = Settings()
    path = bundle_path(settings.model_folders, model)
    pipeline = Loading(model, lambda: Pipeline(Bundle.open(path))).get()
    classes, engine = pipeline.bundle.config.classes, pipeline.fastest()
    with open_for(pipeline.bundle, data, table, settings.limits) as labelled:
        evidence = score(
            pipeline, [engine], labelled, resolve_unit(labelled.has_patients, unit), settings.limits, on_progress
        )
    caveats = [*overlap_notes(pipeline.bundle, labelled.has_patients), *evidence.notes]
    return Outputs(evidence.outputs[engine].images, evidence.labels, evidence.patients, classes, caveats)
