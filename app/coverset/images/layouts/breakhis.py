"""BreakHis, whose file names hold the subtype and the case (Spanhol et al., 2016)."""

import re
from collections.abc import Sequence

from coverset.errors import Fault
from coverset.images.entries import Entry, Listing
from coverset.images.files import File, path_parts
from coverset.images.names import name_key

_SUBTYPES = {
    "A": "adenosis",
    "F": "fibroadenoma",
    "PT": "phyllodes_tumor",
    "TA": "tubular_adenoma",
    "DC": "ductal_carcinoma",
    "LC": "lobular_carcinoma",
    "MC": "mucinous_carcinoma",
    "PC": "papillary_carcinoma",
}
_GROUPS = {"B": "benign", "M": "malignant"}
_CLASS_KEYS = {name_key(name) for name in (*_SUBTYPES, *_SUBTYPES.values(), *_GROUPS.values())}
# Letters after the case number tell one patient's slides apart.
_NAME = re.compile(rf"SOB_(?P<group>[BM])_(?P<subtype>{'|'.join(_SUBTYPES)})[-_](?P<case>\d+-\d+)[A-Z]*-\d+-\d+", re.I)


def is_breakhis(images: Sequence[File]) -> bool:
    return 2 * sum(patient_of(image) is not None for image in images) > len(images)


def patient_of(image: File) -> str | None:
    match = _NAME.match(path_parts(image.name)[-1])
    return match["case"] if match else None


def list_images(images: Sequence[File]) -> Listing:
    listing = Listing()
    for image in images:
        folder, name = ("", *path_parts(image.name))[-2:]
        if not (match := _NAME.match(name)):
            listing.faults.append(Fault(image.name, "The name is not a BreakHis name, though most others are."))
            continue
        subtype, group = match["subtype"].upper(), match["group"].upper()
        full_name = _SUBTYPES[subtype]
        labels = (subtype, full_name, full_name.replace("tumor", "tumour"), f"{group}_{subtype}", _GROUPS[group], group)
        if name_key(folder) in map(name_key, labels):
            # Someone who sorted the images into benign and malignant wants those two classes.
            listing.entries.append(Entry(image, (folder, *labels), match["case"]))
        elif name_key(folder) in _CLASS_KEYS:
            listing.faults.append(Fault(image.name, "The folder and the BreakHis name give different classes."))
        else:
            listing.entries.append(Entry(image, (*labels, folder), match["case"]))
    return listing
