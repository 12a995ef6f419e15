"""Runs jobs, and picks up those that a stopped process left behind."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from coverset.catalog.catalog import Catalog
from coverset.errors import CoversetError, StoreUnavailable
from coverset.images import Limits
from coverset.jobs.attempt import Abandoned, Attempt
from coverset.jobs.kinds import KINDS
from coverset.jobs.queue import JobQueue
from coverset.jobs.scoring import OnProgress
from coverset.schemas.problems import problem_from
from coverset.store import faults, jobs, result_files
from coverset.store.home import Store
from coverset.store.tables import now
from coverset.store.uploads import Upload

log = structlog.get_logger()

# A job that crashes its process must not do so for ever.
MOST_ATTEMPTS = 20
SWEEP_SECONDS = 5


class Worker:
    """Each kind of job has a thread of its own, so that a long slide doesn't hold up a calibration."""

    def __init__(self, store: Store, models: Catalog, limits: Limits) -> None:
        self._store, self._models, self._limits = store, models, limits
        self._queues = {kind: JobQueue(store, kind, self.run) for kind in KINDS}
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
                    attempt = Attempt(job, upload, self._store, self._models, self._limits, self._abandon, watch)
                    with suppress(Abandoned):
                        self._attempt(attempt, log.debug if watch else log.info)
                self.clear_up(upload)
            except StoreUnavailable as error:
                log.warning("job left for the next sweep", error=error)

    def clear_up(self, upload: Upload) -> None:
        """Delete what an ended job no longer needs. The caller holds the upload's lock."""
        with self._store.database.read() as connection:
            job = jobs.find(connection, upload.id)
        if job is not None and job["finished_at"] is None:
            return
        # The upload goes last, since a sweep finds unfinished clearing by its folder.
        if job is None or job["status"] != "succeeded":
            result_files.delete(self._store.results, upload.id)
        upload.remove()

    def _attempt(self, attempt: Attempt, write_log: Callable[..., object]) -> None:
        try:
            if attempt.job["attempts"] > MOST_ATTEMPTS:
                raise CoversetError(
                    f"The job was interrupted {MOST_ATTEMPTS} times. See the log, then submit it again."
                )
            if not attempt.upload.load():
                raise CoversetError("The job's upload is gone, as after restoring a backup. Submit it again.")
            finish = KINDS[attempt.job["kind"]].run(attempt)
            with self._store.database.write() as connection:
                result = finish(connection).model_dump(mode="json")
                attempt.update(connection, status="succeeded", progress=1.0, result=result, finished_at=now())
            write_log("job succeeded")
        except (Abandoned, StoreUnavailable):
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
