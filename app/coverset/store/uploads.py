"""Uploaded files on disk. The names that users gave them are data, never paths."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from coverset.durable import sync, write_private
from coverset.images import File

_IN_MEMORY_BYTES = 1 << 20
# Each file of these fields needs a path of its own: for OpenSlide, or since it is a link.
_KEPT_APART = ("slides", "paths")


class ImageUpload:
    """One image: in memory if small, else in a nameless file that even a crash doesn't leave behind."""

    def __init__(self, scratch: Path) -> None:
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(scratch))  # noqa: SIM115

    def begin(self, field: str, name: str) -> None:
        self._spool.seek(0)

    def write(self, chunk: bytes) -> None:
        self._spool.write(chunk)

    def file(self) -> File:
        return File("", self._spool.tell(), self._read)

    def _read(self) -> bytes:
        self._spool.seek(0)
        return self._spool.read()

    def close(self) -> None:
        self._spool.close()


@dataclass(slots=True)
class _Part:
    field: str
    name: str
    offset: int
    size: int = 0


class Upload:
    """A request's files in a folder, those of each form field joined end to end.

    Whoever works on the folder holds its lock. The system frees that when a process dies, which is how abandoned
    work is found without clocks or heartbeats.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._parts: list[_Part] = []
        self._writer: IO[bytes] | None = None
        self.handed_over = False

    @property
    def id(self) -> str:
        return self.folder.name

    @contextmanager
    def lock(self, wait: float = 0) -> Iterator[bool]:
        """Hold the folder, and say whether that succeeded."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        lock = FileLock(self.folder / "lock", thread_local=False, fallback_to_soft=False)
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def begin(self, field: str, name: str) -> None:
        field = self._stored_as(field)
        if self._writer is None or self._parts[-1].field != field:
            self._close_writer()
            self._writer = self.path(field).open("ab")
        self._parts.append(_Part(field, name, self._writer.tell()))

    def write(self, chunk: bytes) -> None:
        assert self._writer is not None
        self._parts[-1].size += self._writer.write(chunk)

    def link(self, field: str, target: Path) -> None:
        """Stand for a file or folder that is read where it lies, and that outlasts the upload."""
        self.path(field := self._stored_as(field)).symlink_to(target)
        self._parts.append(_Part(field, f"{field}{target.suffix}", 0, target.stat().st_size))

    def link_labelled(self, data: Path, table: Path | None) -> None:
        self.link("archive", data.resolve())
        if table:
            self.link("labels", table.resolve())

    def path(self, field: str) -> Path:
        return self.folder / field

    def paths(self, field: str) -> list[Path]:
        """Of a field whose files are kept apart."""
        return [self.path(part.field) for part in self._parts if part.field.startswith(f"{field}-")]

    def _stored_as(self, field: str) -> str:
        return f"{field}-{len(self._parts)}" if field in _KEPT_APART else field

    def files(self, field: str) -> list[File]:
        self._close_writer()
        parts = (part for part in self._parts if part.field == field)
        return [File(part.name, part.size, partial(self._read, part), partial(self._chunks, part)) for part in parts]

    def labelled(self) -> tuple[Path | list[File], File | None]:
        """The images of a labelled upload, and its table if that came apart."""
        return self.path("archive") if self.files("archive") else self.files("images"), next(
            iter(self.files("labels")), None
        )

    def _chunks(self, part: _Part) -> Iterator[bytes]:
        for start in range(0, part.size, _IN_MEMORY_BYTES):
            yield self._read(replace(part, offset=part.offset + start, size=min(_IN_MEMORY_BYTES, part.size - start)))

    def _read(self, part: _Part) -> bytes:
        with self.path(part.field).open("rb") as joined:
            joined.seek(part.offset)
            return joined.read(part.size)

    def save(self) -> None:
        """Make the upload outlast a crash."""
        self._close_writer()
        for field in {part.field for part in self._parts}:
            sync(self.path(field))
        write_private(self.folder / "parts.json", json.dumps([astuple(part) for part in self._parts]).encode())
        sync(self.folder.parent)

    def load(self) -> bool:
        """Read what `save` wrote, and say whether it was there."""
        manifest = self.folder / "parts.json"
        if manifest.exists():
            self._parts = [_Part(*part) for part in json.loads(manifest.read_bytes())]
        return bool(self._parts)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._close_writer()

    def _close_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()
