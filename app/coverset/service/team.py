"""What the processes of one `coverset serve` share, beside the store."""

import ctypes
import fcntl
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from coverset.errors import Unavailable

Count = Literal["images", "uploads", "working", "listening", "lost_gpu"]
_COUNTS: tuple[Count, ...] = get_args(Count)
_START_SECONDS = 60


class Team:
    """Each process writes only its own counts, so they need no lock, and those of one that died can be cleared.

    A process on its own has no `folder`. Number 0 starts the others, runs the jobs and keeps the alarms.
    """

    def __init__(self, size: int = 1, number: int = 0, folder: Path | None = None) -> None:
        self.size, self.number, self.folder = size, number, folder
        self._has_started, self._patient_until = False, time.monotonic() + _START_SECONDS
        table = ctypes.c_int64 * size * len(_COUNTS)
        if folder:
            with (folder / "counts").open("a+b") as file:
                file.truncate(ctypes.sizeof(table))
                rows = table.from_buffer(mmap.mmap(file.fileno(), 0))
            self._writing = (folder / "writing").open("w")
            # systemd clears out old temporary folders, unless they are locked.
            self._in_use = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
        else:
            rows = table()
        self._rows = dict(zip(_COUNTS, rows, strict=True))

    def total(self, count: Count) -> int:
        return int(sum(self._rows[count]))

    def add(self, count: Count, change: int) -> None:
        """From one thread at a time."""
        self._rows[count][self.number] += change

    def clear(self, number: int) -> None:
        for row in self._rows.values():
            row[number] = 0

    def require_started(self) -> None:
        """Clients keep their connections, so those that came early would all stay with the first process."""
        if self.folder and not self.number and not self._has_started:
            if self.total("listening") < self.size and time.monotonic() < self._patient_until:
                raise Unavailable("The service's processes are still starting. Try again shortly.")
            self._has_started = True

    @contextmanager
    def turn_to_write(self) -> Iterator[None]:
        """For one thread at a time. The system frees this lock if its holder dies."""
        if not self.folder:
            yield
            return
        fcntl.flock(self._writing, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._writing, fcntl.LOCK_UN)

    def close(self) -> None:
        if self.folder:
            self._writing.close()
            os.close(self._in_use)
