"""The members of a tar archive, plain or compressed."""

import io
import lzma
import tarfile
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from coverset.images import refusals
from coverset.images.files import File
from coverset.images.limits import Limits

_CHUNK = 2**20
_METADATA_TYPES = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)


class _BoundedHeader(tarfile.TarInfo):
    """tarfile reads a long name or an extended header into memory, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.size < 0 or (self.type in _METADATA_TYPES and self.size > _CHUNK):
            raise refusals.damaged_archive()
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def tar_members(path: Path, limits: Limits, resources: ExitStack, scratch: Path | None) -> Iterator[File]:
    """Read the archive once, forwards: going back in a compressed one means starting again."""
    source = resources.enter_context(path.open("rb"))
    with _reporting_damage():
        archive = resources.enter_context(tarfile.open(fileobj=source, tarinfo=_BoundedHeader, errors="replace"))  # noqa: SIM115
    spool = resources.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
    lock = threading.Lock()
    seen: dict[str, File] = {}
    unpacked = 0
    for count, member in enumerate(_headers(archive), start=1):
        unpacked += member.size
        limits.check("unpacked_bytes", max(unpacked, member.offset))
        limits.check_entries(count)
        if member.isdir():
            continue
        if member.islnk() and member.linkname in seen:
            file = replace(seen[member.linkname], name=member.name)
        elif not member.isfile():
            file = File(member.name, 0, refusals.refuse_link)
        elif archive.fileobj is source and not member.issparse():
            file = File(member.name, member.size, partial(_read_at, source, lock, member.offset_data, member.size))
        else:
            start = spool.seek(0, io.SEEK_END)
            if member.size <= limits.image_bytes:  # A larger one is refused before it is read.
                limits.check_room(scratch, member.size)
                spool.writelines(_chunks(archive, member))
            file = File(member.name, member.size, partial(_read_at, spool, lock, start, member.size))
        if member.isfile() and member.size > limits.image_bytes:
            file = replace(file, chunks=partial(_chunks, archive, member))
        seen[member.name] = file
        yield file


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, OSError, EOFError, ValueError, IndexError, RecursionError, zlib.error, lzma.LZMAError):
        raise refusals.damaged_archive() from None


def _headers(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    with _reporting_damage():
        while (member := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]
            yield member
        # tarfile stops silently at a damaged or missing header. A whole archive ends in zeros, and reading
        # them also makes the decompressor verify its checksum.
        padding = archive.fileobj.read(16 * _CHUNK)
        if not padding or padding.strip(b"\0"):
            raise refusals.damaged_archive()


def _chunks(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    with _reporting_damage():
        stream = archive.extractfile(member)
        while stream and (chunk := stream.read(_CHUNK)):
            yield chunk


def _read_at(stream: IO[bytes], lock: threading.Lock, offset: int, size: int) -> bytes:
    with lock:
        stream.seek(offset)
        return stream.read(size)
