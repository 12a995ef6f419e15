"""class/file and class/patient/file, under any wrapping folders."""

import re
from collections.abc import Sequence, Set

from coverset.errors import Fault, InvalidInput
from coverset.images.entries import Entry, Listing
from coverset.images.files import File, path_parts
from coverset.images.names import name_key

Folders = tuple[str, ...]

_NOT_A_PATIENT = re.compile(
    r"(train(ing)?|val(id|idation)?|test(ing)?|cal(ib|ibration)?|eval(uation)?|holdout|dev)(set|data)?"
    r"|(fold|split|batch|part|site|scanner)\d+|[\d.]+[x\u00d7]|[x\u00d7](4|5|10|20|40|60|63|100|200|400|1000)"
    r"|images?|imgs?|tiles|patches|crops|cropped|cells|data|raw|originals?|png|jpe?g|tiff?"
)
_DIGIT = re.compile(r"\d")
_REMEDY = "Arrange the images as class/patient/file, or add a table with the columns 'file', 'label' and 'patient'."


def list_images(images: Sequence[File], classes: Sequence[str] | None) -> Listing:
    paths = [path_parts(image.name)[:-1] for image in images]
    level = _class_level(set(paths), classes)
    below = {path: _patient_folders(path[level + 1 :]) for path in set(paths)}
    if any(len(folders) > 1 for folders in below.values()):
        raise InvalidInput(f"The class folders hold several levels of folders, and any could be patients. {_REMEDY}")
    if classes is None:
        _refuse_patient_over_class({(path[level], folders[0]) for path, folders in below.items() if folders})
    listing = Listing()
    for image, path in zip(images, paths, strict=True):
        if len(path) > level:
            listing.entries.append(Entry(image, (path[level].strip(),), next(iter(below[path]), None)))
        else:
            listing.faults.append(Fault(image.name, "The file is not in a class folder."))
    if any(path[level + 1 :] != folders for path, folders in below.items()):
        listing.notes.append(
            "Folders named for a split, a magnification or a kind of file were not taken for patients."
        )
    return listing


def patient_of(image: File, classes: Set[str]) -> str | None:
    """The patient of a file that lies as class/patient/file. `classes` holds their name keys."""
    path = path_parts(image.name)[:-1]
    levels = [level for level, name in enumerate(path) if name_key(name) in classes]
    below = _patient_folders(path[levels[-1] + 1 :]) if levels else ()
    return below[0] if len(below) == 1 else None


def _class_level(paths: set[Folders], classes: Sequence[str] | None) -> int:
    """Return the depth of the class folders: as a rule, the first at which the folders differ."""
    depth = max(map(len, paths))
    levels = [{path[level] for path in paths if len(path) > level} for level in range(depth)]
    first = next((level for level in range(depth) if len(levels[level]) > 1), max(depth - 1, 0))
    if classes is None:
        if depth and len(levels[first]) > 1 and not _patient_folders(tuple(levels[first])):
            raise InvalidInput(
                "The top folders are splits or magnifications, not classes. Use just one of them, or join them."
            )
        return first
    keys = {name_key(name) for name in classes}
    matching = [level for level in range(depth) if any(name_key(name) in keys for name in levels[level])]
    if first in matching or not matching:
        return first
    if matching[-1] > first:
        raise InvalidInput(
            f"The class folders lie inside several other folders, which could be patients, sites or splits. {_REMEDY}"
        )
    return matching[-1]


def _patient_folders(folders: Folders) -> Folders:
    return tuple(name.strip() for name in folders if not _NOT_A_PATIENT.fullmatch(name_key(name)))


def _refuse_patient_over_class(pairs: set[tuple[str, str]]) -> None:
    """With no classes to go by, names that recur look like classes if they are the fewer, or are words under ids."""
    outer, inner = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    numbered_over_named = all(map(_DIGIT.search, outer)) and not any(map(_DIGIT.search, inner))
    if len(pairs) > len(inner) and (len(inner) <= len(outer) or numbered_over_named):
        raise InvalidInput(f"The folders could be class/patient or patient/class. {_REMEDY}")
