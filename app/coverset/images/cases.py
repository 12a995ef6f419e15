"""Labelled cases: folders of images, or a table with a row for each image or slide."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from coverset.errors import Fault, InvalidInput, TooLarge
from coverset.images.entries import Listing, faulty_rows
from coverset.images.files import File, path_parts
from coverset.images.labelled import LabelledImage, LabelledSet, list_entries, match_labels
from coverset.images.limits import Limits
from coverset.images.preprocessing import Preprocessing
from coverset.images.slides.grid import require_scale
from coverset.images.slides.listing import MPP_COLUMNS, SCANNER_SUFFIXES, list_labelled_slides, read_scale
from coverset.images.slides.locating import is_beyond_one_image, unpacked
from coverset.images.slides.pixels import find_slide
from coverset.images.slides.reader import open_reader
from coverset.images.sources import ImageSource, SlideCutter, file_source
from coverset.images.tables import Table, find_header

# `case` names the patient, unless the table has a better column for that.
_REFERENCE_COLUMNS = tuple(
    f"{noun} {suffix}"
    for noun in ("reference", "accession", "specimen", "case")
    for suffix in ("", "id", "no", "number")
)
_MIXED = "The case has rows with different labels. If the patient has several cases, add a 'reference' column."
_UNNAMED = "The reference is missing, though the patient's other rows have one."
_SLIDE_OR_IMAGE = (".tif", ".tiff", ".btf", ".tf8", ".dcm")


@dataclass(frozen=True, slots=True)
class LabelledCase(LabelledImage):
    """It stands in a `LabelledSet` as its first file does. `scales` holds each member's stated microns per pixel."""

    members: tuple[LabelledImage, ...] = ()
    scales: tuple[float | None, ...] = ()
    named_as_slides: bool = False


@dataclass(frozen=True)
class OpenCases(LabelledSet):
    """`sources` gives a case's one source of images, or one for each slide. `workspace` is for work in progress."""

    sources: Callable[[LabelledCase], list[ImageSource]] = lambda case: []
    workspace: Path = Path()

    @property
    def cases(self) -> list[LabelledCase]:
        return [each for each in self.images if isinstance(each, LabelledCase)]


def list_cases(files: Sequence[File], table: File | None, classes: Sequence[str] | None, limits: Limits) -> LabelledSet:
    """Cases come in an order that is random, but the same however they were laid out."""
    slides = list_labelled_slides(files, table, limits)
    listing = slides or list_entries(files, table, classes, limits)
    labelled, details = match_labels(listing, classes), _details(listing)
    if not labelled.has_patients:
        raise InvalidInput(
            "The cases have no patient ids, or only one class. Pack two or more classes as class/patient/file, or add "
            "a table with the columns 'file', 'label' and 'patient'."
        )
    grouped: dict[tuple[str | None, str], list[LabelledImage]] = defaultdict(list)
    for image in labelled.images:
        # A patient's folder under another class is another case. In a table, only a reference can say that.
        grouped[image.patient, details[image.row][0] if listing.table else labelled.classes[image.label]].append(image)
    mixed = (members for members in grouped.values() if len({each.label for each in members}) > 1)
    faults = [Fault(each.file.name, _MIXED, each.row) for members in mixed for each in members]
    named = {patient for patient, reference in grouped if reference}
    faults += [
        Fault(each.file.name, _UNNAMED, each.row) for patient in named for each in grouped.get((patient, ""), ())
    ]
    if faults:
        raise faulty_rows(faults)
    cases: dict[tuple[bytes, str], LabelledImage] = {}
    for (_, reference), members in grouped.items():
        first, scales = members[0], tuple(details[each.row][1] for each in members)
        name = repr((first.patient, labelled.classes[first.label])).encode()
        case = LabelledCase(first.file, first.label, first.patient, first.row, (*members,), scales, bool(slides))
        cases[hashlib.sha256(name).digest(), reference] = case
    return replace(
        labelled,
        images=[cases[key] for key in sorted(cases)],
        has_slides=bool(slides) or is_slide_file(first.file, limits),
    )


def _details(listing: Listing) -> dict[int | None, tuple[str, float | None]]:
    """Each row's reference and scale."""
    if (table := listing.table) is None:
        return {None: ("", None)}
    unused = tuple("" if column in table.columns.values() else cell for column, cell in enumerate(table.header.cells))
    columns = {"reference": _REFERENCE_COLUMNS, "mpp": MPP_COLUMNS}
    table = Table(table.header, find_header([replace(table.header, cells=unused)], columns, ()).columns, table.rows)
    details: dict[int | None, tuple[str, float | None]] = {}
    faults = []
    for row in table.rows:
        reference = unicodedata.normalize("NFC", table.value(row, "reference")).casefold()
        try:
            details[row.number] = reference, read_scale(table.value(row, "mpp"))
        except InvalidInput as error:
            faults.append(Fault("", str(error), row.number))
    if faults:
        raise faulty_rows(faults)
    return details


@contextmanager
def open_cases(
    labelled: LabelledSet,
    files: Sequence[File],
    tile_microns: float | None,
    preprocessing: Preprocessing,
    limits: Limits,
    scratch: Path | None,
    keep_going: Callable[[], None],
) -> Iterator[OpenCases]:
    with ExitStack() as stack:
        workspace = scratch or Path(stack.enter_context(TemporaryDirectory()))

        @cache
        def slide_tools() -> tuple[Path, SlideCutter]:
            microns = require_scale(tile_microns)
            reader = stack.enter_context(open_reader(limits.slide_pause_seconds))
            folder = stack.enter_context(unpacked(files, limits, workspace, keep_going))
            return folder, SlideCutter(reader, microns, preprocessing, limits, workspace, keep_going)

        def cut(slide: LabelledImage, mpp: float | None) -> ImageSource:
            folder, cutter = slide_tools()
            path = folder.joinpath(*path_parts(slide.file.name))
            try:
                source = cutter.source(
                    slide.file.name, cutter.reader.call(find_slide, path) if path.is_dir() else path, mpp
                )
                if not source.count:
                    raise InvalidInput("No tissue was found on the slide. Check the scan and its mpp.")
            except (InvalidInput, TooLarge) as error:
                raise faulty_rows([Fault(slide.file.name, str(error), slide.row)]) from None
            return source

        is_slide = cache(partial(is_slide_file, limits=limits))

        def sources(case: LabelledCase) -> list[ImageSource]:
            if case.named_as_slides or is_slide(case.file):
                return [*map(cut, case.members, case.scales)]
            return [file_source([each.file for each in case.members], preprocessing, limits)]

        yield OpenCases(labelled.classes, labelled.images, labelled.notes, sources, workspace)


def is_slide_file(file: File, limits: Limits) -> bool:
    name = file.name.lower()
    return is_beyond_one_image(file, limits) if name.endswith(_SLIDE_OR_IMAGE) else name.endswith(SCANNER_SUFFIXES)
