"""Accepting, showing and cancelling jobs, and handing out their files."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from coverset.errors import Conflict, NotFound
from coverset.exports.formats import Export
from coverset.jobs.kinds import KINDS
from coverset.jobs.scoring import OnProgress
from coverset.jobs.worker import Worker
from coverset.schemas.options import Subject
from coverset.schemas.problems import Problem
from coverset.schemas.validations import Validation
from coverset.service.access import OWNER, Caller
from coverset.service.record import Whose
from coverset.service.trail import Trail
from coverset.store import faults, jobs, requests, result_files, trail
from coverset.store.home import Store
from coverset.store.uploads import Upload

if TYPE_CHECKING:
    KindName = str
    Result = BaseModel
else:
    KindName, Result = Literal[*KINDS], reduce(or_, (kind.result for kind in KINDS.values()))

_SHARED = [name for name, kind in KINDS.items() if kind.shared]
_OF_ONE_PATIENT = [name for name, kind in KINDS.items() if kind.purged_as]


class Job(BaseModel):
    id: str
    kind: KindName
    model: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float = Field(description="From 0 to 1.")
    created_at: datetime
    finished_at: datetime | None
    key_id: str | None
    result: Result | None
    error: Problem | None
    notes: list[str] = Field([], description="What the upload showed when it was submitted, such as too few patients.")


class JobSearch(Whose):
    model: str | None = Field(None, max_length=64)
    kind: KindName | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class Jobs:
    def __init__(self, store: Store, worker: Worker, trail: Trail) -> None:
        self._store, self._trail = store, trail
        self._worker = worker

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

    def accept(
        self,
        kind: str,
        model: str,
        options: BaseModel,
        upload: Upload,
        caller: Caller,
        subject: Subject | None = None,
        *,
        notes: Sequence[str] = (),
    ) -> Job:
        upload.save()
        subject = subject or Subject()
        row: dict[str, Any] = {"id": upload.id, "kind": kind, "model": model, "options": options.model_dump()}
        row |= self._store.subject_hashes(subject.patient, subject.reference)
        with self._store.database.write() as connection:
            if earlier := self._earlier(connection, caller):
                return earlier
            requests.claim(connection, request := caller.request)
            jobs.add(
                connection,
                **row,
                notes=notes,
                actor=caller.actor,
                request_hash=request.request_hash if request else None,
            )
            job = self._find(connection, upload.id, caller)
        upload.handed_over = True
        return job

    def once(self, caller: Caller, submit: Callable[[], Job]) -> Job:
        """A retry gets its first job without the checks, which that very job could make fail."""
        with self._store.database.read() as connection:
            earlier = self._earlier(connection, caller)
        try:
            return earlier or submit()
        except Conflict:
            # The first try may have got in meanwhile.
            with self._store.database.read() as connection:
                if earlier := self._earlier(connection, caller):
                    return earlier
            raise

    def _earlier(self, connection: Connection, caller: Caller) -> Job | None:
        if caller.request is None:
            return None
        requests.was_seen(connection, caller.request)
        id = jobs.made_by(connection, caller.request.request_hash)
        return self._find(connection, id, caller) if id else None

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
        whose = self._store.subject_hashes(search.patient, search.reference)
        filters = {"model": search.model, "kind": search.kind, **whose}
        with self._store.database.read() as connection:
            rows = jobs.newest_first(connection, search.limit, search.offset, caller.confined_to, _SHARED, **filters)
        return [Job.model_validate(jobs.notes_apart(row)) for row in rows]

    def cancel(self, id: str, caller: Caller) -> Job:
        with self._store.database.write() as connection:
            job = _own(self._find(connection, id, caller), caller)
            if requests.claim(connection, caller.request) and job.finished_at is None:
                jobs.cancel(connection, id)
                trail.add(connection, "job_cancelled", caller.actor, job.model, id)
            job = self._find(connection, id, caller)
        if job.status != "cancelled":
            raise Conflict(f"The job has already {job.status}, so there is nothing to cancel.")
        upload = Upload(self._store.uploads / job.id)
        with upload.lock() as idle:
            if idle:
                self._worker.clear_up(upload)
        return job

    def export(self, id: str, export: Export, caller: Caller) -> Iterator[bytes]:
        job = _succeeded(self.get(id, caller), *export.kinds)
        try:
            content = export.content(job.result, self._store.results / job.id)
        except FileNotFoundError:
            if (self._store.results / job.id).exists():
                raise NotFound("This job has no such file. Only slides with tissue and an answer have a map.") from None
            raise NotFound("The job's results have been deleted. Submit it again to get them back.") from None
        if not export.is_for_viewing:
            self._trail.note("exported", caller, job.model, job.id, what=export.name)
        return content

    def delete_results(self, id: str, caller: Caller) -> None:
        """Delete its files. The job and its summary stay, as the record."""
        if (job := self.get(id, caller)).kind == "validation":
            raise Conflict("A validation's report is kept for good. It names no file or patient.")
        _own(_succeeded(job, *_OF_ONE_PATIENT), caller)
        self._trail.note("results_deleted", caller, job.model, job.id)
        result_files.delete(self._store.results, job.id)

    def _find(self, connection: Connection, id: str, caller: Caller) -> Job:
        row = jobs.find(connection, id)
        if row is None or (row["kind"] not in _SHARED and caller.confined_to not in (None, row["key_id"])):
            raise NotFound("No job has that id, or it is another key's. /v1/jobs lists yours.")
        job = Job.model_validate(jobs.notes_apart(row))
        if job.error and caller.role == "admin":
            job.error.faults = faults.load(self._store.faults, job.id)
        if isinstance(job.result, Validation) and caller.role != "predict":
            for miss, named in zip(job.result.misses, faults.load(self._store.faults, job.id), strict=False):
                miss.file = named.file
        return job


def _own(job: Job, caller: Caller) -> Job:
    if job.key_id != caller.key_id:
        caller.require_admin()
    return job


def _succeeded(job: Job, *kinds: str) -> Job:
    if job.kind not in kinds:
        raise NotFound(f"The job is not a {kinds[0]}'s, so it has no such results. Use the id of a {kinds[0]}'s job.")
    if job.status != "succeeded":
        raise Conflict(f"The job's status is '{job.status}'. Only one that has succeeded has results.")
    return job
