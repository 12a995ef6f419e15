"""From an image's bytes to a recorded answer: decode, engine, set, record."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, compress, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from coverset.calibration.decisions import DecisionRule, out_of_scope
from coverset.catalog.loaded_model import Predictor
from coverset.catalog.recording import record_entry, record_row
from coverset.conformal.runs import OPENING_ODDS
from coverset.errors import InvalidInput, ModelFailure, TooLarge
from coverset.images import File, Limits, PreparedImage, image_files, in_groups, is_archive, open_files, prepare
from coverset.inference.loop import DECODERS, infer_each
from coverset.inference.runner import ImageOutputs
from coverset.schemas.options import Subject
from coverset.schemas.predictions import BatchItem, Prediction
from coverset.schemas.problems import Problem, problem_from
from coverset.schemas.wording import IN_STRANGE_RUN
from coverset.service.metrics import Metrics
from coverset.store import monitoring, predictions, streams
from coverset.store.home import Store
from coverset.store.uploads import Upload

_RECORDED_TOGETHER = 64


class PredictionRequest(NamedTuple):
    predictor: Predictor
    subject: Subject
    key_id: str | None


@dataclass
class Unrecorded:
    """It may not be given until it is recorded, which can still put it out of scope."""

    prediction: Prediction
    rule: DecisionRule
    entry: predictions.Entry
    observation: monitoring.Observation


class Predictions:
    def __init__(self, store: Store, limits: Limits, metrics: Metrics) -> None:
        self._store = store
        self._limits = limits
        self._metrics = metrics
        # Full-size pixels exist only while decoding, so this bounds the memory of all batches together.
        self._bulk_decoders = threading.Semaphore(DECODERS)

    def answer(self, images: list[tuple[PredictionRequest, File]]) -> list[Unrecorded]:
        """For separate requests that happen to be waiting together."""
        answers: list[Unrecorded] = []
        for predictor, run in groupby(images, lambda image: image[0].predictor):
            requests, files = zip(*run, strict=True)
            answers += self._decide(requests, predictor.runner.run(self._decode(predictor, files)))
        return answers

    def record(self, answers: list[Unrecorded]) -> list[Prediction]:
        """All of them or none."""
        self._record([[answer] for answer in answers], [answer.observation for answer in answers])
        return [answer.prediction for answer in answers]

    def predict_each(self, request: PredictionRequest, files: Sequence[File]) -> Iterator[BatchItem]:
        """Answer in order. A file that fails harms no other."""

        def decode(group: list[File]) -> list[PreparedImage]:
            with self._bulk_decoders:
                return self._decode(request.predictor, group)

        def answer(outputs: ImageOutputs | Exception) -> Sequence[Unrecorded | Problem]:
            if isinstance(outputs, InvalidInput | TooLarge | ModelFailure):
                return [problem_from(outputs)]
            if isinstance(outputs, Exception):
                raise outputs
            return self._decide([request] * len(outputs.digests), outputs)

        drawn: list[Unrecorded] = []
        with closing(infer_each(request.predictor.runner, files, decode)) as results:
            pairs = zip(files, chain.from_iterable(map(answer, results)), strict=True)
            for group in in_groups(pairs, _RECORDED_TOGETHER):
                answers = [result for _, result in group if isinstance(result, Unrecorded)]
                # The alarm counts one image of the patient. The first may be the tissue's corner, so a hash picks it.
                drawn = sorted([*drawn, *answers], key=lambda each: each.entry["image_hash"])[:1]
                if answers:
                    self._record([answers], [])
                for file, result in group:
                    found = {"error": result} if isinstance(result, Problem) else {"prediction": result.prediction}
                    yield BatchItem(filename=file.name, **found)
        if drawn and drawn[0].observation.unit_hash:
            self._record([], [drawn[0].observation])

    def predict_upload(self, request: PredictionRequest, upload: Upload) -> Iterator[BatchItem]:
        if upload.files("archive"):
            return self._predict_collection(request, upload.path("archive"), upload.folder)
        return self.predict_each(request, upload.files("images"))

    def predict_paths(self, request: PredictionRequest, paths: Sequence[Path]) -> Iterator[BatchItem]:
        """Answer for image files, folders and archives, in the order given."""
        for are_collections, run in groupby(paths, lambda path: path.is_dir() or is_archive(path)):
            if not are_collections:
                files = [File(str(path), path.stat().st_size, path.read_bytes) for path in run]
                yield from self.predict_each(request, files)
                continue
            for path in run:
                for item in self._predict_collection(request, path, None):
                    yield item.model_copy(update={"filename": f"{path}/{item.filename}"}) if paths[1:] else item

    def _predict_collection(self, request: PredictionRequest, path: Path, scratch: Path | None) -> Iterator[BatchItem]:
        with open_files(path, self._limits, scratch=scratch) as files:
            if not (images := image_files(files)):
                raise InvalidInput("The folder or archive holds no images. Check that it is the right one.")
            yield from self.predict_each(request, images)

    def _decode(self, predictor: Predictor, files: Sequence[File]) -> list[PreparedImage]:
        return [prepare(file.read_within(self._limits), predictor.config.preprocessing, self._limits) for file in files]

    def _decide(self, requests: Sequence[PredictionRequest], outputs: ImageOutputs) -> list[Unrecorded]:
        """The requests share one predictor."""
        model, _, _, rule = requests[0].predictor
        decisions, answers = rule.decide(outputs), []
        for row, prediction in enumerate(rule.predictions(model, decisions)):
            whose = self._store.subject_hashes(**vars(requests[row].subject))
            entry = record_entry(outputs.digests[row], key_id=requests[row].key_id, **whose)
            likeliest, strangeness = int(outputs.logits[row].argmax()), float(decisions.strangeness[row])
            observation = monitoring.Observation(rule.series, entry["unit_hash"], likeliest, strangeness)
            answers.append(Unrecorded(prediction, rule, entry, observation))
        return answers

    def _record(self, submissions: list[list[Unrecorded]], observations: list[monitoring.Observation]) -> None:
        """Each submission holds answers for images that were sent together."""
        answers = [*chain.from_iterable(submissions)]
        with self._store.database.write() as connection:
            _check_runs(connection, submissions)
            predictions.add(connection, [record_row(answer.entry, answer.prediction) for answer in answers])
            monitoring.observe(connection, observations)
        for prediction in (answer.prediction for answer in answers):
            self._metrics.set_size.labels(prediction.model).observe(len(prediction.prediction_set))
            self._metrics.decisions.labels(prediction.model, prediction.decision).inc()


def _check_runs(connection: Connection, submissions: list[list[Unrecorded]]) -> None:
    """Images that were sent together are judged together and, under a reference calibration, with the key's last ones.

    The odds on each key's stream are in the store, so that every process judges it alike.
    """
    odds: dict[tuple[str, str], float] = {}
    for answers in submissions:
        rule, strangeness = answers[0].rule, np.array([each.observation.strangeness for each in answers])
        if not rule.run_test:
            continue
        if rule.calibration.source == "reference":
            stream = rule.calibration.id, answers[0].entry["key_id"] or ""
            before = odds.get(stream) or streams.odds(connection, *stream) or OPENING_ODDS
            suspects, odds[stream] = rule.run_test.suspects(strangeness, before)
        else:
            suspects, _ = rule.run_test.suspects(strangeness, OPENING_ODDS)
        for answer in compress(answers, suspects):
            if answer.prediction.decision != "out_of_scope":
                answer.prediction = out_of_scope(answer.prediction, IN_STRANGE_RUN)
    for stream, after in odds.items():
        streams.save(connection, *stream, after)
