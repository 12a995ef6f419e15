"""Images with their labels and patients, from any of the layouts that labs use."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from coverset.errors import Fault, InvalidInput
from coverset.images.entries import Entry, Listing, faulty_rows
from coverset.images.files import File, split_files
from coverset.images.layouts import breakhis, cric, folders, label_table
from coverset.images.limits import DEFAULT_LIMITS, Limits
from coverset.images.names import find_name, name_key

# What a label, and so an answer, is for.
Level = Literal["image", "case"]

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")


@dataclass(frozen=True, slots=True)
class LabelledImage:
    """`label` is an index into the classes. `row` is the row of the table, if there is one."""

    file: File
    label: int
    patient: str | None = None
    row: int | None = None


@dataclass(frozen=True)
class LabelledSet:
    """`notes` are sentences for the user about how the data were read. They name no file or patient."""

    classes: tuple[str, ...]
    images: list[LabelledImage]
    notes: tuple[str, ...] = ()
    has_slides: bool = field(default=False, kw_only=True)

    @property
    def has_patients(self) -> bool:
        return all(image.patient is not None for image in self.images)

    @property
    def labels(self) -> NDArray[np.intp]:
        return np.array([image.label for image in self.images], dtype=np.intp)


def patient_numbers(images: Sequence[LabelledImage]) -> NDArray[np.intp]:
    """From 0. Without ids, each image is its own patient."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(image.patient or n, len(numbers)) for n, image in enumerate(images)])


def read_labelled(
    files: Sequence[File],
    table: File | None = None,
    classes: Sequence[str] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> LabelledSet:
    """Give every image its label and patient, or raise `FaultyRows`. The pixels are checked by `LabelledScan`."""
    return match_labels(list_entries(files, table, classes, limits), classes)


def list_entries(files: Sequence[File], table: File | None, classes: Sequence[str] | None, limits: Limits) -> Listing:
    images, side_files = split_files(files)
    limits.check("files", len(images))
    if not images:
        raise InvalidInput("There are no images. Put them in a folder for each class, or beside a table of labels.")
    return _list(images, side_files, table, classes, limits)


def match_labels(listing: Listing, classes: Sequence[str] | None) -> LabelledSet:
    """Find each entry's class by name, or raise `FaultyRows`."""
    names = tuple(_classes_in(listing.entries) if classes is None else classes)

    @cache
    def find_class(labels: tuple[str, ...]) -> int | None:
        return next((index for label in labels if (index := find_name(label, names)) is not None), None)

    labelled, advice = [], ""
    faults = listing.faults + _patient_faults(listing.entries)
    for entry in listing.entries:
        if (index := find_class(entry.labels)) is not None:
            labelled.append(LabelledImage(entry.file, index, entry.patient, entry.row))
        elif classes is None and _is_placeholder(entry.labels[0]):
            faults.append(Fault(entry.file.name, "The label is missing.", entry.row))
        elif classes is None:
            faults.append(Fault(entry.file.name, "The label holds a control character. Type it again.", entry.row))
        elif entry.labels[0]:
            faults.append(Fault(entry.file.name, "The label is not one of the model's classes.", entry.row))
            advice = f"The classes are: {', '.join(names)}. "
        else:
            faults.append(Fault(entry.file.name, "The label is missing.", entry.row))
    if faults:
        raise faulty_rows(faults, advice)
    return LabelledSet(names, labelled, tuple(listing.notes))


def _list(
    images: list[File], side_files: list[File], table: File | None, classes: Sequence[str] | None, limits: Limits
) -> Listing:
    if table is not None:
        return label_table.list_images(images, label_table.read_labels(table, limits))
    found, passed_over = label_table.find_labels(side_files, limits)
    if found:
        return label_table.list_images(images, *found)
    if catalogue := cric.find_catalogue(side_files):
        return cric.list_cells(images, catalogue, limits)
    listing = breakhis.list_images(images) if breakhis.is_breakhis(images) else folders.list_images(images, classes)
    if passed_over and len({entry.labels for entry in listing.entries}) < 2:
        raise passed_over  # The folders tell no classes apart, so the table was meant to.
    if not listing.entries:
        raise InvalidInput(
            "The images have no labels. Put them in a folder for each class, "
            "or add a table with the columns 'file', 'label' and 'patient'."
        )
    if passed_over:
        listing.notes.append("A table beside the images was not used: it has no 'file' and 'label' columns.")
    return listing


def _classes_in(entries: Sequence[Entry]) -> list[str]:
    """Name each class by its commonest spelling."""
    counts = Counter(entry.labels[0] for entry in entries)
    usable = [label for label in counts if not _is_placeholder(label) and not _CONTROL.search(label)]
    rarest_first = sorted(usable, key=lambda label: (counts[label], label))
    return sorted({name_key(label): label for label in rarest_first}.values())


def _is_placeholder(label: str) -> bool:
    """What people, R, pandas and spreadsheets write in an empty cell."""
    return label.strip("?-").casefold() in ("", "na", "n/a", "#n/a", "nan", "null")


def _patient_faults(entries: Sequence[Entry]) -> list[Fault]:
    patients = {entry.patient for entry in entries if entry.patient is not None}
    spellings = Counter(patient.casefold() for patient in patients)
    faults = []
    for entry in entries if patients else ():
        if entry.patient is None:
            faults.append(Fault(entry.file.name, "The patient is missing, though other images have one.", entry.row))
        elif spellings[entry.patient.casefold()] > 1:
            problem = "The patient id differs from another only in upper and lower case. Spell one patient one way."
            faults.append(Fault(entry.file.name, problem, entry.row))
    return faults
