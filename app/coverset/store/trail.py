"""Queries on who did what. An entry commits with the deed, and never holds a patient's id or a hash of one."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection, RowMapping, select

from coverset.store.tables import trail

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
    row = {"action": action, "actor": actor._asdict(), "model": model, "target": target, "details": details}
    connection.execute(trail.insert().values(row))


def newest_first(
    connection: Connection,
    limit: int,
    cursor: int | None,
    since: datetime | None,
    before: datetime | None,
    **equal: str | None,
) -> Sequence[RowMapping]:
    conditions = [
        *(trail.c[name] == value for name, value in equal.items() if value is not None),
        *([trail.c.created_at >= since] if since else []),
        *([trail.c.created_at < before] if before else []),
        *([trail.c.number < cursor] if cursor else []),
    ]
    statement = select(trail).where(*conditions).order_by(trail.c.number.desc()).limit(limit)
    return connection.execute(statement).mappings().all()
