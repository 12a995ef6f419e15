"""A long run of rows, saved a part at a time, so that a killed job resumes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from coverset.conformal.arrays import Indices
from coverset.durable import write_private

Row = TypeVar("Row")

PART_ROWS = 256


class Parts:
    """Each part is a fixed run of the rows, in a file that is whole or absent, and is named after `path`.

    So whoever resumes a job, and however many do at once, no row is missed or doubled.
    """

    def __init__(self, path: Path, count: int) -> None:
        self._count = count
        self.paths = {start: path.with_stem(f"{path.stem}-{start}") for start in range(0, count, PART_ROWS)}
        self._missing = [start for start, each in self.paths.items() if not each.exists()]
        self.missing: Indices = np.concatenate([np.arange(0), *map(self._numbers, self._missing)])

    def finish(
        self, rows: Iterator[Row], encode: Callable[[Indices, list[Row]], bytes], on_done: Callable[[int], None]
    ) -> None:
        """`rows` are the `missing` ones. `encode` gets a part's row numbers, and its rows."""
        done = self._count - len(self.missing)
        for start in self._missing:
            part = []
            for _ in (numbers := self._numbers(start)):
                part.append(next(rows))
                on_done(done := done + 1)
            self.save(start, encode(numbers, part))

    def save(self, start: int, content: bytes) -> None:
        write_private(self.paths[start], content)

    def _numbers(self, start: int) -> Indices:
        return np.arange(start, min(start + PART_ROWS, self._count))
