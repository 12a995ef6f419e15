"""What callers pass, checked and turned into the arrays and fractions that the statistics work on."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coverset.errors import InvalidInput

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Coverage = float | Sequence[float] | Floats


def as_logits(logits: ArrayLike, classes: int | None = None) -> Floats:
    """Check the shape alone, without a copy. `check_peaks` checks the values as they are scored."""
    try:
        array = np.asarray(logits)
        if array.dtype != np.float32:
            array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InvalidInput("Logits must be numbers, with a row for each image and a column for each class.") from None
    if array.ndim != 2 or array.shape[1] < 2:
        raise InvalidInput(
            f"Logits need a row for each image and a column for each of at least two classes, not shape {array.shape}."
        )
    if classes is not None and array.shape[1] != classes:
        raise InvalidInput(f"The calibration has {classes} classes but the logits have {array.shape[1]} columns.")
    return array


def check_peaks(peaks: Floats) -> None:
    """A row's maximum is finite unless the row holds NaN or +inf, or gives every class zero probability."""
    if not np.isfinite(peaks).all():
        raise InvalidInput("A row of logits holds NaN or +inf, or is all -inf. Check the model's outputs.")


def as_columns(values: ArrayLike, classes: int, name: str) -> Indices:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf" or not np.isin(array, np.arange(classes)).all():
        raise InvalidInput(f"{name} must be a list of column indices, from 0 to {classes - 1}.")
    return array.astype(np.intp)


def as_patient_codes(patients: ArrayLike, rows: int) -> Indices:
    """Number the patients from 0."""
    ids = np.asarray(patients) if hasattr(patients, "dtype") else np.asarray(patients, dtype=object)
    if ids.shape != (rows,):
        raise InvalidInput(f"Give one patient id for each of the {rows} rows, or none at all.")
    if ids.dtype.kind not in "iu" and any(id_ is None or id_ == "" or id_ != id_ for id_ in ids.tolist()):
        raise InvalidInput("Some rows have no patient id. Give one for every row, or none at all.")
    return np.unique(ids.astype(str) if ids.dtype == object else ids, return_inverse=True)[1]


def as_labelled(
    logits: ArrayLike, labels: ArrayLike, patients: ArrayLike | None
) -> tuple[Floats, Indices, Indices | None]:
    """Logits, with each row's true column and, if there are ids, its patient's number."""
    array = as_logits(logits)
    rows, classes = array.shape
    columns = as_columns(labels, classes, "The labels")
    if len(columns) != rows:
        raise InvalidInput(f"There are {rows} rows of logits but {len(columns)} labels. Give one label for each row.")
    return array, columns, None if patients is None else as_patient_codes(patients, rows)


def as_uniforms(u: ArrayLike, rows: int) -> Floats:
    array = np.asarray(u, dtype=np.float64)
    if array.shape != (rows,) or not ((array >= 0) & (array <= 1)).all():
        raise InvalidInput(f"u must hold one number from 0 to 1 for each of the {rows} rows.")
    return array


def as_risk(level: object, name: str) -> Fraction:
    """One minus a level, read as the decimal that was meant: 0.95 leaves exactly 1/20."""
    try:
        risk = 1 - round(Fraction(str(level)), 12)
    except ValueError:
        risk = Fraction(0)
    if not 0 < risk < 1:
        raise InvalidInput(f"The {name} must be a number between 0 and 1, such as 0.95.")
    return risk


def as_delta(confidence: float | None) -> Fraction | None:
    return None if confidence is None else as_risk(confidence, "confidence")


def as_alphas(coverage: Coverage, classes: int) -> list[Fraction]:
    levels = np.asarray(coverage)
    if levels.ndim == 0:
        return [as_risk(levels[()], "coverage")] * classes
    if levels.shape != (classes,):
        raise InvalidInput(f"Give one coverage, or one for each of the {classes} classes.")
    return [as_risk(level, "coverage") for level in levels]
