"""Searching, exporting and purging the record, and adding final diagnoses to it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model
from sqlalchemy import Connection, RowMapping

from coverset.conformal import Decision
from coverset.errors import InvalidInput, NotFound
from coverset.exports.tables import RECORD_COLUMNS, csv_line, record_row
from coverset.jobs.kinds import KINDS
from coverset.schemas.options import Moment, class_index
from coverset.schemas.predictions import Outcome, Prediction, RecordedPrediction
from coverset.service.access import Caller
from coverset.service.monitoring import Monitor
from coverset.service.trail import Trail
from coverset.store import calibrations, jobs, monitoring, outcomes, predictions, requests, result_files, trail
from coverset.store.home import Store

_ROWS_AT_ONCE = 1000
_CODE_LENGTH = 16

Id = Annotated[str, Field(min_length=1, max_length=256)]


class Whose(BaseModel):
    """A blank filter is refused, since it would match everybody."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    patient: Id | None = None
    reference: Id | None = None


class _Filters(BaseModel):
    """Times without a zone are in UTC."""

    model_config = Whose.model_config

    model: str | None = Field(None, max_length=64)
    decision: Decision | None = None
    since: Moment | None = None
    before: Moment | None = None


class Search(_Filters):
    patient: Id | None = None
    reference: list[Id] = Field([], max_length=200, description="Repeatable. Each row then names its own.")


class PagedSearch(_Filters, Whose):
    limit: int = Field(100, ge=1, le=_ROWS_AT_ONCE)
    cursor: int | None = Field(None, ge=1, lt=2**63, description="The last page's `next_cursor`.")


class Page(BaseModel):
    results: list[RecordedPrediction] = Field(description="Newest first.")
    next_cursor: int | None


class Diagnosis(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: str | None = Field(
        description="The final diagnosis: a class, even a merged one's member or an ignored one, or null for none.",
        examples=["idc"],
    )
    audited: bool = Field(False, description="The patient was picked for review at random, whatever their answers.")


class Purge(BaseModel):
    """Give either or both. With both, only what matches both goes."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    patient: Id | None = None
    before: Moment | None = None


_PURGED_KINDS = {name: kind.purged_as for name, kind in KINDS.items() if kind.purged_as}

if TYPE_CHECKING:
    Purged = BaseModel
else:
    Purged = create_model("Purged", predictions=int, **dict.fromkeys(_PURGED_KINDS.values(), int))


class Record:
    """A key with the role `predict` sees only its own predictions."""

    def __init__(self, store: Store, monitor: Monitor, trail: Trail) -> None:
        self._store, self._trail = store, trail
        self._monitor = monitor

    def get(self, id: str, caller: Caller) -> RecordedPrediction:
        with self._store.database.read() as connection:
            return _find(connection, id, caller)

    def search(self, search: PagedSearch, caller: Caller) -> Page:
        conditions = self._conditions(search, search.patient, [*filter(None, [search.reference])], caller)
        return self._page(conditions, search.limit, search.cursor)

    def export(self, search: Search, caller: Caller) -> Iterator[str]:
        """CSV, newest first. An error in reaching the store is raised before the first line."""
        conditions = self._conditions(search, search.patient, search.reference, caller)
        page = self._page(conditions, _ROWS_AT_ONCE, None)
        filters = [name for name, value in search if value]
        self._trail.note("exported", caller, search.model, what="predictions.csv", filters=filters)
        # The store has only hashes, so the ids that a row can show are those that the search gave.
        named = {self._store.keyed_hash("reference", each)[:_CODE_LENGTH]: each for each in search.reference}

        def lines(page: Page) -> Iterator[str]:
            yield csv_line(RECORD_COLUMNS)
            while True:
                rows = (record_row(each, search.patient, named.get(each.reference_code or "")) for each in page.results)
                yield "".join(rows)
                if not page.next_cursor:
                    return
                page = self._page(conditions, _ROWS_AT_ONCE, page.next_cursor)

        return lines(page)

    def _conditions(
        self, search: _Filters, patient: str | None, references: Sequence[str], caller: Caller
    ) -> list[predictions.Condition]:
        filters: dict[str, Any] = search.model_dump(include=set(_Filters.model_fields)) | self._store.subject_hashes(
            patient, None
        )
        hashes = [self._store.keyed_hash("reference", each) for each in references]
        theirs = [predictions.of_references(hashes)] if hashes else []
        return [*predictions.matching(key_id=caller.confined_to, **filters), *theirs]

    def _page(self, conditions: list[predictions.Condition], limit: int, cursor: int | None) -> Page:
        with self._store.database.read() as connection:
            rows = predictions.newest_first(connection, [*conditions, *predictions.matching(below=cursor)], limit + 1)
            next_cursor = rows[limit - 1]["number"] if len(rows) > limit else None
            return Page(results=_with_outcomes(connection, rows[:limit]), next_cursor=next_cursor)

    def add_outcome(self, id: str, diagnosis: Diagnosis, caller: Caller) -> RecordedPrediction:
        """Repeating the last outcome adds nothing."""
        with self._store.database.write() as connection:
            found = _find(connection, id, caller)
            classes = list(found.diagnoses)
            label = None if diagnosis.label is None else classes[class_index(diagnosis.label, classes)]
            if [(each.label, each.audited) for each in found.outcomes[-1:]] == [(label, diagnosis.audited)]:
                return found
            outcomes.add(connection, id, label, diagnosis.audited, caller.key_id)
            action: trail.Action = "outcome_corrected" if found.outcomes else "outcome_entered"
            trail.add(connection, action, caller.actor, found.model, id)
            found = _find(connection, id, caller)
        self._monitor.check_audits(found)
        return found

    def purge(self, purge: Purge, caller: Caller) -> Purged:
        """Delete predictions with their outcomes, and ended jobs with their results, as the table of kinds says."""
        if purge.patient is None and purge.before is None:
            raise InvalidInput("Say what to delete: a patient, a time before which, or both.")
        patient_hash, database = self._store.subject_hashes(purge.patient, None)["patient_hash"], self._store.database
        conditions, total = predictions.matching(before=purge.before, patient_hash=patient_hash), 0
        # Noted first, so that a purge that is cut short still leaves its trace.
        asked: dict[str, Any] = {
            "of_a_patient": bool(purge.patient),
            "before": purge.before and purge.before.isoformat(),
        }
        with database.write() as connection:
            trail.add(
                connection, "purged", caller.actor, **asked, predictions=predictions.count(connection, conditions)
            )
            if purge.patient and not purge.before:
                calibrations.forget_patient(connection, self._store.labelled_patient_hash(purge.patient))
            if purge.before and not purge.patient:
                requests.forget_before(connection, purge.before)
        # Jobs go first, since a case's job that ended meanwhile would add its answer to the record.
        ended = {field: self._purge_jobs(kind, purge.before, patient_hash) for kind, field in _PURGED_KINDS.items()}
        # In small transactions, so that predictions can be recorded between them.
        while True:
            with database.write() as connection:
                total += (deleted := predictions.delete_some(connection, conditions, _ROWS_AT_ONCE))
            if not deleted:
                break
        database.drop_deleted()
        return Purged(predictions=total, **ended)

    def _purge_jobs(self, kind: str, before: datetime | None, patient_hash: str | None) -> int:
        with self._store.database.write() as connection:
            if patient_hash and not before:
                jobs.cancel_all_of(connection, kind, patient_hash)
            ids = jobs.ended(connection, kind, before, patient_hash)
        for id in ids:
            # The files go first, so that a purge that is cut short finds the job again.
            result_files.delete(self._store.results, id)
            with self._store.database.write() as connection:
                monitoring.forget_units(connection, jobs.delete(connection, id))
        return len(ids)


def _find(connection: Connection, id: str, caller: Caller) -> RecordedPrediction:
    return _with_outcomes(connection, [visible_row(connection, id, caller)])[0]


def visible_row(connection: Connection, id: str, caller: Caller) -> RowMapping:
    rows = predictions.newest_first(connection, predictions.matching(id=id, key_id=caller.confined_to), 1)
    if not rows:
        raise NotFound("No prediction has that id, or it is another key's. Use the `id` of an answer that you got.")
    return rows[0]


def _with_outcomes(connection: Connection, rows: Sequence[RowMapping]) -> list[RecordedPrediction]:
    recorded = {
        row["id"]: RecordedPrediction(
            **dict(Prediction.model_validate_json(row["answer"])),
            **{column: row[column] for column in ("created_at", "image_hash", "key_id")},
            **{f"{name}_code": (row[f"{name}_hash"] or "")[:_CODE_LENGTH] or None for name in ("patient", "reference")},
            outcomes=[],
        )
        for row in rows
    }
    for row in outcomes.of_predictions(connection, recorded):
        recorded[row["prediction_id"]].outcomes.append(Outcome.model_validate(row))
    return list(recorded.values())
