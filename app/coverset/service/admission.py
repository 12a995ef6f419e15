"""Refuses work that there is no room for, before any of it is done."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from coverset.errors import Overloaded, StoreUnavailable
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
        return busy(self._limit, self._setting)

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


def busy(limit: int, setting: str) -> Overloaded:
    return Overloaded(f"The service is busy: the limit of {limit} ({setting}) is reached. Try again shortly.")


def require_disk(store: Store, incoming: int, reserve: int) -> None:
    if store.free_bytes() - incoming < reserve:
        raise StoreUnavailable(
            f"The store's disk must keep {reserve:,} bytes free (COVERSET_MIN_FREE_DISK). Make room, then try again."
        )
