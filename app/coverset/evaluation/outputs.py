"""A classifier's outputs on labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from coverset.conformal.arrays import Floats, Indices
from coverset.errors import InvalidInput
from coverset.images import find_name, name_key

Values = Literal["logits", "probabilities"]

# Probabilities saved to two decimals still pass.
ROUNDING_IN_SUM = 0.025


@dataclass(frozen=True, eq=False)
class Outputs:
    logits: Floats
    """A row for each image and a column for each class."""
    labels: NDArray[Any]
    """The true column of each row."""
    patients: NDArray[Any] | Sequence[str] | None
    """An id for each row, or None if each image is its own patient."""
    classes: Sequence[str]
    caveats: Sequence[str] = ()
    """Warnings about where the outputs came from. A report on them gives these first."""


def sum_to_one(numbers: Floats) -> bool:
    return bool((numbers >= 0).all() and (np.abs(numbers.sum(axis=1) - 1) <= ROUNDING_IN_SUM).all())


def to_logits(numbers: Floats, values: Values | None) -> Floats:
    """Probabilities become their logarithms. Unless told which they are, only numbers that leave no doubt pass."""
    if values == "logits" or (values is None and (numbers < -ROUNDING_IN_SUM).any()):
        return numbers
    if sum_to_one(numbers):
        with np.errstate(divide="ignore"):
            return np.log(numbers, dtype=np.float64)
    if values == "probabilities":
        raise InvalidInput(
            "Probabilities must lie from 0 to 1 and sum to 1 in each row, and these don't. "
            "Include every class and nothing else, or save the logits."
        )
    raise InvalidInput(
        "The numbers don't sum to 1 in each row, as probabilities would, and none is negative, as logits would be. "
        "If they are logits, say so with --values logits. If they are probabilities, include every class, from 0 to 1."
    )


def label_columns(labels: Sequence[str], classes: Sequence[str]) -> Indices | None:
    """Each label's column: by name or, if the labels are exactly the numbers from 0 up, as an index."""
    columns = {label: find_name(label, classes) for label in set(labels)}
    if None in columns.values():
        if set(columns) != {str(index) for index in range(len(classes))} or any(map(str.isdigit, classes)):
            return None
        columns = {label: int(label) for label in columns}
    return np.array([columns[label] for label in labels])


def check_distinct(classes: Sequence[str]) -> None:
    if len(set(map(name_key, classes))) < len(classes):
        raise InvalidInput("Two columns name the same class. Rename or remove one.")
