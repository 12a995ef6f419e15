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
from coverset.errors import InvalidInput, ModelFailure, NotFound, TooLarge
from coverset.images import File, Limits, PreparedImage, image_files, in_groups, is_archive, open_files, prepare
from coverset.inference.loop import DECODERS, infer_each
from coverset.inference.runner import ImageOutputs
from coverset.schemas.options import Subject
from coverset.schemas.predictions import BatchItem, Prediction
from coverset.schemas.problems import Problem, problem_from
from coverset.schemas.wording import IN_STRANGE_RUN
from coverset.service.access import Caller
from coverset.service.metrics import Metrics
from coverset.store import monitoring, predictions, streams
from coverset.store import requests as keyed_requests
from coverset.store.home import Store
from coverset.store.requests import KeyedRequest
from coverset.store.uploads import Upload

_RECORDED_TOGETHER = 64


class PredictionRequest(NamedTuple):
    predictor: Predictor
    subject: Subject
    caller: Caller

    def part(self, place: int) -> str | None:
        return self.caller.request.part(place) if self.caller.request else None


@dataclass(eq=False)
class Unrecorded:
    """It may not be given until it is recorded, which can still put it out of scope."""

    prediction: Prediction
    rule: DecisionRule
    entry: predictions.Entry
    observation: monitoring.Observation
    request: KeyedRequest | None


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
        """Answer in order. A file that fails harms no other. A retry does only what the earlier tries left."""

        def decode(group: list[File]) -> list[PreparedImage]:
            with self._bulk_decoders:
                return self._decode(request.predictor, group)

        def answer(outputs: ImageOutputs | Exception) -> Sequence[Unrecorded | Problem]:
            if isinstance(outputs, InvalidInput | TooLarge | ModelFailure):
                return [problem_from(outputs)]
            if isinstance(outputs, Exception):
                raise outputs
            return self._decide([request] * len(outputs.digests), outputs)

        drawn, earlier = list[Unrecorded](), self._answered(request, len(files))
        left = [file for place, file in enumerate(files) if place not in earlier]
        with closing(infer_each(request.predictor.runner, left, decode)) as results:
            found = chain.from_iterable(map(answer, results))
            for places in in_groups(range(len(files)), _RECORDED_TOGETHER):
                group = {place: next(found) for place in places if place not in earlier}
                answers = []
                for place, result in group.items():
                    if isinstance(result, Unrecorded):
                        result.entry["request_hash"] = request.part(place)
                        answers.append(result)
                # The alarm counts one image of the patient. The first may be the tissue's corner, so a hash picks it.
                drawn = sorted([*drawn, *answers], key=lambda each: each.entry["image_hash"])[:1]
                if answers:
                    self._record([answers], [])
                given = self._recorded(request, [place for place in places if place in earlier])
                for place in places:
                    yield _item(files[place], given.get(place) or group.get(place))
        if drawn and drawn[0].observation.unit_hash:
            self._record([], [drawn[0].observation])

    def _answered(self, request: PredictionRequest, count: int) -> set[int]:
        if request.caller.request is None:
            return set()
        with self._store.database.read() as connection:
            if not keyed_requests.was_seen(connection, request.caller.request):
                return set()
        groups = in_groups(range(count), _RECORDED_TOGETHER)
        return {place for places in groups for place in self._recorded(request, places)}

    def _recorded(self, request: PredictionRequest, places: list[int]) -> dict[int, str]:
        if not (parts := {part: place for place in places if (part := request.part(place))}):
            return {}
        with self._store.database.read() as connection:
            return {parts[part]: text for part, text in predictions.answers_to(connection, [*parts]).items()}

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
            caller, part = requests[row].caller, requests[row].part(0)
            entry = record_entry(outputs.digests[row], key_id=caller.key_id, request_hash=part, **whose)
            likeliest, strangeness = int(outputs.logits[row].argmax()), float(decisions.strangeness[row])
            observation = monitoring.Observation(rule.series, entry["unit_hash"], likeliest, strangeness)
            answers.append(Unrecorded(prediction, rule, entry, observation, caller.request))
        return answers

    def _record(self, submissions: list[list[Unrecorded]], observations: list[monitoring.Observation]) -> None:
        """Each submission holds answers for images that were sent together."""
        with self._store.database.write() as connection:
            submissions, repeats = _without_repeats(connection, submissions)
            _check_runs(connection, submissions)
            answers = [*chain.from_iterable(submissions)]
            predictions.add(connection, [record_row(answer.entry, answer.prediction) for answer in answers])
            monitoring.observe(connection, observations)
            first = predictions.answers_to(connection, [each.entry["request_hash"] for each in repeats])
        for answer in repeats:
            answer.prediction = Prediction.model_validate_json(first[answer.entry["request_hash"]])
        for prediction in (answer.prediction for answer in answers):
            self._metrics.set_size.labels(prediction.model).observe(len(prediction.prediction_set))
            self._metrics.decisions.labels(prediction.model, prediction.decision).inc()


def _item(file: File, result: Unrecorded | Problem | str | None) -> BatchItem:
    """Text is an answer that was recorded earlier."""
    if isinstance(result, Unrecorded | str):
        given = Prediction.model_validate_json(result) if isinstance(result, str) else result.prediction
        return BatchItem(filename=file.name, prediction=given)
    return BatchItem(filename=file.name, error=result or problem_from(NotFound("Its answer has just been purged.")))


def _without_repeats(
    connection: Connection, submissions: list[list[Unrecorded]]
) -> tuple[list[list[Unrecorded]], list[Unrecorded]]:
    """A retry may arrive while the first try is still at work. Whichever comes to record an image first, does."""
    keyed = [each for answers in submissions for each in answers if each.request]
    for request in dict.fromkeys(each.request for each in keyed):
        keyed_requests.claim(connection, request)
    taken, repeats = set(predictions.answers_to(connection, [each.entry["request_hash"] for each in keyed])), []
    for answer in keyed:
        repeats += [answer] * (answer.entry["request_hash"] in taken)
        taken.add(answer.entry["request_hash"])
    fresh = ([each for each in answers if each not in repeats] for answers in submissions)
    return [answers for answers in fresh if answers], repeats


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
