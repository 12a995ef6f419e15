"""Results as streams of CSV or JSON. In CSV, users' text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from coverset.schemas.predictions import BatchItem, RecordedPrediction

_LAST = ("likeliest", "guaranteed")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if _is_formula(cell) else cell for cell in cells)
    return line.getvalue()


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)


def number_columns(classes: Sequence[str]) -> list[str]:
    return [f"{kind}_{label}" for kind in ("prob", "p_value") for label in classes]


def batch_csv(items: Iterable[BatchItem], classes: Sequence[str]) -> Iterator[str]:
    numbers = number_columns(classes)
    yield csv_line(["filename", "decision", "prediction_set", *numbers, "id", "calibration", "error", *_LAST])
    for item in items:
        if found := item.prediction:
            values = [*(each.probability for each in found.classes), *(each.p_value for each in found.classes)]
            last = found.likeliest, all(each.guarantee.guaranteed for each in found.classes)
            labels = "|".join(found.prediction_set)
            yield csv_line([item.filename, found.decision, labels, *values, found.id, found.calibration.id, "", *last])
        elif item.error:
            yield csv_line([item.filename, *[""] * (len(numbers) + 4), item.error.detail, *[""] * len(_LAST)])


def batch_json(items: Iterable[BatchItem]) -> Iterator[str]:
    yield '{"results":['
    for index, item in enumerate(items):
        yield "," * (index > 0) + item.model_dump_json()
    yield "]}\n"


RECORD_COLUMNS = ["id", "created_at", "model", "calibration", "decision", "prediction_set", "likeliest", "probability"]
RECORD_COLUMNS += ["outcome", "audited", "covered", "image_hash", "key_id"]


def record_row(found: RecordedPrediction) -> str:
    likeliest, review = max(found.classes, key=lambda each: each.probability), ["", "", ""]
    for outcome in found.outcomes[-1:]:
        review = [outcome.label or "", str(outcome.audited), str(outcome.label in found.prediction_set)]
    answer = [found.decision, "|".join(found.prediction_set), likeliest.label, likeliest.probability]
    source = [found.id, found.created_at.isoformat(), found.model, found.calibration.id]
    return csv_line([*source, *answer, *review, found.image_hash, found.key_id])
