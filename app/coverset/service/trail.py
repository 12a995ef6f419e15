"""Reading who did what, and noting deeds that have no transaction of their own."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from coverset.schemas.options import Moment
from coverset.schemas.people import Who
from coverset.service.access import Caller
from coverset.store import trail
from coverset.store.database import Database
from coverset.store.trail import Action


class AuditSearch(BaseModel):
    """Times without a zone are in UTC."""

    model_config = ConfigDict(extra="forbid")

    action: Action | None = None
    model: str | None = Field(None, max_length=64)
    target: str | None = Field(None, max_length=64)
    since: Moment | None = None
    before: Moment | None = None
    limit: int = Field(100, ge=1, le=1000)
    cursor: int | None = Field(None, ge=1, lt=2**63, description="The last page's `next_cursor`.")


class AuditEntry(BaseModel):
    number: int
    created_at: datetime
    action: Action
    actor: Who
    model: str | None
    target: str | None = Field(description="The id of the calibration, job, prediction or key.")
    details: dict[str, Any]


class AuditPage(BaseModel):
    results: list[AuditEntry] = Field(description="Newest first.")
    next_cursor: int | None


class Trail:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(
        self, action: Action, caller: Caller, model: str | None = None, target: str | None = None, **details: object
    ) -> None:
        with self._database.write() as connection:
            trail.add(connection, action, caller.actor, model, target, **details)

    def search(self, search: AuditSearch) -> AuditPage:
        with self._database.read() as connection:
            rows = trail.newest_first(connection, search.limit + 1, **search.model_dump(exclude={"limit"}))
        results = [AuditEntry.model_validate(row) for row in rows[: search.limit]]
        return AuditPage(results=results, next_cursor=results[-1].number if len(rows) > search.limit else None)
