"""Writing an answer for a laboratory system, under no other ids than those that it was sent with."""

from collections.abc import Sequence
from typing import Literal

from pydantic import TypeAdapter

from coverset.errors import Conflict, NotFound
from coverset.exports.findings import Identity, finding
from coverset.exports.messages import MessageFormat
from coverset.schemas.cases import CaseAnswer, CaseCounts
from coverset.schemas.predictions import Prediction
from coverset.service.access import Caller
from coverset.service.record import Whose, visible_row
from coverset.service.trail import Trail
from coverset.store import jobs
from coverset.store.home import Store

Source = Literal["prediction", "job"]

_CASE: TypeAdapter[CaseAnswer | CaseCounts] = TypeAdapter(CaseAnswer | CaseCounts)


class Messages:
    def __init__(self, store: Store, trail: Trail, authority: str | None) -> None:
        self._store, self._trail, self._authority = store, trail, authority

    def write(
        self, source: Source, id: str, format: MessageFormat, whose: Whose, caller: Caller, notes: Sequence[str] = ()
    ) -> str:
        answer: Prediction | CaseCounts
        with self._store.database.read() as connection:
            row = visible_row(connection, id, caller) if source == "prediction" else jobs.find(connection, id)
        if row is None or row.get("kind", "case") != "case" or caller.confined_to not in (None, row["key_id"]):
            raise NotFound("No case's job has that id, or it is another key's. For a slide, post it as a case.")
        if source == "prediction":
            answer, at = Prediction.model_validate_json(row["answer"]), row["created_at"]
        elif row["status"] == "succeeded":
            answer, at = _CASE.validate_python(row["result"]), row["finished_at"]
        else:
            raise Conflict(f"The job's status is '{row['status']}'. Only one that has succeeded has results.")
        for column, given in self._store.subject_hashes(whose.patient, whose.reference).items():
            if given not in (None, row[column]):
                name = column.removesuffix("_hash")
                raise Conflict(f"The answer was not sent with that `{name}`. Check that it is the right one.")
        identity = Identity(whose.patient, whose.reference, self._authority)
        content = format.write(finding(getattr(answer, "id", id), at, answer, identity, notes))
        self._trail.note("exported", caller, answer.model, id, what=format.name)
        return content
