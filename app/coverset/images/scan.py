"""One pass over the pixels of a labelled set."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from coverset.errors import Fault, TooLarge, UnreadableImage
from coverset.images.copies import CopyIndex
from coverset.images.decoding import prepare
from coverset.images.entries import faulty_rows
from coverset.images.labelled import LabelledImage, LabelledSet
from coverset.images.limits import DEFAULT_LIMITS, Limits
from coverset.images.parallel import parallel_map
from coverset.images.preprocessing import PreparedImage, Preprocessing


@dataclass
class LabelledScan:
    """Iterate to get each distinct image with its pixels, in order. `duplicates` counts the copies left out.

    A flipped or turned copy is left out even if its label or patient differs. Only identical pixels make that a
    fault, since one false match among a billion pairs would fail the whole set. A look-alike that is the same way up
    stays: it may be the same field from a second scanner, which the set is meant to hold.

    After a fault nothing more is yielded, but the rest is checked, so that `FaultyRows` lists every row.
    `refuse` may return a problem with an image, and runs on the workers.
    `on_progress(done, total)` may raise, to cancel.
    """

    labelled: LabelledSet
    preprocessing: Preprocessing
    limits: Limits = DEFAULT_LIMITS
    refuse: Callable[[LabelledImage, PreparedImage], str | None] | None = None
    on_progress: Callable[[int, int], None] | None = None
    workers: int = 2
    duplicates: int = field(default=0, init=False)

    def __iter__(self) -> Iterator[tuple[LabelledImage, PreparedImage]]:
        images = self.labelled.images
        self.duplicates = 0
        first_seen: dict[bytes, int] = {}
        kept = CopyIndex()
        problems: dict[int, str] = {}
        with closing(parallel_map(self._prepare, images, self.workers)) as results:
            for index, (image, result) in enumerate(zip(images, results, strict=True)):
                if self.on_progress:
                    self.on_progress(index + 1, len(images))
                if isinstance(result, str):
                    problems[index] = result
                    continue
                first = first_seen.setdefault(result.digest, index)
                if problem := _contradiction(images[first], image):
                    problems[index] = f"{problem} {_mark_copies(images[first], first)}"
                    problems.setdefault(first, problems[index])
                elif first != index or kept.has_copy(result.signature, only_turned=True):
                    self.duplicates += 1
                elif not problems:
                    kept.add(result.signature)
                    yield image, result
        if problems:
            raise faulty_rows([Fault(images[i].file.name, problems[i], images[i].row) for i in sorted(problems)])

    def _prepare(self, image: LabelledImage) -> PreparedImage | str:
        try:
            prepared = prepare(image.file.read_within(self.limits), self.preprocessing, self.limits)
            return (self.refuse and self.refuse(image, prepared)) or prepared
        except (UnreadableImage, TooLarge) as error:
            return str(error)


def _contradiction(first: LabelledImage, copy: LabelledImage) -> str | None:
    if first.label != copy.label:
        return "The same image appears under two labels."
    if first.patient != copy.patient:
        return "The same image appears under two patients."
    return None


def _mark_copies(first: LabelledImage, index: int) -> str:
    """Mark the copies alike without naming a file."""
    return f"It is first listed in row {first.row}." if first.row else f"Its copies are all marked #{index + 1}."
