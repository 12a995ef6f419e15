"""Refuses work that there is no room for, before any of it is done."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from coverset.errors import Overloaded, StoreUnavailable
from coverset.service.settings import Settings
from coverset.service.team import Count, Team
from coverset.store import jobs
from coverset.store.home import Store


class Places:
    """A bounded count of requests in progress, in all the processes."""

    def __init__(self, team: Team, kind: Count, limit: int) -> None:
        self._team, self._kind, self._limit = team, kind, limit
        self._lock = threading.Lock()

    @property
    def taken(self) -> int:
        return self._team.total(self._kind)

    def refusal(self) -> Overloaded:
        return _busy(self._limit, f"COVERSET_MAX_QUEUED_{self._kind.upper()}")

    @contextmanager
    def take(self) -> Iterator[None]:
        # Counting first keeps two processes from both taking the last place.
        with self._lock:
            self._team.add(self._kind, 1)
        try:
            if self.taken > self._limit:
                raise self.refusal()
            yield
        finally:
            with self._lock:
                self._team.add(self._kind, -1)


def _busy(limit: int, setting: str) -> Overloaded:
    return Overloaded(f"The service is busy: the limit of {limit} ({setting}) is reached. Try again shortly.")


class Admission:
    def __init__(self, store: Store, settings: Settings, team: Team) -> None:
        self._store, self._settings = store, settings
        self.images = Places(team, "images", settings.max_queued_images)
        self.uploads = Places(team, "uploads", settings.max_queued_uploads)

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

    def queued(self) -> dict[str, float]:
        counts = {"images": self.images.taken, "uploads": self.uploads.taken, "jobs": float("nan")}
        with suppress(StoreUnavailable):
            counts["jobs"] = self.count_jobs()
        return counts
