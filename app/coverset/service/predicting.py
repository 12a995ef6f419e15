"""From an image's bytes to a recorded answer."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from sqlalchemy import Connection

from coverset.conformal.runs import OPENING_ODDS
from coverset.cores import core_count
from coverset.errors import InvalidInput, ModelFailure, TooLarge
from coverset.images import (
    File,
    Limits,
    PreparedImage,
    image_files,
    in_groups,
    is_archive,
    map_ahead,
    open_files,
    prepare,
)
from coverset.model.batching import Batcher
from coverset.model.runner import GROUP_SIZE, Reading
from coverset.service.answers import BatchItem, ClassAnswer, Prediction
from coverset.service.metrics import Metrics
from coverset.service.options import Subject
from coverset.service.orders import Order, Verdicts
from coverset.service.problems import problem_from
from coverset.service.thresholds import without_guarantee
from coverset.store import monitoring, predictions, streams
from coverset.store.home import Store
from coverset.store.tables import now
from coverset.store.uploads import Upload

Result = TypeVar("Result")

_DECODERS = min(core_count(), 16)
_RECORDED_TOGETHER = 64
_UNLIKE = "This image is unlike the calibration's, so don't rely on its set. A person should look at it."
_IN_STRANGE_RUN = (
    "The images sent just before or with this one are unlike the reference calibration's, so don't rely on its set. "
    "Calibrate on your own images."
)


class Question(NamedTuple):
    order: Order
    file: File
    subject: Subject


@dataclass
class _Answered:
    """An answer that may not be given until it is recorded, which can still put it out of scope."""

    order: Order
    prediction: Prediction
    image_hash: str
    patient_hash: str | None
    reference_hash: str | None
    strangeness: float
    observation: monitoring.Observation | None

    def entry(self) -> predictions.Entry:
        return predictions.Entry(
            id=self.prediction.id,
            model=self.prediction.model,
            calibration_id=self.order.calibration.id,
            image_hash=self.image_hash,
            patient_hash=self.patient_hash,
            reference_hash=self.reference_hash,
            unit_hash=self.patient_hash or self.reference_hash,
            decision=self.prediction.decision,
            answer=self.prediction.model_dump_json(exclude_computed_fields=True),
            key_id=self.order.caller.key_id,
            created_at=now(),
        )


def attempt(work: Callable[[], Result]) -> Result | Exception:
    """In a group, one item's error must reach that item alone."""
    try:
        return work()
    except Exception as error:
        return error


class Predictions:
    def __init__(self, store: Store, limits: Limits, metrics: Metrics) -> None:
        self._store = store
        self._limits = limits
        self._metrics = metrics
        # Full-size pixels exist only while decoding, so these bound memory. Bulk work can't take single images' turns.
        self._decoders = {bulk: threading.Semaphore(_DECODERS) for bulk in (False, True)}
        self._record = Batcher(self._commit, size=256)

    def predict(self, questions: list[Question]) -> list[Prediction | Exception]:
        """Answer separate requests that happen to be waiting together."""
        answers = self._answer(questions, bulk=False)
        failure = attempt(lambda: self._record([[each] for each in answers if isinstance(each, _Answered)]))
        return [
            each if isinstance(each, Exception) else failure if isinstance(failure, Exception) else each.prediction
            for each in answers
        ]

    def predict_each(self, order: Order, files: Iterable[File], subject: Subject) -> Iterator[BatchItem]:
        """Answer in order. A file that fails harms no other."""

        def answer(group: list[File]) -> list[tuple[File, _Answered | Exception]]:
            return list(
                zip(group, self._answer([Question(order, file, subject) for file in group], bulk=True), strict=True)
            )

        drawn: list[tuple[str, monitoring.Observation | None]] = []
        workers = max(order.calibration.runner.groups_in_flight, _DECODERS)
        with closing(map_ahead(answer, in_groups(files, GROUP_SIZE), workers)) as results:
            for group in in_groups(chain.from_iterable(results), _RECORDED_TOGETHER):
                answers = [result for _, result in group if isinstance(result, _Answered)]
                # One patient's first image may be the tissue's corner. The least hash picks one at random.
                drawn = sorted([*drawn, *((each.image_hash, each.observation) for each in answers)], key=itemgetter(0))[
                    :1
                ]
                for answered in answers:
                    answered.observation = None
                self._record([answers] if answers else [])
                yield from (_batch_item(file, result) for file, result in group)
        if observations := [observation for _, observation in drawn if observation]:
            with self._store.database.write() as connection:
                monitoring.observe(connection, observations)

    def predict_upload(self, order: Order, upload: Upload, subject: Subject) -> Iterator[BatchItem]:
        if upload.files("archive"):
            return self._predict_collection(order, upload.path("archive"), subject, scratch=upload.folder)
        return self.predict_each(order, upload.files("images"), subject)

    def predict_paths(self, order: Order, paths: Sequence[Path], subject: Subject) -> Iterator[BatchItem]:
        """Answer for image files, folders and archives, in the order given."""
        for are_collections, run in groupby(paths, lambda path: path.is_dir() or is_archive(path)):
            if not are_collections:
                files = (File(str(path), path.stat().st_size, path.read_bytes) for path in run)
                yield from self.predict_each(order, files, subject)
                continue
            for path in run:
                for item in self._predict_collection(order, path, subject):
                    yield item.model_copy(update={"filename": f"{path}/{item.filename}"}) if paths[1:] else item

    def _predict_collection(
        self, order: Order, path: Path, subject: Subject, scratch: Path | None = None
    ) -> Iterator[BatchItem]:
        """Answer for each image in a folder or an archive."""
        with open_files(path, self._limits, scratch=scratch) as files:
            if not (images := image_files(files)):
                raise InvalidInput("The folder or archive holds no images. Check that it is the right one.")
            yield from self.predict_each(order, images, subject)

    def _answer(self, questions: list[Question], *, bulk: bool) -> list[_Answered | Exception]:
        """Stage by stage, which keeps each stage's code in the processor's caches."""
        with self._decoders[bulk]:
            images = [attempt(partial(self._prepare, question)) for question in questions]
        results: dict[int, _Answered | Exception] = {n: e for n, e in enumerate(images) if isinstance(e, Exception)}
        decoded = [(n, image) for n, image in enumerate(images) if isinstance(image, PreparedImage)]
        for runner, run in groupby(decoded, lambda pair: questions[pair[0]].order.calibration.runner):
            pairs = list(run)
            readings = runner.read_each([image.pixels for _, image in pairs], bulk=bulk)
            for (n, image), reading in zip(pairs, readings, strict=True):
                results[n] = reading if isinstance(reading, Exception) else self._judge(questions[n], image, reading)
        return [results[n] for n in range(len(questions))]

    def _prepare(self, question: Question) -> PreparedImage:
        content = question.file.read_within(self._limits)
        return prepare(content, question.order.model.bundle.config.preprocessing, self._limits)

    def _judge(self, question: Question, image: PreparedImage, reading: Reading) -> _Answered:
        order, _, subject = question
        verdicts = order.verdicts([reading], [image.digest])
        patient = self._store.subject_hash("patient", subject.patient)
        reference = self._store.subject_hash("reference", subject.reference)
        unit, strangeness = patient or reference, verdicts.strangeness[0]
        observation = order.observation(unit, reading.logits, strangeness) if unit else None
        prediction = _describe(order, verdicts)
        if prediction.decision == "out_of_scope":
            prediction = _out_of_scope(prediction, _UNLIKE)
        return _Answered(order, prediction, image.digest.hex(), patient, reference, strangeness, observation)

    def _commit(self, submissions: list[list[_Answered]]) -> list[None]:
        # Answers that are ready together share one wait for the disk.
        group = [*chain.from_iterable(submissions)]
        with self._store.database.write() as connection:
            _check_runs(connection, submissions)
            predictions.add(connection, [each.entry() for each in group])
            monitoring.observe(connection, [each.observation for each in group if each.observation])
        for prediction in (each.prediction for each in group):
            self._metrics.set_size.labels(prediction.model).observe(len(prediction.prediction_set))
            self._metrics.decisions.labels(prediction.model, prediction.decision).inc()
        return [None] * len(submissions)


def _check_runs(connection: Connection, submissions: list[list[_Answered]]) -> None:
    """Each key has its own stream of images. Its odds are in the store, so that every process judges it alike."""
    odds: dict[tuple[str, str], float] = {}
    for answers in submissions:
        calibration = answers[0].order.calibration
        if calibration.runs is None:
            continue
        stream = calibration.id, answers[0].order.caller.key_id or ""
        before = odds.get(stream) or streams.odds(connection, *stream) or OPENING_ODDS
        suspects, odds[stream] = calibration.runs.suspects(np.array([each.strangeness for each in answers]), before)
        for answered in compress(answers, suspects):
            if answered.prediction.decision != "out_of_scope":
                answered.prediction = _out_of_scope(answered.prediction, _IN_STRANGE_RUN)
    for stream, after in odds.items():
        streams.save(connection, *stream, after)


def _out_of_scope(prediction: Prediction, reason: str) -> Prediction:
    classes, notes = without_guarantee(prediction.classes), [reason, *prediction.notes]
    return prediction.model_copy(update={"decision": "out_of_scope", "classes": classes, "notes": notes})


def _describe(order: Order, verdicts: Verdicts) -> Prediction:
    sets = verdicts.sets
    columns = (values[0].tolist() for values in (sets.in_set, sets.added, sets.probabilities, sets.p_values))
    classes = [
        ClassAnswer(**vars(threshold), in_set=in_set, added=added, probability=probability, p_value=p_value)
        for threshold, in_set, added, probability, p_value in zip(order.classes, *columns, strict=True)
    ]
    return Prediction(
        # Ids that begin with the time fall together in the record's index.
        id=f"{time.time_ns() // 10**6:012x}{secrets.token_hex(10)}",
        model=order.model.name,
        prediction_set=[each.label for each in classes if each.in_set],
        decision=sets.decisions[0],
        classes=classes,
        calibration=order.terms.calibration,
        scope_p_value=verdicts.scope_p_values[0],
        alarms=order.alarms,
        notes=order.notes,
    )


def _batch_item(file: File, result: _Answered | Exception) -> BatchItem:
    if isinstance(result, _Answered):
        return BatchItem(filename=file.name, prediction=result.prediction)
    if isinstance(result, InvalidInput | TooLarge | ModelFailure):
        return BatchItem(filename=file.name, error=problem_from(result))
    raise result
