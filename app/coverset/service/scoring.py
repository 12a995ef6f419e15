"""Runs a model over a labelled data set, for a calibration or an evaluation."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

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
from coverset.model.engine import Logits
from coverset.model.evidence import EngineOutputs, Evidence, uniform
from coverset.model.loading import Loading
from coverset.model.overlap import OverlapCheck
from coverset.model.pipeline import Pipeline
from coverset.model.runner import GROUP_SIZE
from coverset.model.seen import Seen
from coverset.service.catalog import bundle_path
from coverset.service.options import Unit
from coverset.service.settings import Settings

if TYPE_CHECKING:
    from coverset.evaluation import Outputs

OnProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class Scored:
    evidence: Evidence
    duplicates: int
    notes: list[str]
    # How many patients the ids showed, whatever the unit.
    patients: int | None = None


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
) -> Scored:
    bundle = pipeline.bundle
    seen, tuned_on, scope = Seen.load(bundle.path), pipeline.tuning.seen, pipeline.tuning.scope
    runners = [pipeline.runner(engine) for engine in engines]
    refuse = OverlapCheck(seen, tuned_on, bundle.config.preprocessing, limits).problem

    def run(group: list[tuple[LabelledImage, PreparedImage]]) -> list[tuple[bytes, LabelledImage, Logits]]:
        readings = np.stack([runner.read([each.pixels for _, each in group], bulk=True) for runner in runners], axis=1)
        return [(prepared.digest, image, each) for (image, prepared), each in zip(group, readings, strict=True)]

    scan = LabelledScan(labelled, bundle.config.preprocessing, limits, refuse, progress, workers=min(core_count(), 8))
    rows = chain.from_iterable(map_ahead(run, in_groups(scan, GROUP_SIZE), runners[0].groups_in_flight))
    # Sorted by their pixels' hashes, the same images give the same evidence however they were laid out.
    digests, images, readings = zip(*sorted(rows, key=lambda row: row[0]), strict=True)

    salt = hashlib.sha256(b"".join(digests)).hexdigest()
    numbers: dict[str | None, int] = {}
    patients = np.array([numbers.setdefault(image.patient, len(numbers)) for image in images])
    controls = list(control_files().values())
    evidence = Evidence(
        fingerprint=bundle.fingerprint,
        labels=np.array([image.label for image in images]),
        patients=patients if unit == "patient" else None,
        salt=salt,
        uniforms=np.array([uniform(salt, digest) for digest in digests]),
        controls=controls,
        outputs={
            engine: EngineOutputs(logits, pipeline.control_logits(engine, controls), distances)
            for engine, (logits, distances) in zip(engines, np.stack(readings, axis=2), strict=True)
        },
        scope=scope.digest if scope else "",
    )
    notes = [*labelled.notes, *_overlap_notes(seen, labelled)]
    if scope is None:
        notes.append("The model can't flag images that are unlike its own. Run `coverset tune`, then calibrate again.")
    return Scored(evidence, scan.duplicates, notes, len(numbers) if labelled.has_patients else None)


def _overlap_notes(seen: Seen | None, labelled: LabelledSet) -> list[str]:
    consequence = "If it did, the guarantee doesn't hold."
    if seen is None:
        return [f"The model was imported, so whether it trained on these images was not checked. {consequence}"]
    if not (seen.checks_patients and labelled.has_patients):
        return [f"Whether the model trained on other images of these patients was not checked. {consequence}"]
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
        ).evidence
    return Outputs(evidence.outputs[engine].images, evidence.labels, evidence.patients, classes)
