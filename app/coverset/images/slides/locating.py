"""From what a user points at to a slide's main file on disk."""

import errno
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from openslide import OpenSlide

from coverset.errors import InvalidInput, TooLarge, UnreadableImage, WholeSlide
from coverset.images.archives import is_archive, open_files
from coverset.images.decoding import decode
from coverset.images.files import File, path_parts
from coverset.images.limits import Limits
from coverset.images.slides import pixels
from coverset.images.slides.reader import Reader

_BAD_NAME = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EILSEQ)


def is_slide(path: Path, limits: Limits) -> bool:
    """Say whether a file is a scanner's, rather than one image. This reads it in the caller's process."""
    vendor = OpenSlide.detect_format(path) if path.is_file() else None
    if vendor != "generic-tiff":
        return vendor is not None
    return is_beyond_one_image(File(path.name, path.stat().st_size, path.read_bytes), limits)


def is_beyond_one_image(file: File, limits: Limits) -> bool:
    """Whether decoding refuses it as a whole slide, or for its size."""
    try:
        decode(file.read_within(limits), limits=limits)
    except (UnreadableImage, TooLarge) as error:
        return isinstance(error, WholeSlide | TooLarge)
    return False


@contextmanager
def main_file(
    reader: Reader, path: Path, limits: Limits, scratch: Path, keep_going: Callable[[], None]
) -> Iterator[Path]:
    """`path` is the file itself, or a folder or an archive that holds one slide."""
    path = path.resolve()
    if not path.is_dir() and not is_archive(path):
        yield path
        return
    with open_files(path, limits, scratch) as files, unpacked(files, limits, scratch, keep_going) as folder:
        yield reader.call(pixels.find_slide, folder)


@contextmanager
def unpacked(
    files: Sequence[File], limits: Limits, scratch: Path | None, keep_going: Callable[[], None]
) -> Iterator[Path]:
    """A slide's files refer to each other by name, so they keep theirs, inside a private folder."""
    # What an interrupted attempt unpacked would otherwise add up.
    for stale in scratch.glob("unpacked-*") if scratch else ():
        shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="unpacked-", dir=scratch, ignore_cleanup_errors=True) as folder:
        limits.check_room(folder, sum(file.size for file in files if not file.path))
        for file in files:
            try:
                _place(file, Path(folder, *path_parts(file.name)), keep_going)
            except OSError as error:
                if error.errno not in _BAD_NAME:
                    raise
                raise InvalidInput("A file's name is repeated or too long. Rename it, and pack again.") from None
        yield Path(folder)


def _place(file: File, target: Path, keep_going: Callable[[], None]) -> None:
    if "\0" in file.name:
        raise OSError(errno.EILSEQ, "a null in a name")
    target.parent.mkdir(parents=True, exist_ok=True)
    if file.path:
        target.symlink_to(Path(file.path).resolve())
        return
    with target.open("xb") as copy:
        for chunk in file.chunks() if file.chunks else [file.read()]:
            copy.write(chunk)
            keep_going()
