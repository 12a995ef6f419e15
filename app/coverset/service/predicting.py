"""From an image's bytes to a recorded answer."""

import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from coverset.conformal import Sets
from coverset.errors import InvalidInput, ModelFailure, NotFound, TooLarge
from coverset.images import File, Limits, PreparedImage, image_files, is_archive, map_ahead, open_files, prepare
from coverset.model.batching import Batcher
from coverset.model.engine import Logits, core_count
from coverset.model.evidence import uniform
from coverset.service.access import Caller
from coverset.service.answers import BatchItem, ClassAnswer, Prediction, RecordedPrediction
from coverset.service.metrics import Metrics
from coverset.service.options import PredictionOptions, Subject
from coverset.service.problems import problem_from
from coverset.service.served import BoundCalibration, ServedModel, Terms
from coverset.store import predictions
from coverset.store.home import Store
from coverset.store.tables import now
from coverset.store.uploads import Upload

_MOST_DECODERS = 16


@dataclass(frozen=True)
class Order:
    """A request that has passed every check that needs no image. A whole batch is answered under one."""

    model: ServedModel
    calibration: BoundCalibration
    terms: Terms
    options: PredictionOptions
    caller: Caller

    @classmethod
    def of(cls, model: ServedModel, options: PredictionOptions, caller: Caller) -> "Order":
        calibration = model.active()
        return cls(model, calibration, calibration.terms(options), options, caller)

    def sets(self, logits: Logits, digests: Sequence[bytes]) -> Sets:
        """From a row of logits and a digest for each image to its set. Images and slides' tiles both come here."""
        u = np.array([uniform(self.calibration.salt, digest) for digest in digests])
        return self.terms.rule.predict(logits, u=u, allow_empty=self.terms.allow_empty)


class Predictions:
    def __init__(self, store: Store, limits: Limits, metrics: Metrics) -> None:
        self._store = store
        self._limits = limits
        self._metrics = metrics
        # Full-size pixels exist only while decoding, so these bound memory. Bulk work can't take single images' turns.
        self._decoders = {bulk: threading.Semaphore(min(core_count(), _MOST_DECODERS)) for bulk in (False, True)}
        self._record = Batcher(self._commit, size=256)

    def predict(self, order: Order, file: File, subject: Subject, *, bulk: bool = False) -> Prediction:
        with self._decoders[bulk]:
            image = prepare(file.read(), order.model.bundle.config.preprocessing, self._limits)
        prediction = _answer(order, image, bulk)
        self._record(
            predictions.Entry(
                id=prediction.id,
                model=prediction.model,
                calibration_id=order.calibration.id,
                image_hash=image.digest.hex(),
                patient_hash=self._store.subject_hash("patient", subject.patient),
                reference_hash=self._store.subject_hash("reference", subject.reference),
                decision=prediction.decision,
                answer=prediction.model_dump_json(),
                key_id=order.caller.key_id,
                created_at=now(),
            )
        )
        self._metrics.set_size.labels(prediction.model).observe(len(prediction.prediction_set))
        self._metrics.decisions.labels(prediction.model, prediction.decision).inc()
        return prediction

    def predict_each(self, order: Order, files: Iterable[File], subject: Subject) -> Iterator[BatchItem]:
        """Answer in order. A file that fails harms no other."""

        def predict(file: File) -> BatchItem:
            try:
                return BatchItem(filename=file.name, prediction=self.predict(order, file, subject, bulk=True))
            except (InvalidInput, TooLarge, ModelFailure) as error:
                return BatchItem(filename=file.name, error=problem_from(error))

        return map_ahead(predict, files, order.calibration.runner.appetite + min(core_count(), _MOST_DECODERS))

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

    def get(self, id: str) -> RecordedPrediction:
        with self._store.database.read() as connection:
            row = predictions.find(connection, id)
        if row is None:
            raise NotFound("No prediction has that id. Use the `id` of an answer from this service.")
        return RecordedPrediction(
            **dict(Prediction.model_validate_json(row["answer"])),
            **{column: row[column] for column in ("created_at", "image_hash", "key_id")},
        )

    def _commit(self, entries: list[predictions.Entry]) -> list[None]:
        # Entries that arrive together share one wait for the disk.
        with self._store.database.write() as connection:
            predictions.add(connection, entries)
        return [None] * len(entries)


def _answer(order: Order, image: PreparedImage, bulk: bool) -> Prediction:
    terms = order.terms
    logits = order.calibration.runner.logits(image.pixels, bulk=bulk)
    sets = order.sets(logits[None], [image.digest])
    columns = (values[0].tolist() for values in (sets.in_set, sets.added, sets.probabilities, sets.p_values))
    classes = [
        ClassAnswer(**vars(threshold), in_set=in_set, added=added, probability=probability, p_value=p_value)
        for threshold, in_set, added, probability, p_value in zip(terms.classes, *columns, strict=True)
    ]
    return Prediction(
        id=uuid.uuid4().hex,
        model=order.model.name,
        prediction_set=[each.label for each in classes if each.in_set],
        decision=sets.decisions[0],
        classes=classes,
        calibration=terms.calibration,
        notes=terms.notes,
    )
