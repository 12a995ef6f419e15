"""Runs the slide decoders in a child process, so that their crash or hang fails only the work in hand."""

import os
import queue
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar, TypeVarTuple, cast

from coverset.cores import core_count
from coverset.errors import CoversetError, UnreadableImage

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_MOST_LANES = 16


class Reader:
    """`call` may be used from any thread. Up to `lanes` calls run at once."""

    def __init__(self, process: subprocess.Popen[bytes], lanes: list[Connection], seconds: float) -> None:
        self.lanes = len(lanes)
        self._process = process
        self._seconds = seconds
        self._failure = "The slide's reader crashed or ran out of memory. The file may be damaged: export it again."
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        for lane in lanes:
            self._idle.put(lane)

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        lane = self._idle.get()
        try:
            lane.send((function, arguments))
            if not lane.poll(self._seconds):
                self._failure = (
                    f"The slide's reader gave no answer for {self._seconds:g} s (COVERSET_SLIDE_PAUSE_SECONDS). "
                    "The file may be damaged: export it again."
                )
                raise EOFError
            result = lane.recv()
        except (EOFError, OSError):
            self._process.kill()
            self._process.wait()
            raise UnreadableImage(self._failure) from None
        finally:
            self._idle.put(lane)
        if isinstance(result, CoversetError):
            raise result
        return cast(Result, result)

    def is_alive(self) -> bool:
        return self._process.poll() is None


@contextmanager
def open_reader(pause_seconds: float) -> Iterator[Reader]:
    """Start a fresh interpreter, which inherits no lock and no loaded model."""
    with ExitStack() as stack:
        ours, theirs = zip(*(Pipe() for _ in range(min(core_count(), _MOST_LANES))), strict=True)
        for end in (*ours, *theirs):
            stack.enter_context(end)
        descriptors = [end.fileno() for end in theirs]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "coverset.images.slides.child", *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        for end in theirs:
            end.close()
        yield Reader(process, list(ours), pause_seconds)
