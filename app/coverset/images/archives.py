"""The files of a folder, ZIP or tar archive. Nothing is unpacked here under its own name."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from coverset.errors import InvalidInput, UnreadableImage
from coverset.images.files import File, is_junk, path_parts
from coverset.images.limits import DEFAULT_LIMITS, Limits
from coverset.images.tar_members import tar_members
from coverset.images.zip_members import zip_members

_ZIP = re.compile(rb"PK(\x03\x04|\x05\x06|\x07\x08)")
_TAR = re.compile(rb"(?s).{257}ustar|\x1f\x8b\x08|BZh[1-9]|\xfd7zXZ\0")


def is_archive(path: Path) -> bool:
    """Say whether a file starts as a ZIP or a tar archive does."""
    return path.is_file() and bool(_ZIP.match(head := _head(path)) or _TAR.match(head))


@contextmanager
def open_files(path: Path, limits: Limits = DEFAULT_LIMITS, scratch: Path | None = None) -> Iterator[list[File]]:
    """List a folder or an archive, without its junk. The files can be read until the block ends.

    A compressed tar is unpacked once, into an anonymous file in `scratch` (by default, the system's folder for those).
    """
    with ExitStack() as resources:
        if path.is_dir():
            members = _folder_members(path, "", frozenset())
        elif not path.is_file():
            raise InvalidInput("There is no folder or archive at that path. Check its spelling.")
        elif _ZIP.match(head := _head(path)):
            members = zip_members(path, limits, resources)
        elif _TAR.match(head):
            members = tar_members(path, limits, resources, scratch)
        else:
            raise InvalidInput("The file is not a ZIP or tar archive. Pack the images as one of those.")
        files: list[File] = []
        for member in members:
            if not is_junk(member.name):
                limits.check("files", len(files) + 1)
                read = partial(member.read_within, limits)
                files.append(replace(member, name="/".join(path_parts(member.name)), read=read))
        yield files


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(512)


def _folder_members(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[File]:
    """Walk in name order. Links are followed, as they are the user's own, but not in circles."""
    if (real := folder.resolve()) in ancestors:
        return
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        raise InvalidInput("A folder can't be listed. Check its permissions.") from None
    for path in paths:
        name = prefix + path.name.encode(errors="replace").decode()
        if not path.is_dir():
            yield File(
                name, path.stat().st_size if path.is_file() else 0, partial(_read_path, str(path)), path=str(path)
            )
        elif not is_junk(name):
            yield from _folder_members(path, f"{name}/", ancestors | {real})


def _read_path(name: str) -> bytes:
    path = Path(name)
    if not path.is_file():
        raise UnreadableImage("The entry is a broken link or not a regular file. Put the image itself there.")
    try:
        return path.read_bytes()
    except OSError:
        raise UnreadableImage("The file can't be read. Check its permissions.") from None
