"""Finds the files and folders that have finished arriving in a folder. It only ever reads them."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coverset.images.files import is_junk

_UNFINISHED = re.compile(r"(?i).*(\.(part|partial|filepart|tmp|temp|crdownload)|~)")


class Arrival(NamedTuple):
    """`state` has each file's place below the watched folder, its size and its time."""

    path: Path
    state: tuple[tuple[str, int, int], ...]

    def digest(self) -> str:
        whole = hashlib.sha256()
        for name, _, _ in self.state:
            with (self.path.parent / name).open("rb") as file:
                whole.update(ascii(name).encode() + hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()


class Arrivals:
    """It polls, since network shares give no notice of changes, and goes by its own clock, since copies keep times."""

    def __init__(self, folder: Path, settle_seconds: float, marker: str | None) -> None:
        self._folder, self._settle_seconds, self._marker = folder, settle_seconds, marker
        self._seen: dict[Path, tuple[Arrival, float]] = {}

    def finished(self) -> list[Arrival]:
        """Those that haven't changed for long enough, oldest first."""
        now, before, self._seen = time.monotonic(), self._seen, {}
        for arrival in filter(None, map(self.look, sorted(self._folder.iterdir()))):
            last = before.get(arrival.path)
            self._seen[arrival.path] = last if last and last[0] == arrival else (arrival, now)
        oldest_first = sorted(self._seen.values(), key=lambda each: each[1])
        return [arrival for arrival, since in oldest_first if now - since >= self._settle_seconds]

    def look(self, path: Path) -> Arrival | None:
        """None for what is no item, or shows that it is still being written."""
        # A MIRAX slide is a file and a folder of the same name, which the file stands for.
        if is_junk(path.name) or path.with_name(f"{path.name}.mrxs").exists():
            return None
        with suppress(FileNotFoundError):
            files = [*_files(path), *(_files(path.with_suffix("")) if path.suffix == ".mrxs" else ())]
            is_marked = not self._marker or not path.is_dir() or path / self._marker in files
            if is_marked and not any(_UNFINISHED.fullmatch(each.name) for each in [path, *files]):
                names = sorted(str(each.relative_to(self._folder)) for each in files)
                kept = [(name, (self._folder / name).stat()) for name in names if not is_junk(name)]
                state = tuple((name, status.st_size, status.st_mtime_ns) for name, status in kept)
                return Arrival(path, state) if state else None
        return None


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        yield from (each for name in names if (each := Path(folder, name)).is_file())
