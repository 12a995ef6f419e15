"""Hands the requests that have gathered to a thread as one group.

A change of thread for each request, with the engine emptying the processor's caches in between, would cost a quarter
of the throughput. The threads are not those of the other routes, so a flood of images leaves those free.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Generic, TypeVar

from coverset.cores import core_count
from coverset.service.team import Team

Item = TypeVar("Item")
Result = TypeVar("Result")


class Grouped(Generic[Item, Result]):
    """`run` gives a result or an error for each item. Nothing ever waits for a group to fill.

    Work that keeps a core busy names the `team`. It is split among threads only while the team leaves cores idle.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Sequence[Result | Exception]],
        size: int,
        threads: int,
        team: Team | None = None,
    ) -> None:
        self._run, self._size, self._most = run, size, threads
        self._team, self._cores = (team, core_count()) if team else (Team(), threads)
        self._running = 0
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="group")
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()

    async def __call__(self, item: Item) -> Result:
        loop = asyncio.get_running_loop()
        self._waiting.append((item, future := loop.create_future()))
        # Deferred, so that requests which arrived together go together.
        loop.call_soon(self._start)
        result: Result = await future
        return result

    def _start(self) -> None:
        while self._waiting and self._running < self._most:
            idle = self._cores - self._team.total("working")
            if idle <= 0 and self._running and len(self._waiting) < self._size:
                return
            count = min(self._size, math.ceil(len(self._waiting) / max(idle, 1)))
            items, futures = zip(*(self._waiting.popleft() for _ in range(count)), strict=True)
            self._count(1)
            work = asyncio.get_running_loop().run_in_executor(self._threads, self._run, list(items))
            work.add_done_callback(partial(self._finish, futures))

    def _count(self, change: int) -> None:
        self._running += change
        self._team.add("working", change)

    def _finish(
        self, futures: Sequence[asyncio.Future[Result]], work: asyncio.Future[Sequence[Result | Exception]]
    ) -> None:
        self._count(-1)
        self._start()
        results = [error] * len(futures) if (error := work.exception()) else work.result()
        for future, result in zip(futures, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, BaseException):
                future.set_exception(result)
            else:
                future.set_result(result)
