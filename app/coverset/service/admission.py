"""Refuses work that there is no room for, before any of it is done."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from coverset.errors import Overloaded, StoreUnavailable
from coverset.service.metrics import Metrics
from coverset.service.settings import Settings
from coverset.store import jobs
from coverset.store.home import Store


class Places:
    """A bounded count of requests in progress."""

    def __init__(self, limit: int, setting: str) -> None:
        self._limit = limit
        self._setting = setting
        self._lock = threading.Lock()
        self.taken = 0

    @property
    def are_taken(self) -> bool:
        return self.taken >= self._limit

    def refusal(self) -> Overloaded:
        return _busy(self._limit, self._setting)

    @contextmanager
    def take(self) -> Iterator[None]:
        with self._lock:
            if self.are_taken:
                raise self.refusal()
            self.taken += 1
        try:
            yield
        finally:
            with self._lock:
                self.taken -= 1


def _busy(limit: int, setting: str) -> Overloaded:
    return Overloaded(f"The service is busy: the limit of {limit} ({setting}) is reached. Try again shortly.")


class Admission:
    def __init__(self, store: Store, settings: Settings, metrics: Metrics) -> None:
        self._store, self._settings = store, settings
        self.images = Places(settings.max_queued_images, "COVERSET_MAX_QUEUED_IMAGES")
        self.uploads = Places(settings.max_queued_uploads, "COVERSET_MAX_QUEUED_UPLOADS")
        metrics.queued.labels("images").set_function(lambda: self.images.taken)
        metrics.queued.labels("uploads").set_function(lambda: self.uploads.taken)
        metrics.queued.labels("jobs").set_function(self._jobs_or_nan)

    def require_disk(self, incoming: int) -> None:
        if self._store.free_bytes() - incoming < (reserve := self._settings.min_free_disk):
            raise StoreUnavailable(
                f"The store's disk must keep {reserve:,} bytes free (COVERSET_MIN_FREE_DISK). "
                "Make room, then try again."
            )

    def require_room_for_job(self) -> None:
        if self.count_jobs() >= self._settings.max_queued_jobs:
            raise _busy(self._settings.max_queued_jobs, "COVERSET_MAX_QUEUED_JOBS")

    def count_jobs(self) -> int:
        with self._store.database.read() as connection:
            return len(jobs.unfinished(connection))

    def _jobs_or_nan(self) -> float:
        try:
            return self.count_jobs()
        except StoreUnavailable:
            return float("nan")
