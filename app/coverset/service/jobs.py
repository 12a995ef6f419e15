"""Accepting, showing and cancelling jobs."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel, Field
from sqlalchemy import Connection, RowMapping

from coverset.errors import Conflict, NotFound
from coverset.service.access import OWNER, Caller
from coverset.service.admission import busy
from coverset.service.answers import Job, JobKind
from coverset.service.options import Subject
from coverset.service.record import Whose
from coverset.service.scoring import OnProgress
from coverset.service.worker import Worker
from coverset.store import faults, jobs
from coverset.store.home import Store
from coverset.store.uploads import Upload


class JobSearch(Whose):
    model: str | None = Field(None, max_length=64)
    kind: JobKind | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class Jobs:
    def __init__(self, store: Store, worker: Worker, most_queued: int) -> None:
        self._store = store
        self._worker = worker
        self._most_queued = most_queued

    @contextmanager
    def new_upload(self, *, wake: bool = True) -> Iterator[Upload]:
        """A folder for a request's files, which is removed afterwards unless a job has taken it over."""
        upload = Upload(self._store.uploads / uuid.uuid4().hex)
        try:
            with upload.lock(wait=5):
                yield upload
        finally:
            if not upload.handed_over:
                upload.remove()
            elif wake:
                self._worker.wake(upload.id)

    def count_unfinished(self) -> int:
        with self._store.database.read() as connection:
            return len(jobs.unfinished(connection))

    def require_room(self) -> None:
        if self.count_unfinished() >= self._most_queued:
            raise busy(self._most_queued, "COVERSET_MAX_QUEUED_JOBS")

    def accept(
        self, kind: str, model: str, options: BaseModel, upload: Upload, caller: Caller, subject: Subject | None = None
    ) -> Job:
        upload.save()
        with self._store.database.write() as connection:
            jobs.add(
                connection,
                id=upload.id,
                kind=kind,
                model=model,
                options=options.model_dump(),
                key_id=caller.key_id,
                patient_hash=self._store.subject_hash("patient", subject.patient if subject else None),
                reference_hash=self._store.subject_hash("reference", subject.reference if subject else None),
            )
            job = self._find(connection, upload.id, caller)
        upload.handed_over = True
        return job

    def run_here(self, id: str, watch: OnProgress) -> Job:
        """Run a job in this thread, or wait for whoever holds it. An interruption cancels it."""
        try:
            while (job := self.get(id, OWNER)).finished_at is None:
                watch(int(100 * job.progress), 100)
                self._worker.run(id, watch)
        except KeyboardInterrupt:
            with suppress(Conflict):
                self.cancel(id, OWNER)
            raise
        return job

    def get(self, id: str, caller: Caller) -> Job:
        with self._store.database.read() as connection:
            return self._find(connection, id, caller)

    def newest_first(self, search: JobSearch, caller: Caller) -> list[Job]:
        """Without their lists of faulty rows, which can be long."""
        filters = {"model": search.model, "kind": search.kind, **search.hashes(self._store)}
        with self._store.database.read() as connection:
            rows = jobs.newest_first(connection, search.limit, search.offset, caller.confined_to, **filters)
        return [Job.model_validate(row) for row in rows]

    def cancel(self, id: str, caller: Caller) -> Job:
        with self._store.database.write() as connection:
            jobs.cancel(connection, id)
            job = self._find(connection, id, caller)
            if job.key_id != caller.key_id:
                caller.require_admin()
        if job.status != "cancelled":
            raise Conflict(f"The job has already {job.status}, so there is nothing to cancel.")
        upload = Upload(self._store.uploads / job.id)
        with upload.lock() as idle:
            if idle:
                self._worker.clear_up(upload)
        return job

    def _find(self, connection: Connection, id: str, caller: Caller) -> Job:
        row: RowMapping | None = jobs.find(connection, id)
        if row is None or (row["kind"] == "slide" and caller.confined_to not in (None, row["key_id"])):
            raise NotFound("No job has that id, or it is another key's slide. /v1/jobs lists yours.")
        job = Job.model_validate(row)
        if job.error and caller.role == "admin":
            job.error.faults = faults.load(self._store.faults, job.id)
        return job
