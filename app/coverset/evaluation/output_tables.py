"""Outputs saved as a table: a row for each image, with its label, perhaps its patient, and a column for each class."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from coverset.conformal.arrays import Floats
from coverset.errors import InvalidInput
from coverset.evaluation.outputs import Outputs, Values, check_distinct, label_columns, sum_to_one, to_logits
from coverset.images import COLUMN_SYNONYMS, File, Limits, Row, Table, find_header, name_key, read_table

_SYNONYMS = {"label": (*COLUMN_SYNONYMS["label"], "y", "y_true", "actual"), "patient": COLUMN_SYNONYMS["patient"]}
_MARKS: dict[Values | None, str] = {
    "logits": "logits?",
    "probabilities": "probability|probabilities|proba|probs?|p",
    None: "scores?|outputs?|class",
}
_NOT_CLASSES = {
    name_key(name)
    for name in ("", "Unnamed: 0", "index", "row", "id", "fold", "pred", "predicted", "prediction", "y_pred", "file")
} | set(map(name_key, COLUMN_SYNONYMS["file"]))


def read_output_table(file: File, values: Values | None, limits: Limits) -> Outputs:
    table = find_header(read_table(file, limits), _SYNONYMS, required=["label"])
    if not table.rows:
        raise InvalidInput("The table has a header and no rows. Add a row for each image.")
    labels = [re.sub(r"^(\d+)[.,]0+$", r"\1", label) for label in _filled(table, "label")]
    patients = np.array(_filled(table, "patient")) if "patient" in table.columns else None
    closest: set[str] = set()
    for kind, names in _class_columns(table, labels):
        classes = tuple(names.values())
        check_distinct(classes)
        if len(classes) < 2 or (kind and values and kind != values):
            continue
        if (columns := label_columns(labels, classes)) is not None:
            return Outputs(to_logits(_numbers(table.rows, list(names)), kind or values), columns, patients, classes)
        closest = closest or set(map(name_key, classes))
    unmatched = next(row for row, label in zip(table.rows, labels, strict=True) if name_key(label) not in closest)
    raise InvalidInput(
        f"The label in row {unmatched.number} has no column of {values or 'outputs'}. Give each of at least two "
        "classes a column named for it, such as logit_benign or prob_benign."
    )


def _filled(table: Table, field: str) -> list[str]:
    cells = [table.value(row, field) for row in table.rows]
    if "" in cells:
        raise InvalidInput(f"Row {table.rows[cells.index('')].number} has no {field}. Give one in every row.")
    return cells


def _class_columns(table: Table, labels: Sequence[str]) -> Iterator[tuple[Values | None, dict[int, str]]]:
    """Each way to read the header as classes: names marked as logits or probabilities first, then bare names."""
    headings = {column: cell for column, cell in enumerate(table.header.cells) if column not in table.columns.values()}
    for kind, mark in _MARKS.items():
        pattern = re.compile(rf"(?:{mark})(?:\s*[(\[](.+)[)\]]|[\s_:.-]+(.+)|(\d+))|(.+?)[\s_.-]+(?:{mark})", re.I)
        matches = {column: pattern.fullmatch(heading) for column, heading in headings.items()}
        yield kind, {column: match[match.lastindex or 0] for column, match in matches.items() if match}
    yield None, _bare_columns(table.rows, headings, set(map(name_key, labels)))


def _bare_columns(rows: Sequence[Row], headings: dict[int, str], labels: set[str]) -> dict[int, str]:
    labelled = {column: heading for column, heading in headings.items() if name_key(heading) in labels}
    numeric = {
        column: heading
        for column, heading in headings.items()
        if column in labelled or (name_key(heading) not in _NOT_CLASSES and _mostly_numbers(rows, column))
    }
    if numeric == labelled or len(labelled) < len(labels) or sum_to_one(_numbers(rows, list(numeric))):
        return numeric
    if sum_to_one(_numbers(rows, list(labelled))):
        return labelled
    raise InvalidInput(
        f"Column {min(numeric.keys() - labelled.keys()) + 1} holds numbers, but no row has its name as a label, so it "
        "may or may not be a class. Remove it, or start each class's column name with logit_ or prob_."
    )


def _mostly_numbers(rows: Sequence[Row], column: int) -> bool:
    return 2 * sum(math.isnan(_number(row.cell(column))) for row in rows) <= len(rows)


def _numbers(rows: Sequence[Row], columns: Sequence[int]) -> Floats:
    numbers = np.array([[_number(row.cell(column)) for column in columns] for row in rows])
    if len(faults := np.argwhere(~(numbers < np.inf))):
        row, column = faults[0]
        raise InvalidInput(
            f"Row {rows[row].number}, column {columns[column] + 1} holds no number. Write one, as in -1.25."
        )
    return numbers


def _number(cell: str) -> float:
    # No logit or probability runs to thousands, so a comma is a decimal one.
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan
