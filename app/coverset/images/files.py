"""A named file from a folder, an archive or an upload, and which of them are images."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from coverset.errors import CoversetError
from coverset.images.decoding import image_format
from coverset.images.limits import DEFAULT_LIMITS, Limits

_JUNK = re.compile(
    r"\..*|~\$.*|__MACOSX|@eaDir|\$RECYCLE\.BIN|(eh)?Thumbs\.db|desktop\.ini|Icon\r|.*:Zone\.Identifier",
    re.IGNORECASE | re.DOTALL,
)
_SIDE_FILE = re.compile(
    r"readme|licen[cs]e|copying|notice|citation|changelog|manifest|dicomdir|(md5|sha\d+)sums"
    r"|.*\.(csv|tsv|tab|xls[xm]?|ods|txt|md|rst|rtf|pdf|docx?|html?|json|geojson|xml|ya?ml|toml|ini|cff|bib|log"
    r"|md5|sha\d+|py|ipynb|sh)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class File:
    """`name` is only ever text, never a path. `read` may be called from any thread, and more than once.

    A file too large to `read`, such as a slide, lies at `path`, or comes in `chunks`, one file at a time.
    """

    name: str
    size: int
    read: Callable[[], bytes]
    chunks: Callable[[], Iterator[bytes]] | None = None
    path: str | None = None

    def read_within(self, limits: Limits) -> bytes:
        """Refuse an image that is too large before any of it is in memory."""
        limits.check("image_bytes", self.size)
        return self.read()


def path_parts(name: str) -> tuple[str, ...]:
    """Split a name as Windows, macOS or Linux wrote it."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", "..")) or ("",)


def is_junk(name: str) -> bool:
    """Say whether a file is hidden, or is what an operating system leaves behind."""
    return any(_JUNK.fullmatch(part) for part in path_parts(name))


def image_files(files: Iterable[File]) -> list[File]:
    """Drop junk, tables and documents. Whatever else there is counts as an image, readable or not."""
    return split_files(files)[0]


def split_files(files: Iterable[File]) -> tuple[list[File], list[File]]:
    """Return the images, and the tables and documents beside them."""
    images: list[File] = []
    side_files: list[File] = []
    for file in files:
        if not is_junk(file.name):
            (side_files if _is_side_file(file) else images).append(file)
    return images, side_files


def is_named_as_side_file(name: str) -> bool:
    return bool(_SIDE_FILE.fullmatch(path_parts(name)[-1]))


def _is_side_file(file: File) -> bool:
    if not is_named_as_side_file(file.name):
        return False
    try:
        return image_format(file.read_within(DEFAULT_LIMITS)) is None
    except CoversetError:
        return False
