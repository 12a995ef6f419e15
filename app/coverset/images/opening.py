"""Opens labelled data in any layout, annotated slides included."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from coverset.images.archives import open_files
from coverset.images.files import File
from coverset.images.labelled import LabelledSet, Level, read_labelled
from coverset.images.limits import DEFAULT_LIMITS, Limits
from coverset.images.preprocessing import Preprocessing
from coverset.images.slides.grid import require_scale
from coverset.images.slides.listing import list_slides

_LARGEST_USUAL_INPUT = Preprocessing(224, 224)


@contextmanager
def open_labelled(
    data: Path | Sequence[File],
    table: Path | File | None = None,
    classes: Sequence[str] | None = None,
    tile_microns: float | None = None,
    limits: Limits = DEFAULT_LIMITS,
    *,
    level: Level = "image",
    preprocessing: Preprocessing = _LARGEST_USUAL_INPUT,
    scratch: Path | None = None,
    keep_going: Callable[[], None] = lambda: None,
) -> Iterator[LabelledSet]:
    """Label a folder, an archive or files. The images can be read until the block ends.

    For slides, `preprocessing` decides the pyramid level and the colour policy, and `keep_going` may raise, to cancel.
    """
    if isinstance(table, Path):
        table = File(table.name, table.stat().st_size, table.read_bytes)
    with _listed(data, limits, scratch) as files:
        if level == "case":
            from coverset.images.cases import list_cases, open_cases

            listed = list_cases(files, table, classes, limits)
            with open_cases(listed, files, tile_microns, preprocessing, limits, scratch, keep_going) as cases:
                yield cases
            return
        if (slides := list_slides(files, table, limits)) is None:
            yield read_labelled(files, table, classes, limits)
            return
        from coverset.images.slides.annotated import open_annotated

        microns = require_scale(tile_microns)
        with open_annotated(slides, files, classes, microns, preprocessing, limits, scratch, keep_going) as labelled:
            yield labelled


def list_labelled(
    data: Path | Sequence[File],
    table: File | None,
    classes: Sequence[str] | None,
    tile_microns: float | None,
    limits: Limits,
    scratch: Path | None,
    level: Level = "image",
) -> LabelledSet | None:
    """The labels and patients alone, or None for annotated slides. Raises what names and tables show to be wrong."""
    with _listed(data, limits, scratch) as files:
        if level == "case":
            from coverset.images.cases import list_cases

            labelled: LabelledSet | None = list_cases(files, table, classes, limits)
        else:
            labelled = None if list_slides(files, table, limits) else read_labelled(files, table, classes, limits)
    if labelled is None or labelled.has_slides:
        require_scale(tile_microns)
    return labelled


@contextmanager
def _listed(data: Path | Sequence[File], limits: Limits, scratch: Path | None) -> Iterator[Sequence[File]]:
    if isinstance(data, Path):
        with open_files(data, limits, scratch) as files:
            yield files
    else:
        yield data
