"""Dynamic batching: whatever has gathered while the workers were busy runs as one call."""

import heapq
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A bulk call lets this many later calls pass it. A strict priority would let a flood of them stall a job for ever.
_BULK_DELAY = 128


class _Call(Generic[Item, Result]):
    """Its thread sleeps on `done` until it has an outcome, or a batch to lead."""

    def __init__(self, items: list[Item]) -> None:
        self.items = items
        self.results: list[Result] = []
        self.error: BaseException | None = None
        self.batch: list[_Call[Item, Result]] = []
        self.done = threading.Lock()
        self.done.acquire()


class Batcher(Generic[Item, Result]):
    """Never waits for a batch to fill, and has no threads: a batch runs on that of its first caller.

    Each caller blocks on its items, so the queue is bounded by the callers that the service admits.
    Bulk items yield to the others.
    """

    def __init__(self, run: Callable[[list[Item]], Sequence[Result]], size: int, at_once: int = 1) -> None:
        self._run = run
        self._size = size
        self._free = at_once
        self._waiting: list[tuple[int, bool, _Call[Item, Result]]] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    def __call__(self, items: list[Item], *, bulk: bool = False) -> list[Result]:
        """These items, no more than a batch holds, stay together."""
        if not items:
            return []
        call: _Call[Item, Result] = _Call(items)
        with self._lock:
            heapq.heappush(self._waiting, (next(self._arrivals) + bulk * _BULK_DELAY, bulk, call))
            self._start_next()
        call.done.acquire()
        if call.batch:
            self._lead(call)
        if call.error:
            raise call.error
        return call.results

    def _start_next(self) -> None:
        if self._free and self._waiting:
            self._free -= 1
            batch, room = [], self._size
            while self._waiting and (room := room - len(self._waiting[0][2].items)) >= 0:
                batch.append(heapq.heappop(self._waiting)[2])
            batch[0].batch = batch
            batch[0].done.release()

    def _lead(self, leader: _Call[Item, Result]) -> None:
        batch, leader.batch = leader.batch, []
        try:
            results = iter(self._run([item for call in batch for item in call.items]))
            for call in batch:
                call.results = [next(results) for _ in call.items]
        except BaseException as error:
            for call in batch:
                call.error = error
        with self._lock:
            self._free += 1
            self._start_next()
        for call in batch[1:]:
            call.done.release()
