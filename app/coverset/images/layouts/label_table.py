"""Images beside a table of file, label and patient."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from os.path import commonprefix

from coverset.errors import Fault, InvalidInput, MissingHeader
from coverset.images.entries import Entry, Listing
from coverset.images.files import File, path_parts
from coverset.images.layouts import breakhis, folders
from coverset.images.limits import Limits
from coverset.images.names import name_key
from coverset.images.tables import Table, find_header, read_table

Parts = tuple[str, ...]


def _with_suffixes(nouns: str, suffixes: str) -> tuple[str, ...]:
    return tuple(f"{noun} {suffix}" for noun in nouns.split() for suffix in ("", *suffixes.split()))


COLUMN_SYNONYMS = {
    "file": (
        *_with_suffixes("file files image img picture photo tile patch", "name file filename path id"),
        "path",
        "fname",
    ),
    "label": (
        *_with_suffixes("label labels class category diagnosis", "name"),
        "dx",
        "target",
        "truth",
        "ground truth",
        "true label",
        "true class",
        "class label",
        "final diagnosis",
    ),
    "patient": (
        *_with_suffixes("patient patients subject case participant donor", "id no nr number code identifier"),
        "pid",
        "pat id",
        "mrn",
    ),
}
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods")


def read_labels(file: File, limits: Limits) -> Table:
    rows = read_table(file, limits)
    try:
        return find_header(rows, COLUMN_SYNONYMS, required=("file", "label"))
    except MissingHeader:
        # Beside a better name, these two mean something else.
        return find_header(rows, COLUMN_SYNONYMS | {"file": ("name", "id")}, required=("file", "label"))


def find_labels(side_files: Sequence[File], limits: Limits) -> tuple[tuple[Table, Parts] | None, InvalidInput | None]:
    """Return the one table of labels with the folder that it lies in, and why another table wasn't one."""
    found, passed_over = None, None
    for file in side_files:
        is_table = file.name.lower().endswith(TABLE_SUFFIXES)
        if not is_table and not file.name.lower().endswith(".txt"):
            continue
        try:
            table = read_labels(file, limits)
        except InvalidInput as error:
            if is_table and not isinstance(error, MissingHeader):
                raise
            passed_over = error if is_table else passed_over
            continue
        if found:
            raise InvalidInput("There are several tables of labels. Keep one, or pass the right one separately.")
        found = table, path_parts(file.name)[:-1]
    return found, passed_over


def list_images(images: Sequence[File], table: Table, table_folder: Parts = ()) -> Listing:
    if not table.rows:
        raise InvalidInput("The table has a header but no rows. Add a row for each image.")
    find = file_finder([path_parts(image.name) for image in images], table_folder)
    listing = Listing(table=table)
    classes = {name_key(label) for label in {table.value(row, "label") for row in table.rows}}
    named: dict[int, list[int]] = {}
    for row in table.rows:
        name = table.value(row, "file")
        matches = find(path_parts(name)) if name else []
        named[id(matches)] = matches  # Many rows may share one long list.
        if row.sheet is None and any(row.cells[len(table.header.cells) :]):
            problem = "The row has more cells than the header. Put quotes round a value that holds the separator."
        elif not name:
            problem = "The row names no file."
        elif not matches:
            problem = "The file is missing."
        elif len(matches) > 1:
            problem = "Several files have this name. Give its folder too, or rename them."
        else:
            image = images[matches[0]]
            patient = unicodedata.normalize("NFC", table.value(row, "patient")) or None
            if "patient" not in table.columns:
                patient = breakhis.patient_of(image) or folders.patient_of(image, classes)
            listing.entries.append(Entry(image, (table.value(row, "label"),), patient, row.number))
            continue
        listing.faults.append(Fault(name, problem, row.number))
    unlisted = set(range(len(images))).difference(*named.values())
    problem = "The image is not in the table. Add a row for it, or remove it."
    listing.faults += [Fault(images[index].name, problem) for index in sorted(unlisted)]
    if overruled := _count_in_another_class_folder(listing.entries):
        listing.notes.append(f"The table's label was used for {overruled:,} image(s) in another class's folder.")
    return listing


def _count_in_another_class_folder(entries: Sequence[Entry]) -> int:
    key = cache(name_key)
    classes = {key(entry.labels[0]) for entry in entries}
    count = 0
    for entry in entries:
        named = classes.intersection(map(key, path_parts(entry.file.name)[:-1]))
        count += bool(named) and key(entry.labels[0]) not in named
    return count


def _exact(parts: Parts) -> Parts:
    return parts


def _any_case(parts: Parts) -> Parts:
    return tuple(part.casefold() for part in parts)


def _no_extension(parts: Parts) -> Parts:
    return _any_case((*parts[:-1], parts[-1].rsplit(".", 1)[0]))


def file_finder(paths: Sequence[Parts], table_folder: Parts) -> Callable[[Parts], list[int]]:
    """Match a row's path to the files that it ends, or to the one that ends it: either may have more folders."""
    wrapping = tuple(commonprefix([path[:-1] for path in paths]))  # noqa: RUF071 (parts, not letters)
    depth = max(map(len, paths), default=1)

    @cache
    def by_ending(spell: Callable[[Parts], Parts], length: int) -> dict[Parts, list[int]]:
        endings: dict[Parts, list[int]] = {}
        for index, path in enumerate(paths):
            endings.setdefault(spell(path[-length:]), []).append(index)
        return endings

    def find(parts: Parts) -> list[int]:
        for spell_file, spell_row in ((_exact, _exact), (_any_case, _any_case), (_no_extension, _any_case)):
            whole = by_ending(spell_file, depth)
            if matches := whole.get(spell_row(table_folder + parts)):
                return matches
            if len(parts) <= depth and (matches := by_ending(spell_file, len(parts)).get(spell_row(parts))):
                return matches
            for start in range(max(1, len(parts) - depth), len(parts)):
                if matches := whole.get(spell_row(wrapping + parts[start:])):
                    return matches
        return []

    return find
