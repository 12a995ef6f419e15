"""Runs jobs, and picks up those that a stopped process left behind."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog
from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.errors import CoversetError, StoreUnavailable
from coverset.service.problems import problem_from
from coverset.service.queue import JobQueue
from coverset.service.scoring import OnProgress
from coverset.store import faults, jobs, slide_files
from coverset.store.home import Store
from coverset.store.tables import now
from coverset.store.uploads import Upload

log = structlog.get_logger()

# A job that crashes its process must not do so for ever.
MOST_ATTEMPTS = 20
SWEEP_SECONDS = 5
_REPORT_SECONDS = 0.5


class _Abandoned(Exception):
    """The job was cancelled, or the process is stopping and will leave it to the next."""


@dataclass
class Attempt:
    """One try at a job, as its handler sees it."""

    model: str
    options: dict[str, Any]
    key_id: str | None
    upload: Upload
    number: int
    _store: Store
    _abandon: threading.Event
    _watch: OnProgress | None
    _reported: float = field(default_factory=time.monotonic)

    def report(self, done: float, total: float) -> None:
        if self._abandon.is_set():
            raise _Abandoned
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            with self._store.database.write() as connection:
                self.update(connection, progress=min(done / total, 0.99))
            if self._watch:
                self._watch(int(100 * done / total), 100)

    def update(self, connection: Connection, **values: Any) -> None:
        if not jobs.update(connection, self.upload.id, self.number, **values):
            raise _Abandoned


# A handler does the long work and returns its last step, which commits together with the job's success.
Handler = Callable[[Attempt], Callable[[Connection], BaseModel]]


class Worker:
    """Each kind of job has a thread of its own, so that a long slide doesn't hold up a calibration."""

    def __init__(self, store: Store, handlers: Mapping[str, Handler]) -> None:
        self._store = store
        self._handlers = handlers
        self._queues = {kind: JobQueue(store, kind, self.run) for kind in handlers}
        self._stop = threading.Event()
        self._abandon = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        loops: list[Callable[[], None]] = [partial(queue.work, self._stop) for queue in self._queues.values()]
        for loop in [*loops, self._keep_sweeping]:
            self._threads.append(threading.Thread(target=loop, name="jobs", daemon=True))
            self._threads[-1].start()

    def stop(self, grace: float) -> None:
        """Let the running jobs finish if they can in `grace` seconds. Otherwise the next start takes them up."""
        self._stop.set()
        deadline = time.monotonic() + grace
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._abandon.set()
        for thread in self._threads:
            thread.join()
        for queue in self._queues.values():
            queue.close()

    def wake(self, id: str) -> None:
        try:
            with self._store.database.read() as connection:
                job = jobs.find(connection, id)
            if job is not None:
                self._queues[job["kind"]].send(id)
        except Exception as error:
            log.warning("job left for the next sweep", job=id, error=error)

    def run(self, id: str, watch: OnProgress | None = None) -> None:
        """Make one attempt at a job, unless it has ended or someone else holds it."""
        upload = Upload(self._store.uploads / id)
        with upload.lock(wait=1) as held, structlog.contextvars.bound_contextvars(job=id):
            if not held:
                return
            try:
                with self._store.database.write() as connection:
                    job = jobs.claim(connection, id)
                if job is not None:
                    details = job["model"], job["options"], job["key_id"]
                    attempt = Attempt(*details, upload, job["attempts"], self._store, self._abandon, watch)
                    with suppress(_Abandoned):
                        self._attempt(job["kind"], attempt, log.debug if watch else log.info)
                self.clear_up(upload)
            except StoreUnavailable as error:
                log.warning("job left for the next sweep", error=error)

    def clear_up(self, upload: Upload) -> None:
        """Delete what an ended job no longer needs. The caller holds the upload's lock."""
        with self._store.database.read() as connection:
            job = jobs.find(connection, upload.id)
        if job is not None and job["finished_at"] is None:
            return
        # The upload goes last, since it is what leads a sweep here after a crash.
        if job is None or job["status"] != "succeeded":
            slide_files.delete(self._store.slides, upload.id)
        upload.remove()

    def _attempt(self, kind: str, attempt: Attempt, write_log: Callable[..., object]) -> None:
        try:
            if attempt.number > MOST_ATTEMPTS:
                raise CoversetError(
                    f"The job was interrupted {MOST_ATTEMPTS} times. See the log, then submit it again."
                )
            if not attempt.upload.load():
                raise CoversetError("The job's upload is gone, as after restoring a backup. Submit it again.")
            finish = self._handlers[kind](attempt)
            with self._store.database.write() as connection:
                result = finish(connection).model_dump(mode="json")
                attempt.update(connection, status="succeeded", progress=1.0, result=result, finished_at=now())
            write_log("job succeeded")
        except (_Abandoned, StoreUnavailable):
            raise
        except Exception as error:
            problem = problem_from(error)
            if problem.faults:
                faults.save(self._store.faults, attempt.upload.id, problem.faults)
            with self._store.database.write() as connection:
                stored = problem.model_dump(exclude={"faults"})
                attempt.update(connection, status="failed", error=stored, finished_at=now())
            write_log("job failed", code=problem.code)

    def _keep_sweeping(self) -> None:
        while not self._stop.is_set():
            try:
                self._sweep()
            except Exception as error:
                log.warning("sweep failed", error=error)
            self._stop.wait(SWEEP_SECONDS)

    def _sweep(self) -> None:
        """Queue again each unfinished job that nobody holds, and delete files that nobody needs."""
        faults.delete_expired(self._store.faults)
        waiting = {id for queue in self._queues.values() for id in queue.waiting()}
        with self._store.database.read() as connection:
            unfinished = jobs.unfinished(connection)
        for id in dict.fromkeys([*unfinished, *(folder.name for folder in self._store.uploads.glob("*/"))]):
            if id not in waiting:
                self._recover(Upload(self._store.uploads / id))

    def _recover(self, upload: Upload) -> None:
        with upload.lock() as abandoned:
            if not abandoned:
                return
            with self._store.database.read() as connection:
                needed = upload.id in jobs.unfinished(connection)
            if needed:
                self.wake(upload.id)
            # A request makes its folder a moment before it locks it.
            elif time.time() - upload.folder.stat().st_mtime > SWEEP_SECONDS:
                self.clear_up(upload)
