"""One try at a job, as its handler sees it."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.catalog.catalog import Catalog
from coverset.images import Limits
from coverset.jobs.scoring import OnProgress
from coverset.store import jobs
from coverset.store.home import Store
from coverset.store.trail import Actor
from coverset.store.uploads import Upload

_REPORT_SECONDS = 0.5

# A handler does the long work and returns its last step, which commits together with the job's success.
LastStep = Callable[[Connection], BaseModel]


class Abandoned(Exception):
    """The job was cancelled, or the process is stopping and will leave it to the next."""


@dataclass
class Attempt:
    job: Mapping[str, Any]
    upload: Upload
    store: Store
    models: Catalog
    limits: Limits
    _abandon: threading.Event
    _watch: OnProgress | None
    _reported: float = field(default_factory=time.monotonic)

    @property
    def actor(self) -> Actor:
        """Version 0.1.0 noted only the key."""
        key_id = self.job["key_id"]
        return Actor(**self.job["actor"]) if self.job["actor"] else Actor("key" if key_id else "local", "", key_id)

    def report(self, done: float, total: float) -> None:
        if self._abandon.is_set():
            raise Abandoned
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            with self.store.database.write() as connection:
                self.update(connection, progress=min(done / total, 0.99))
            if self._watch:
                self._watch(int(100 * done / total), 100)

    def update(self, connection: Connection, **values: Any) -> None:
        if not jobs.update(connection, self.upload.id, self.job["attempts"], **values):
            raise Abandoned
