"""CRIC: microscope fields, and a catalogue of the nuclei in them (Rezende et al., 2021)."""

import io
import json
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from PIL import Image

from coverset.errors import Fault, InvalidInput, UnreadableImage
from coverset.images.decoding import decode
from coverset.images.entries import Entry, Listing
from coverset.images.files import File, path_parts
from coverset.images.limits import Limits

CELL_SIDE = 100
_NILM = ("NILM", "Negative for intraepithelial lesion", "negative", "normal")

Cell = tuple[str, int, int]


def find_catalogue(side_files: Sequence[File]) -> File | None:
    found = [file for file in side_files if path_parts(file.name)[-1].lower() == "classifications.json"]
    if len(found) > 1:
        raise InvalidInput("There are several classifications.json files. Keep one.")
    return found[0] if found else None


def list_cells(fields: Sequence[File], catalogue: File, limits: Limits) -> Listing:
    """List each cell as a file of its own, cut from its field when it is read.

    The catalogue is the publisher's and covers every field, so the fields that are present are the user's selection.
    """
    cells = _read_catalogue(catalogue, limits)
    crop = _cropper(limits)
    listing = Listing()
    absent = set(cells)
    for field in fields:
        name = path_parts(field.name)[-1]
        absent.discard(name)
        if name not in cells:
            listing.faults.append(Fault(field.name, "The image is not in classifications.json."))
        for label, x, y in cells.get(name, ()):
            file = File(f"{field.name}#{x},{y}", field.size, partial(crop, field, x, y))
            listing.entries.append(Entry(file, _NILM if label in _NILM else (label,), name))
        limits.check("rows", len(listing.entries))
    if not listing.entries and not listing.faults:
        raise InvalidInput("classifications.json lists no cells in these fields. Add fields that have some.")
    if absent:
        listing.notes.append(
            f"{len(absent):,} of the {len(cells):,} fields in classifications.json are absent, and their "
            f"{sum(len(cells[name]) for name in absent):,} cells were left out. "
            "The result holds only if the fields were not chosen for being easy."
        )
    return listing


def _read_catalogue(catalogue: File, limits: Limits) -> dict[str, list[Cell]]:
    limits.check("table_bytes", catalogue.size)
    cells: dict[str, list[Cell]] = {}
    try:
        for field in json.loads(catalogue.read()):
            cells.setdefault(str(field["image_name"]), []).extend(
                (str(cell["bethesda_system"] or ""), int(cell["nucleus_x"]), int(cell["nucleus_y"]))
                for cell in field["classifications"]
            )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise InvalidInput("classifications.json is not in CRIC's format. Use the publisher's file.") from None
    return cells


def _cropper(limits: Limits) -> Callable[[File, int, int], bytes]:
    lock = threading.Lock()

    @lru_cache(maxsize=2)
    def decoded(field: File) -> Image.Image:
        return decode(field.read(), "stored", limits)

    def crop(field: File, x: int, y: int) -> bytes:
        with lock:
            image = decoded(field)
        if not (0 <= x <= image.width and 0 <= y <= image.height):
            raise UnreadableImage("The nucleus lies outside its field. Use the fields at their published size.")
        cell = Image.new("RGB", (CELL_SIDE, CELL_SIDE), "white")
        cell.paste(image, (CELL_SIDE // 2 - x, CELL_SIDE // 2 - y))
        encoded = io.BytesIO()
        cell.save(encoded, "PNG", compress_level=0, icc_profile=image.info.get("icc_profile"))
        return encoded.getvalue()

    return crop
