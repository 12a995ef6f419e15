"""The members of a ZIP archive."""

import io
import stat
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from coverset.errors import CoversetError, InvalidInput, UnreadableImage
from coverset.images import refusals
from coverset.images.files import File
from coverset.images.limits import Limits

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_CHUNK = 2**20
_LONGEST_TRAILER, _LONG_ENTRY = 2**17, 512
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_UNBOUNDED_METHODS = (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class _CountingReader(io.BufferedReader):
    """Counts the entries of the directory, which zipfile reads in one piece, before it makes an object of each."""

    limits: Limits | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.limits is None:
            return super().read(size)
        self.limits.check_entries(((size or 0) - _LONGEST_TRAILER) // _LONG_ENTRY)
        data = super().read(size)
        self.limits.check_entries(data.count(b"PK\x01\x02"))
        return data


def zip_members(path: Path, limits: Limits, resources: ExitStack) -> Iterator[File]:
    stream = resources.enter_context(_CountingReader(io.FileIO(path)))
    stream.limits = limits
    try:
        archive = resources.enter_context(zipfile.ZipFile(stream))
    except CoversetError:
        raise
    except Exception:
        raise refusals.damaged_archive() from None
    stream.limits = None
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    limits.check("unpacked_bytes", sum(member.file_size for member in members))
    for member in members:
        if member.flag_bits & _ENCRYPTED:
            raise InvalidInput("The archive is encrypted. Pack it again without a password.")
        if member.compress_type not in _BOUNDED_METHODS + _UNBOUNDED_METHODS:
            raise InvalidInput(
                "The archive uses a compression method that can't be read, such as Deflate64. "
                "Pack it again as an ordinary ZIP (Deflate) or as a tar."
            )
        if stat.S_ISLNK(member.external_attr >> 16):
            yield File(_name(member), member.file_size, refusals.refuse_link)
        else:
            chunks = partial(_chunks, archive, member)
            yield File(_name(member), member.file_size, partial(_read, archive, member), chunks)


def _name(member: zipfile.ZipInfo) -> str:
    # macOS writes UTF-8 names without saying so.
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    return b"".join(_chunks(archive, member))


def _chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Unpack no more than the member's stated size, whatever it really holds."""
    try:
        with archive.open(member) as stream:
            if member.compress_type in _BOUNDED_METHODS:
                yield from iter(partial(stream.read, _CHUNK), b"")
                return
            # zipfile expands all that it reads of these at once, so it is fed in sips.
            stream.MIN_READ_SIZE = 64  # type: ignore[attr-defined]
            yield from iter(partial(stream.read1, 64), b"")  # type: ignore[attr-defined]
    except Exception:
        raise UnreadableImage("The file is damaged inside the archive. Pack the archive again.") from None
