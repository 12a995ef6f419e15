"""Answers what arrives in a folder, once, and writes the results to another."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import structlog
from pydantic import ValidationError

from coverset.cases.files import REPORT_FILE
from coverset.durable import write_whole
from coverset.errors import Conflict, CoversetError, InvalidInput, NotFound, Unavailable
from coverset.exports.formats import EXPORTS
from coverset.exports.messages import MESSAGE_FORMATS
from coverset.images import File, is_archive
from coverset.images.slides.locating import is_slide
from coverset.schemas.options import PredictionOptions, SlideOptions, Subject, invalid_options
from coverset.schemas.problems import problem_from
from coverset.service.access import OWNER, Caller
from coverset.service.arrivals import Arrival, Arrivals
from coverset.service.messages import Source
from coverset.service.predictions import PredictionRequest
from coverset.service.record import Whose
from coverset.service.wiring import Service
from coverset.store import requests
from coverset.store.requests import KeyedRequest

log = structlog.get_logger()

FORMATS = ("json", "html", *(each.short_name for each in MESSAGE_FORMATS))
_ENDING = re.compile(
    r"(?i)(\.(ome|tar))?\.(png|jpe?g|jp2|j2k|tiff?|tf8|btf|bmp|webp|dcm|svs|ndpi|scn|mrxs|bif|czi|vms|zip|tar|t?gz|bz2|xz)\Z"
)
_LONGEST_NAME_BYTES = 200
_PAUSE_SECONDS = 10
_CHANGED = (
    "A file or folder of the same name got a result before, and has changed. If that was unfinished, this replaces it."
)


@dataclass(frozen=True)
class WatchOptions:
    model: str
    pattern: str
    asked: PredictionOptions
    formats: Collection[str]
    settle_seconds: float
    marker: str | None = None
    slides: bool = False
    mpp: float | None = None
    again: bool = False


class Watcher:
    """An item is answered under an idempotency key made from its content, and is done once its files are written.

    So a crash at any point leaves one answer in the record, and at worst writes the same files again.
    """

    def __init__(self, service: Service, folder: Path, results: Path, options: WatchOptions) -> None:
        self._service, self._results, self._options = service, results, options
        if results.resolve().is_relative_to(folder.resolve()):
            raise InvalidInput("The results would land in the watched folder. Give a folder outside it.")
        if unknown := set(options.formats) - set(FORMATS):
            raise InvalidInput(f"There is no format {', '.join(sorted(unknown))}. Choose from: {', '.join(FORMATS)}.")
        self._pattern = _compile(options.pattern)
        SlideOptions(mpp=options.mpp)
        service.models.get(options.model).predictor(options.asked, for_cases=True)
        results.mkdir(parents=True, exist_ok=True)
        self._arrivals = Arrivals(folder.resolve(), options.settle_seconds, options.marker)
        self._done: set[Arrival] = set()
        self._put_off: dict[Arrival, float] = {}
        self._held = self._skipped = 0

    def look(self) -> list[bool]:
        """Answer whatever has finished arriving, and say of each whether that went well."""
        finished, outcomes = self._arrivals.finished(), []
        self._done &= set(finished)
        self._put_off = {each: until for each, until in self._put_off.items() if until > time.monotonic()}
        for arrival in (each for each in finished if each not in self._done and each not in self._put_off):
            try:
                outcomes += self._take(arrival)
            except Exception as error:
                reason = error.strerror if isinstance(error, OSError) else problem_from(error).detail
                log.warning("an item is left for later", reason=reason)
                self._put_off[arrival] = time.monotonic() + _PAUSE_SECONDS
                self._write_failure(arrival, f"It will be tried again. {reason}")
                outcomes.append(False)
        if self._skipped:
            log.info("items were answered before, and are skipped: --again writes their files", items=self._skipped)
        if (held := len(self._arrivals.held)) > self._held:
            log.info("items wait for their marker, or for a temporary file to go", items=held)
        self._held, self._skipped = held, 0
        return outcomes

    def _take(self, arrival: Arrival) -> list[bool]:
        store, again, outcomes = self._service.store, self._options.again, list[bool]()
        name, state = self._hash(arrival.path.name), self._hash(arrival.path.name, arrival.state)
        # Reading it whole is needed only if its sizes and times are new, as they also are after a mere copy.
        if again or not self._is_done(state):
            is_new = not self._is_done(key := self._hash("content", arrival.digest()))
            if again or is_new:
                failure, files = self._try(arrival, key, [_CHANGED] * (is_new and self._is_done(name)))
                if self._arrivals.look(arrival.path) != arrival:
                    return []
                self._write(arrival, key, failure, files)
                outcomes.append(failure is None)
            # A failure is tried again after a restart, when its cause may have been mended.
            if all(outcomes):
                with store.database.write() as connection:
                    for each in (name, state, key):
                        requests.add_watched(connection, each)
        self._done.add(arrival)
        self._skipped += not outcomes
        return outcomes

    def _hash(self, *parts: object) -> str:
        return self._service.store.keyed_hash("watched", ascii((self._options.model, *parts)))

    def _is_done(self, item_hash: str) -> bool:
        with self._service.store.database.read() as connection:
            return requests.is_watched(connection, item_hash)

    def _try(self, arrival: Arrival, key: str, notes: list[str]) -> tuple[str | None, dict[str, bytes]]:
        try:
            request = self._hash(key, dict(self._subject(arrival.path)), self._options.slides, self._options.mpp)
            return None, self._answer(arrival.path, replace(OWNER, request=KeyedRequest(request, key)), notes)
        except (Unavailable, Conflict, NotFound):
            raise
        except CoversetError as error:
            return str(error), {}

    def _answer(self, path: Path, caller: Caller, notes: list[str]) -> dict[str, bytes]:
        """The result's files, by suffix."""
        service, options, subject = self._service, self._options, self._subject(path)
        model, files = service.models.get(options.model), dict[str, bytes]()
        as_slide = options.slides or options.mpp is not None or is_slide(path, service.settings.limits)
        source: Source = "job"
        if as_slide or path.is_dir() or is_archive(path) or model.config.level == "case":
            task, details = service.cases.task(model, options.asked), SlideOptions(**dict(subject), mpp=options.mpp)
            job = service.cases.from_paths(model, task, [path], as_slide, details, lambda done, total: None, caller)
            if job.result is None:
                raise CoversetError(job.error.detail if job.error else "Its job was cancelled.")
            id, result = job.id, job.result
            if "html" in options.formats:
                report = next(each for each in EXPORTS if each.name == REPORT_FILE)
                files[".html"] = b"".join(service.jobs.export(id, report, caller))
        else:
            request = PredictionRequest(model.predictor(options.asked), subject, caller)
            file = File(path.name, path.stat().st_size, path.read_bytes)
            [prediction] = service.predictions.record(service.predictions.answer([(request, file)]))
            source, id, result = "prediction", prediction.id, prediction
        service.monitor.check_images(model)
        if "json" in options.formats:
            files[".json"] = f"{result.model_dump_json(indent=2)}\n".encode()
        for each in (each for each in MESSAGE_FORMATS if each.short_name in options.formats):
            files[each.suffix] = service.messages.write(
                source, id, each, Whose(**dict(subject)), caller, notes
            ).encode()
        log.info("an item was answered", **{source: id})
        return files

    def _subject(self, path: Path) -> Subject:
        found = self._pattern.search(path.name if path.is_dir() else _ENDING.sub("", path.name))
        if not found or not path.name.isprintable() or not (found["reference"] or "").strip():
            raise InvalidInput(
                f"No accession number is in its name, by the pattern {self._pattern.pattern}. Rename it."
            )
        try:
            return Subject(
                reference=found["reference"], patient=(found.groupdict().get("patient") or "").strip() or None
            )
        except ValidationError as error:
            raise invalid_options(error.errors()) from None

    def _write(self, arrival: Arrival, key: str, failure: str | None, files: dict[str, bytes]) -> None:
        if failure:
            log.warning("an item failed", reason=failure)
            return self._write_failure(arrival, failure)
        for suffix, content in files.items():
            write_whole(self._results / f"{_short(arrival)}.{key[:8]}{suffix}", content)
        self._failure_path(arrival).unlink(missing_ok=True)

    def _write_failure(self, arrival: Arrival, reason: str) -> None:
        write_whole(self._failure_path(arrival), f"{reason}\n".encode())

    def _failure_path(self, arrival: Arrival) -> Path:
        return self._results / f"{_short(arrival)}.error.txt"


def _short(arrival: Arrival) -> str:
    return arrival.path.name.encode(errors="replace")[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern, re.DOTALL)
    except re.error as error:
        raise InvalidInput(f"The pattern is no regular expression: {error}.") from None
    if "reference" not in compiled.groupindex or not set(compiled.groupindex) <= {"reference", "patient"}:
        raise InvalidInput("The pattern needs a group (?P<reference>...), and may have (?P<patient>...), but no other.")
    return compiled
