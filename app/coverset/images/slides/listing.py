"""Pairs each slide in a table with its file, its regions or label, and its patient, without reading any slide."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from coverset.errors import Fault, InvalidInput, MissingHeader
from coverset.images.entries import Entry, Listing, faulty_rows
from coverset.images.files import File, path_parts
from coverset.images.layouts.label_table import COLUMN_SYNONYMS, TABLE_SUFFIXES, Parts, file_finder
from coverset.images.limits import Limits
from coverset.images.names import name_key
from coverset.images.tables import Row, Table, find_header, read_table

REGIONS_SUFFIX = ".geojson"
SCANNER_SUFFIXES = (".svs", ".ndpi", ".scn", ".mrxs", ".vms", ".vmu", ".bif", ".svslide", ".czi")
_SLIDE_COLUMNS = ("slide", "slides", "slide name", "slide file", "slide id", "slide path", "wsi")
MPP_COLUMNS = ("microns per pixel", "um per pixel")
_COLUMNS = {
    "slide": (*_SLIDE_COLUMNS, "file", *COLUMN_SYNONYMS["file"]),
    "patient": COLUMN_SYNONYMS["patient"],
    "regions": ("annotations", "annotation", "geojson"),
    "mpp": MPP_COLUMNS,
}


@dataclass(frozen=True)
class AnnotatedSlide:
    """`name` is that of the slide's main file, or of the folder of its DICOM series."""

    name: str
    regions: File
    patient: str
    mpp: float | None
    row: int


def list_slides(files: Sequence[File], table: File | None, limits: Limits) -> list[AnnotatedSlide] | None:
    """Return None if the files are not annotated slides."""
    regions = [file for file in files if file.name.lower().endswith(REGIONS_SUFFIX)]
    if not regions:
        return None
    from_scanners = [file for file in files if file.name.lower().endswith(SCANNER_SUFFIXES)]
    found = _find_table(files, table, _COLUMNS, ("slide", "patient"), limits)
    if not from_scanners and (found is None or _labels_images(found)):
        return None
    if found is None or not found.rows:
        raise InvalidInput("Annotated slides need a table with the columns 'slide' and 'patient', and a row for each.")
    pairing = _Pairing(found, [file for file in files if not file.name.lower().endswith(REGIONS_SUFFIX)], regions)
    slides, faults = [], []
    for row in found.rows:
        try:
            slides.append(pairing.pair(row))
        except InvalidInput as error:
            faults.append(Fault(found.value(row, "slide"), str(error), row.number))
    faults += pairing.unused([*from_scanners, *regions])
    if faults:
        raise faulty_rows(faults)
    return slides


def list_labelled_slides(files: Sequence[File], table: File | None, limits: Limits) -> Listing | None:
    """Return None unless a table gives labels for slides, and names no other files. An entry's file is only a name."""
    found = _find_table(files, table, COLUMN_SYNONYMS | {"slide": _SLIDE_COLUMNS}, ("slide", "label"), limits)
    if found is None or "file" in found.columns:
        return None
    if not found.rows:
        raise InvalidInput("The table has a header but no rows. Add a row for each slide.")
    pairing, listing = _Pairing(found, files, []), Listing(table=found)
    for row in found.rows:
        try:
            slide = File("/".join(pairing.slide(row)), 0, bytes)
            listing.entries.append(Entry(slide, (found.value(row, "label"),), pairing.patient(row), row.number))
        except InvalidInput as error:
            listing.faults.append(Fault(found.value(row, "slide"), str(error), row.number))
    listing.faults += pairing.unused(file for file in files if file.name.lower().endswith(SCANNER_SUFFIXES))
    return listing


def _find_table(
    files: Sequence[File],
    table: File | None,
    columns: Mapping[str, Sequence[str]],
    required: Sequence[str],
    limits: Limits,
) -> Table | None:
    found = []
    for file in [table] if table else [file for file in files if file.name.lower().endswith(TABLE_SUFFIXES)]:
        with suppress(MissingHeader):
            found.append(find_header(read_table(file, limits), columns, required))
    if len(found) > 1:
        raise InvalidInput("There are several tables of patients. Keep one, or pass the right one separately.")
    return found[0] if found else None


def _labels_images(table: Table) -> bool:
    """A table with a label for each file is for plain images, whatever lies beside them."""
    names = set(map(name_key, table.header.cells))
    about_images = names & set(map(name_key, ("file", *COLUMN_SYNONYMS["file"])))
    return bool(about_images and names & set(map(name_key, COLUMN_SYNONYMS["label"])))


class _Pairing:
    def __init__(self, table: Table, files: Sequence[File], regions: Sequence[File]) -> None:
        self._table = table
        self._files = [path_parts(file.name) for file in files]
        self._folders = sorted({parts[:-1] for parts in self._files} - {()})
        self._regions = regions
        self._find_file, self._find_folder = file_finder(self._files, ()), file_finder(self._folders, ())
        self._find_regions = file_finder([path_parts(file.name) for file in regions], ())
        self._used: set[str] = set()

    def pair(self, row: Row) -> AnnotatedSlide:
        regions = self._regions_of(slide := self.slide(row), self._table.value(row, "regions"))
        self._use(regions.name)
        scale = read_scale(self._table.value(row, "mpp"))
        return AnnotatedSlide("/".join(slide), regions, self.patient(row), scale, row.number)

    def slide(self, row: Row) -> Parts:
        named = path_parts(self._table.value(row, "slide"))
        matches = [self._files[index] for index in self._find_file(named)]
        matches = matches or [self._folders[index] for index in self._find_folder(named)]
        if len(matches) != 1:
            raise InvalidInput(
                "Several slides have this name. Give its folder too." if matches else "The slide is missing."
            )
        self._use("/".join(matches[0]))
        return matches[0]

    def patient(self, row: Row) -> str:
        if not (patient := unicodedata.normalize("NFC", self._table.value(row, "patient"))):
            raise InvalidInput("The patient is missing.")
        return patient

    def unused(self, files: Iterable[File]) -> list[Fault]:
        problem = "The file belongs to no row of the table. Add a row for its slide, or remove it."
        return [Fault(file.name, problem) for file in files if file.name not in self._used]

    def _regions_of(self, slide: Parts, named: str) -> File:
        stems = slide[-1], slide[-1].rsplit(".", 1)[0]
        beside = [(*folder, stem + REGIONS_SUFFIX) for folder in (slide[:-1], ()) for stem in stems]
        for parts in [path_parts(named)] if named else beside:
            if len(matches := self._find_regions(parts)) == 1:
                return self._regions[matches[0]]
        raise InvalidInput("The slide's regions are missing. Give it one .geojson file of the same name.")

    def _use(self, name: str) -> None:
        if name in self._used:
            raise InvalidInput("The slide or its regions are in an earlier row too. Give each slide one row.")
        self._used.add(name)


def read_scale(text: str) -> float | None:
    if not text:
        return None
    with suppress(ValueError):
        if 0.001 < (mpp := float(text.replace(",", "."))) < math.inf:
            return mpp
    raise InvalidInput("The mpp is not a scale. Write the microns per pixel, like 0.25.")
