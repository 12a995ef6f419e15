"""Queries on jobs. This table is the truth about them: the queue only wakes workers."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, RowMapping, func, select

from coverset.store import trail
from coverset.store.tables import jobs, now
from coverset.store.trail import Actor

_UNFINISHED = jobs.c.status.in_(["queued", "running"])
# A job's notes lie beside its options, in the same JSON. No option's name starts with an underscore.
_NOTES = "_notes"


def add(
    connection: Connection,
    *,
    id: str,
    kind: str,
    model: str,
    options: dict[str, Any],
    actor: Actor,
    request_hash: str | None,
    patient_hash: str | None,
    reference_hash: str | None,
    notes: Sequence[str] = (),
) -> None:
    options = options | {_NOTES: list(notes)} if notes else options
    who = {"key_id": actor.key_id, "actor": actor._asdict(), "request_hash": request_hash}
    whose = {"patient_hash": patient_hash, "reference_hash": reference_hash}
    connection.execute(jobs.insert().values(id=id, kind=kind, model=model, options=options, **who, **whose))


def made_by(connection: Connection, request_hash: str) -> str | None:
    id: str | None = connection.scalar(select(jobs.c.id).where(jobs.c.request_hash == request_hash))
    return id


def notes_apart(row: RowMapping) -> dict[str, Any]:
    """The row, with `options` and `notes` as they were given."""
    options = dict(row["options"])
    return {**row, "notes": options.pop(_NOTES, []), "options": options}


def find(connection: Connection, id: str) -> RowMapping | None:
    return connection.execute(select(jobs).where(jobs.c.id == id)).mappings().first()


def newest_first(
    connection: Connection,
    limit: int,
    offset: int,
    key_id: str | None,
    shared_kinds: Sequence[str],
    **equal: str | None,
) -> Sequence[RowMapping]:
    """A `key_id` sees only its own jobs, and those of the shared kinds. Filters that are None don't apply."""
    statement = select(jobs).where(*(jobs.c[name] == value for name, value in equal.items() if value is not None))
    if key_id:
        statement = statement.where(jobs.c.kind.in_(shared_kinds) | (jobs.c.key_id == key_id))
    return connection.execute(statement.order_by(jobs.c.created_at.desc()).limit(limit).offset(offset)).mappings().all()


def unfinished(connection: Connection, **equal: str) -> Sequence[str]:
    return connection.scalars(select(jobs.c.id).where(_UNFINISHED).filter_by(**equal).order_by(jobs.c.created_at)).all()


def succeeded(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(jobs.c.id).where(jobs.c.status == "succeeded")).all()


def claim(connection: Connection, id: str) -> Mapping[str, Any] | None:
    """Start a new attempt, which makes any earlier one powerless."""
    statement = jobs.update().where(jobs.c.id == id, _UNFINISHED).values(status="running", attempts=jobs.c.attempts + 1)
    row = connection.execute(statement.returning(jobs)).mappings().first()
    return None if row is None else notes_apart(row)


def update(connection: Connection, id: str, attempt: int, **values: Any) -> bool:
    """Change a job, unless it was cancelled or another attempt has taken it."""
    statement = jobs.update().where(jobs.c.id == id, jobs.c.status == "running", jobs.c.attempts == attempt)
    return connection.execute(statement.values(values)).rowcount == 1


def cancel(connection: Connection, id: str) -> None:
    connection.execute(jobs.update().where(jobs.c.id == id, _UNFINISHED).values(status="cancelled", finished_at=now()))


def cancel_all_of(connection: Connection, kind: str, patient_hash: str) -> None:
    theirs = select(jobs.c.id).where(jobs.c.kind == kind, jobs.c.patient_hash == patient_hash, _UNFINISHED)
    for id in connection.scalars(theirs).all():
        cancel(connection, id)


def ended(connection: Connection, kind: str, before: datetime | None, patient_hash: str | None) -> Sequence[str]:
    statement = select(jobs.c.id).where(jobs.c.kind == kind, ~_UNFINISHED)
    if before:
        statement = statement.where(jobs.c.created_at < before)
    if patient_hash:
        statement = statement.where(jobs.c.patient_hash == patient_hash)
    return connection.scalars(statement).all()


def delete(connection: Connection, id: str) -> Sequence[str | None]:
    """Return the hash of its patient or, failing that, of its reference."""
    trail.forget_targets(connection, [id])
    unit = func.coalesce(jobs.c.patient_hash, jobs.c.reference_hash)
    return connection.scalars(jobs.delete().where(jobs.c.id == id).returning(unit)).all()
