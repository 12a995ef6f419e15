"""Runs jobs, and picks up those that a stopped process left behind."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import structlog
from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.errors import CoversetError, StoreUnavailable
from coverset.service.problems import problem_from
from coverset.service.queue import JobQueue
from coverset.store import faults, jobs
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
    _reported: float = field(default_factory=time.monotonic)

    def report(self, done: int, total: int) -> None:
        if self._abandon.is_set():
            raise _Abandoned
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            with self._store.database.write() as connection:
                self.update(connection, progress=min(done / total, 0.99))

    def update(self, connection: Connection, **values: Any) -> None:
        if not jobs.update(connection, self.upload.id, self.number, **values):
            raise _Abandoned


# A handler does the long work and returns its last step, which commits together with the job's success.
Handler = Callable[[Attempt], Callable[[Connection], BaseModel]]


class Worker:
    def __init__(self, store: Store, handlers: Mapping[str, Handler]) -> None:
        self._store = store
        self._handlers = handlers
        self._queue = JobQueue(store, self._run)
        self._stop = threading.Event()
        self._abandon = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for loop in (lambda: self._queue.work(self._stop), self._keep_sweeping):
            self._threads.append(threading.Thread(target=loop, name="jobs", daemon=True))
            self._threads[-1].start()

    def stop(self, grace: float) -> None:
        """Let the running job finish if it can in `grace` seconds. Otherwise the next start takes it up."""
        self._stop.set()
        for thread in self._threads:
            thread.join(grace)
            self._abandon.set()
            thread.join()
        self._queue.close()

    def wake(self, id: str) -> None:
        try:
            self._queue.send(id)
        except Exception as error:
            log.warning("job left for the next sweep", job=id, error=error)

    def _run(self, id: str) -> None:
        upload = Upload(self._store.uploads / id)
        with upload.lock(wait=1) as held, structlog.contextvars.bound_contextvars(job=id):
            if not held:
                return
            try:
                with self._store.database.write() as connection:
                    job = jobs.claim(connection, id)
                if job is not None:
                    details = (job[column] for column in ("model", "options", "key_id"))
                    self._attempt(job["kind"], Attempt(*details, upload, job["attempts"], self._store, self._abandon))
            except _Abandoned:
                if self._abandon.is_set():
                    return
            except StoreUnavailable as error:
                log.warning("job left for the next sweep", error=error)
                return
            upload.remove()

    def _attempt(self, kind: str, attempt: Attempt) -> None:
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
            log.info("job succeeded")
        except (_Abandoned, StoreUnavailable):
            raise
        except Exception as error:
            problem = problem_from(error)
            if problem.faults:
                faults.save(self._store.faults, attempt.upload.id, problem.faults)
            with self._store.database.write() as connection:
                stored = problem.model_dump(exclude={"faults"})
                attempt.update(connection, status="failed", error=stored, finished_at=now())
            log.info("job failed", code=problem.code)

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
        waiting = self._queue.waiting()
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
                self._queue.send(upload.id)
            # A request makes its folder a moment before it locks it.
            elif time.time() - upload.folder.stat().st_mtime > SWEEP_SECONDS:
                upload.remove()
