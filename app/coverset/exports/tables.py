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


def number_columns(classes: Sequence[str], ignored: Sequence[str]) -> list[str]:
    """An ignored class has a probability, but no p-value."""
    return [*(f"prob_{label}" for label in (*classes, *ignored)), *(f"p_value_{label}" for label in classes)]


def ignored_column(ignored: Sequence[str]) -> dict[str, str]:
    """The last heading and the cell under it, which a table has only if a class is ignored."""
    return {"ignored": "|".join(ignored)} if ignored else {}


def batch_csv(items: Iterable[BatchItem], classes: Sequence[str], ignored: Sequence[str]) -> Iterator[str]:
    numbers, extra = number_columns(classes, ignored), ignored_column(ignored)
    yield csv_line(["filename", "decision", "prediction_set", *numbers, "id", "calibration", "error", *_LAST, *extra])
    for item in items:
        if found := item.prediction:
            values = [*(each.probability for each in found.classes), *found.ignored_probabilities.values()]
            values += [each.p_value for each in found.classes]
            last = found.likeliest, all(each.guarantee.guaranteed for each in found.classes), *extra.values()
            labels = "|".join(found.prediction_set)
            yield csv_line([item.filename, found.decision, labels, *values, found.id, found.calibration.id, "", *last])
        elif item.error:
            blanks = [""] * (len(_LAST) + len(extra))
            yield csv_line([item.filename, *[""] * (len(numbers) + 4), item.error.detail, *blanks])


def batch_json(items: Iterable[BatchItem]) -> Iterator[str]:
    yield '{"results":['
    for index, item in enumerate(items):
        yield "," * (index > 0) + item.model_dump_json()
    yield "]}\n"


RECORD_COLUMNS = ["id", "created_at", "model", "calibration", "decision", "prediction_set", "likeliest", "probability"]
RECORD_COLUMNS += ["outcome", "audited", "covered", "image_hash", "key_id", "outcome_by", "outcome_at", "headline"]
RECORD_COLUMNS += ["not_ruled_out", "ignored", "coverage", "guaranteed", "alarm", "level"]
RECORD_COLUMNS += ["patient", "reference", "patient_code", "reference_code"]
_NO_CLASS = "None of these"


def record_row(found: RecordedPrediction, patient: str | None, reference: str | None) -> str:
    likeliest, review, reviewer = found.likeliest, ["", "", ""], ["", ""]
    for outcome in found.outcomes[-1:]:
        covered = found.diagnoses.get(outcome.label or "") in found.prediction_set
        review = [outcome.label or _NO_CLASS, str(outcome.audited), str(covered)]
        reviewer = [outcome.entered_by or outcome.key_id or "", outcome.created_at.isoformat()]
    answer = [found.decision, "|".join(found.prediction_set), likeliest, found.probabilities[likeliest]]
    source = [found.id, found.created_at.isoformat(), found.model, found.calibration.id]
    words = [found.headline, "|".join(each.label for each in found.classes if each.is_forced), "|".join(found.ignored)]
    levels = {each.label: each.guarantee.coverage for each in found.classes}
    asked = "|".join(f"{label}:{level}" for label, level in levels.items())
    guaranteed = all(each.guarantee.guaranteed for each in found.classes)
    promise = [asked if len({*levels.values()}) > 1 else max(levels.values()), guaranteed, bool(found.alarms)]
    # A spreadsheet would take some codes for numbers, and round them.
    codes = [code and f"#{code}" for code in (found.patient_code, found.reference_code)]
    first = [*source, *answer, *review, found.image_hash, found.key_id]
    return csv_line([*first, *reviewer, *words, *promise, found.calibration.level, patient, reference, *codes])
