"""Queries on who did what. An entry commits with the deed, and never holds a patient's id or a hash of one."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, func, select

from coverset.store.tables import trail, trail_targets

Action = Literal[
    "model_made",
    "model_tuned",
    "model_retired",
    "model_restored",
    "calibration_made",
    "calibration_activated",
    "validated",
    "job_cancelled",
    "outcome_entered",
    "outcome_corrected",
    "exported",
    "results_deleted",
    "purged",
    "key_made",
    "key_revoked",
]
_OF_A_PATIENT = ("job_cancelled", "outcome_entered", "outcome_corrected", "exported", "results_deleted")
_TARGET = func.coalesce(trail.c.target, trail_targets.c.target)
# `command` is a user of the system, and `local` a program on the machine while there are no keys.
ActorKind = Literal["key", "person", "command", "local"]


class Actor(NamedTuple):
    kind: ActorKind
    name: str
    key_id: str | None = None


def add(
    connection: Connection,
    action: Action,
    actor: Actor,
    model: str | None = None,
    target: str | None = None,
    **details: object,
) -> None:
    apart = target is not None and action in _OF_A_PATIENT
    row = {"action": action, "actor": actor._asdict(), "model": model, "details": details}
    number = connection.scalar(trail.insert().values(**row, target=None if apart else target).returning(trail.c.number))
    if apart:
        connection.execute(trail_targets.insert().values(number=number, target=target))


def forget_targets(connection: Connection, ids: Sequence[str]) -> None:
    """The entries stay, but no longer say whose answer they were about."""
    connection.execute(trail_targets.delete().where(trail_targets.c.target.in_(ids)))


def newest_first(
    connection: Connection,
    limit: int,
    cursor: int | None,
    since: datetime | None,
    before: datetime | None,
    target: str | None,
    **equal: str | None,
) -> Sequence[RowMapping]:
    conditions: list[ColumnElement[bool]] = [
        *(trail.c[name] == value for name, value in equal.items() if value is not None),
        *([_TARGET.in_([target])] if target else []),
        *([trail.c.created_at >= since] if since else []),
        *([trail.c.created_at < before] if before else []),
        *([trail.c.number < cursor] if cursor else []),
    ]
    columns = (_TARGET.label("target") if each is trail.c.target else each for each in trail.c)
    statement = select(*columns).select_from(trail.outerjoin(trail_targets)).where(*conditions)
    return connection.execute(statement.order_by(trail.c.number.desc()).limit(limit)).mappings().all()
