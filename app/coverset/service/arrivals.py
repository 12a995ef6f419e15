"""Finds the files and folders that have finished arriving in a folder. It only ever reads them."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from coverset.errors import InvalidInput
from coverset.images.files import is_junk, is_named_as_side_file

_UNFINISHED = re.compile(r"(?is).*\.(part|partial|filepart|tmp|temp|crdownload)")


class Arrival(NamedTuple):
    """`state` has each file's place below the watched folder, its size and its time."""

    path: Path
    state: tuple[tuple[str, int, int], ...]
    problem: str | None = None

    def digest(self) -> str:
        """Of its images alone, so that a note beside them may change."""
        if self.problem:
            raise OSError(0, self.problem)
        whole = hashlib.sha256(ascii(self.path.name).encode())
        for name in (name for name, _, _ in self.state if not is_named_as_side_file(name)):
            with (self.path.parent / name).open("rb") as file:
                whole.update(ascii(name).encode() + hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()


class Arrivals:
    """It polls, since network shares give no notice of changes, and goes by its own clock, since copies keep times."""

    def __init__(self, folder: Path, settle_seconds: float, marker: str | None) -> None:
        self._folder, self._settle_seconds, self._marker = folder, settle_seconds, marker
        self._seen: dict[Path, tuple[Arrival, float]] = {}
        # Those that have a temporary file, or lack their marker.
        self.held: set[Path] = set()
        if marker and not (is_junk(marker) or is_named_as_side_file(marker)):
            raise InvalidInput("A marker of that name would be taken for an image. Give it the ending .txt or .xml.")

    def finished(self) -> list[Arrival]:
        """Those that haven't changed for long enough, oldest first."""
        now, before, self._seen, self.held = time.monotonic(), self._seen, {}, set()
        for arrival in filter(None, map(self.look, sorted(self._folder.iterdir()))):
            last = before.get(arrival.path)
            self._seen[arrival.path] = last if last and last[0] == arrival else (arrival, now)
        oldest_first = sorted(self._seen.values(), key=lambda each: each[1])
        return [arrival for arrival, since in oldest_first if now - since >= self._settle_seconds]

    def look(self, path: Path) -> Arrival | None:
        """None for what is no item, or shows that it is still being written."""
        try:
            return self._look(path)
        except FileNotFoundError:
            return None
        except OSError as error:
            return Arrival(path, (), error.strerror)

    def _look(self, path: Path) -> Arrival | None:
        # A MIRAX slide is a file and a folder of the same name, which the file stands for.
        is_part = os.path.exists(f"{path}.mrxs")  # noqa: PTH110
        if is_junk(path.name) or is_part or (is_named_as_side_file(path.name) and path.is_file()):
            return None
        files = [*_files(path), *(_files(path.with_suffix("")) if path.suffix == ".mrxs" else ())]
        inside = {each.name.casefold() for each in files if each.parent == path}
        is_unmarked = self._marker and path.is_dir() and self._marker.casefold() not in inside
        if is_unmarked or any(_UNFINISHED.fullmatch(each.name) for each in [path, *files]):
            self.held.add(path)
            return None
        names = sorted(str(each.relative_to(self._folder)) for each in files)
        kept = [(name, (self._folder / name).stat()) for name in names if not is_junk(name)]
        state = tuple((name, status.st_size, status.st_mtime_ns) for name, status in kept)
        return Arrival(path, state) if state else None


def _files(path: Path) -> Iterator[Path]:
    """A folder that can't be read is an error, or a case would be answered without its images."""
    if path.is_dir():
        for inner in path.iterdir():
            yield from _files(inner)
    elif path.is_file():
        yield path
