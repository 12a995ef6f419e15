"""Reading any classifier's saved outputs."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coverset.conformal.arrays import as_columns, as_logits
from coverset.errors import InvalidInput
from coverset.evaluation.output_tables import read_output_table
from coverset.evaluation.outputs import Outputs, Values, check_distinct, label_columns, to_logits
from coverset.images import COLUMN_SYNONYMS, File, Limits, name_key

_ARRAY_NAMES = {
    "logits": ("logits",),
    "probabilities": ("probabilities", "probs", "proba"),
    "labels": ("labels", "label", "targets", "y_true", "y"),
    "patients": ("patients", "patient", "patient_ids", "groups", *COLUMN_SYNONYMS["patient"]),
    "classes": ("classes", "class_names"),
}


def read_outputs(path: Path, values: Values | None = None, limits: Limits | None = None) -> Outputs:
    """Read an NPZ file, or a CSV, TSV or XLSX table. `values` says what the numbers are, where the file doesn't."""
    if _is_npz(path):
        return _read_arrays(_load(path), values)
    return read_output_table(File(path.name, path.stat().st_size, path.read_bytes), values, limits or Limits())


def _is_npz(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix.lower() == ".npz"


def _load(path: Path) -> dict[str, NDArray[Any]]:
    fields = {name_key(name): field for field, names in _ARRAY_NAMES.items() for name in names}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            found = [(fields[name_key(name)], np.asarray(saved[name])) for name in saved if name_key(name) in fields]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InvalidInput(
            "The NPZ file is damaged, or holds pickled objects, which are never loaded. "
            "Save it again with numpy.savez, and text as array.astype(str)."
        ) from None
    if len(dict(found)) < len(found):
        raise InvalidInput("The NPZ file holds the same thing under two names. Keep one array for each.")
    return dict(found)


def _read_arrays(arrays: dict[str, NDArray[Any]], values: Values | None) -> Outputs:
    wanted: list[Values] = [values] if values else ["logits", "probabilities"]
    kind = next((kind for kind in wanted if kind in arrays), None)
    if kind is None or "labels" not in arrays:
        raise InvalidInput(
            f"The NPZ file needs an array named 'labels' and one named {' or '.join(map(repr, wanted))}."
        )
    logits = to_logits(as_logits(arrays[kind]), kind)
    rows, count = logits.shape
    classes = tuple(arrays.get("classes", np.arange(count)).astype(str).ravel().tolist())
    if arrays["labels"].shape != (rows,) or len(classes) != count:
        raise InvalidInput(f"The {kind} have {rows} rows and {count} columns. Give a label a row and a class a column.")
    check_distinct(classes)
    labels = arrays["labels"]
    if labels.dtype.kind in "SU" or ("classes" in arrays and arrays["classes"].dtype.kind == labels.dtype.kind):
        columns = label_columns(labels.astype(str).tolist(), classes)
        if columns is None:
            raise InvalidInput("Some labels are not among the classes. Add an array 'classes' that names each column.")
    else:
        columns = as_columns(labels, count, "The labels")
    return Outputs(logits, columns, arrays.get("patients"), classes)
