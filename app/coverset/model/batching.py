"""Dynamic batching: whatever has gathered while the workers were busy runs as one call."""

import heapq
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Never waits for a batch to fill, so a lone item has no delay. Bulk items yield to the others.

    Each caller blocks on its item, so the queue is bounded by the callers that the service admits.
    """

    def __init__(self, run: Callable[[list[Item]], Sequence[Result]], size: int, workers: int = 1) -> None:
        self._run = run
        self._size = size
        self._workers = ThreadPoolExecutor(workers, thread_name_prefix="batch")
        self._waiting: list[tuple[int, Item, Future[Result]]] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    def __call__(self, item: Item, *, bulk: bool = False) -> Result:
        result: Future[Result] = Future()
        with self._lock:
            # A handicap rather than a strict priority, so that a flood of single items can't stall a job for ever.
            turn = 2 * next(self._arrivals) + (_BULK_HANDICAP if bulk else 0)
            heapq.heappush(self._waiting, (turn, item, result))
        self._workers.submit(self._run_next_batch)
        return result.result()

    def _run_next_batch(self) -> None:
        with self._lock:
            batch = [heapq.heappop(self._waiting) for _ in range(min(self._size, len(self._waiting)))]
        if not batch:
            return
        try:
            results = list(zip(batch, self._run([item for _, item, _ in batch]), strict=True))
        except BaseException as error:
            for _, _, future in batch:
                future.set_exception(error)
        else:
            for (_, _, future), result in results:
                future.set_result(result)


# Odd, so that no two turns are equal.
_BULK_HANDICAP = 257
