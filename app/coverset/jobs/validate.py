"""A validation's job: answer labelled images as the service would, and judge the answers."""

import hashlib
from tempfile import TemporaryFile

import numpy as np
from pydantic import BaseModel
from sqlalchemy import Connection

from coverset import __version__, conformal
from coverset.calibration.case_scope import case_distances, with_unjudged
from coverset.calibration.decisions import DecisionRule
from coverset.cases.files import REPORT_FILE
from coverset.cases.labelled import PooledUpload, pool_cases
from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import Fault
from coverset.images import LabelledSet
from coverset.images.cases import OpenCases
from coverset.images.entries import faulty_rows
from coverset.inference.runner import ImageOutputs
from coverset.jobs.attempt import Attempt, LastStep
from coverset.jobs.calibrate import with_merged_names
from coverset.jobs.embedding import Embedded, embed
from coverset.model.overlap import overlap_notes
from coverset.schemas.options import PredictionOptions, resolve_unit
from coverset.schemas.validations import Miss, Validation, ValidationOptions
from coverset.store import calibrations, faults, result_files, trail, validations
from coverset.store.tables import now
from coverset.validation.criteria import judge
from coverset.validation.independence import CalibrationOverlap
from coverset.validation.measures import Answers, read_prevalence
from coverset.validation.report import validation_page

_MOST_MISSES = 500


class ValidationTask(BaseModel):
    """The calibration that was active when it was asked for."""

    calibration_id: str
    asked: ValidationOptions


def run_validation(attempt: Attempt) -> LastStep:
    task, store, id = ValidationTask(**attempt.job["options"]), attempt.store, attempt.upload.id
    model = attempt.models.get(attempt.job["model"])
    fitted, engine = model.fitted(task.calibration_id)
    rule, (stored, data) = fitted.rule(PredictionOptions()), model.calibrations.with_data(fitted.id)
    with store.database.read() as connection:
        overlap = CalibrationOverlap(data, calibrations.patients(connection, fitted.id), store.labelled_patient_hash)
        earlier = [each["passed"] for each in validations.newest_first(connection, fitted.id)]
    config, upload = with_merged_names(model, rule.class_map), attempt.upload
    with config.open_labelled(*upload.labelled(), attempt.limits, upload.folder, lambda: attempt.report(0, 1)) as given:
        unit = resolve_unit(given.has_patients, task.asked.unit, config.level)
        scored, parts = _answer(attempt, model, engine, rule, given, overlap)

    answers = Answers(
        rule.class_map,
        rule.class_map.true_columns(rule.class_map.model_labels(scored.labels)),
        scored.patients if unit == "patient" else np.arange(len(scored.digests)),
        np.concatenate([sets.in_set for sets in parts]),
        [decision for sets in parts for decision in sets.decisions],
    )
    prevalence = answers.prevalence(read_prevalence(task.asked.prevalence, rule.class_map))
    classes, decisions = [*answers.classes(rule.classes, prevalence)], answers.decision_shares()
    criteria, (misses, names) = (
        [*judge(classes, decisions, task.asked, unit)],
        _misses(answers, scored, given),
    )
    notes = [
        *(alarm.message for alarm in model.calibrations.alarms(fitted.id)),
        *[f"This calibration was validated {len(earlier)} time(s) before, and passed {sum(earlier)}."] * bool(earlier),
        *["It was counted by image. If patients repeat, the intervals are too narrow."] * (unit == "image"),
        *["No prevalence was given, so the predictive values are for this upload's mix."] * (not task.asked.prevalence),
        *overlap.notes(given.has_patients),
        *overlap_notes(model.bundle.path, given.has_patients, "validation"),
        *given.notes,
        *rule.notes,
    ]
    result = Validation(
        kind="validation",
        passed=all(each.met for each in criteria),
        model=model.name,
        fingerprint=model.bundle.fingerprint,
        engine=engine,
        calibration=rule.calibration,
        version=__version__,
        created_at=now(),
        requested_by=attempt.actor.name or f"key {attempt.actor.key_id}",
        unit=unit,
        images=len(scored.digests),
        patients=answers.patients.max() + 1,
        duplicates=scored.duplicates,
        data_hash=hashlib.sha256(b"".join(scored.digests) + answers.truth.astype("<i8").tobytes()).hexdigest(),
        decisions=decisions,
        classes=classes,
        ignored=rule.class_map.ignored,
        criteria=criteria,
        confusion=answers.confusion(),
        missed=len(answers.misses()),
        misses=misses,
        notes=notes,
    )
    result_files.save(store.results, id, {REPORT_FILE: validation_page(id, result, stored).encode()})
    faults.save(store.faults, id, names)

    def finish(connection: Connection) -> Validation:
        validations.add(connection, id, fitted.id, result.passed)
        trail.add(connection, "validated", attempt.actor, model.name, id, calibration=fitted.id, passed=result.passed)
        return result

    return finish


def _answer(
    attempt: Attempt, model: LoadedModel, engine: str, rule: DecisionRule, given: LabelledSet, seen: CalibrationOverlap
) -> tuple[Embedded | PooledUpload, list[conformal.Sets]]:
    engines, limits, head = model.engines, attempt.limits, model.bundle.case_head
    if head is None or not isinstance(given, OpenCases):
        with TemporaryFile(dir=attempt.upload.folder) as file:
            found = embed(engines, [engine], given, limits, attempt.report, file, seen=seen.problem)
            parts = ((found.only(rows), found.embeddings(rows)[:, 0]) for rows in found.in_parts())
            outputs = (ImageOutputs(part.logits[0], each, part.appearances, part.digests) for part, each in parts)
            return found, [rule.decide(each).sets for each in outputs]
    pooled = pool_cases(engines, [engine], given, head.features, head.draws, limits, attempt.report, seen=seen.problem)
    if repeated := [each.case for each in pooled.cases if seen.has(each.digest)]:
        raise faulty_rows(
            [Fault(each.file.name, "The calibration was made on this case.", each.row) for each in repeated]
        )
    distances = np.concatenate(
        [case_distances(rule.fitted.scope_check, each.sample, head.draws) for each in pooled.cases]
    )
    sets = rule.decide_at(head.logits(pooled.vectors[:, 0]), pooled.digests, distances).sets
    return pooled, [with_unjudged(sets, pooled.sizes, rule.fitted.fewest_images)]


def _misses(answers: Answers, scored: Embedded | PooledUpload, given: LabelledSet) -> tuple[list[Miss], list[Fault]]:
    """And their files' names, which are kept apart."""
    images, places = scored.images, {id(image): place for place, image in enumerate(given.images)}
    rows = sorted(answers.misses(), key=lambda row: (answers.single[row] < 0, places[id(images[row])]))[:_MOST_MISSES]
    misses = [
        Miss(
            index=places[id(images[row])],
            row=images[row].row,
            image_hash=scored.digests[row].hex(),
            label=answers.class_map.columns[answers.truth[row]],
            decision=answers.decisions[row],
            prediction_set=answers.labels(row),
        )
        for row in rows
    ]
    return misses, [Fault(images[row].file.name, "") for row in rows]
