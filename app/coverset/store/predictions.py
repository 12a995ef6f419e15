"""Queries on the record of predictions."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, RowMapping, String, cast, func, select

from coverset.store import monitoring, trail
from coverset.store.tables import predictions

_INSERT = predictions.insert()

Condition = ColumnElement[bool]
# A row of the table, by column.
Entry = dict[str, Any]


def add(connection: Connection, entries: Sequence[Entry]) -> None:
    if entries:
        connection.execute(_INSERT, entries)


def answers_to(connection: Connection, request_hashes: Sequence[str]) -> dict[str, str]:
    """Those that are already recorded, as JSON."""
    if not request_hashes:
        return {}
    statement = select(predictions.c.request_hash, predictions.c.answer)
    return dict(connection.execute(statement.where(predictions.c.request_hash.in_(request_hashes))).all())


def of_references(hashes: Collection[str]) -> Condition:
    return predictions.c.reference_hash.in_(hashes)


def matching(
    since: datetime | None = None, before: datetime | None = None, below: int | None = None, **equal: str | None
) -> list[Condition]:
    """Conditions for the arguments that aren't None. `below` is a row's number."""
    columns = predictions.c
    return [
        *(columns[name] == value for name, value in equal.items() if value is not None),
        *([columns.created_at >= since] if since else []),
        *([columns.created_at < before] if before else []),
        *([columns.number < below] if below else []),
    ]


def newest_first(connection: Connection, conditions: Sequence[Condition], limit: int) -> Sequence[RowMapping]:
    statement = select(predictions).where(*conditions).order_by(predictions.c.number.desc()).limit(limit)
    return connection.execute(statement).mappings().all()


def count(connection: Connection, conditions: Sequence[Condition]) -> int:
    return connection.execute(select(func.count()).select_from(predictions).where(*conditions)).scalar_one()


def delete_some(connection: Connection, conditions: Sequence[Condition], limit: int) -> int:
    """Their outcomes go with them."""
    chosen = predictions.c.number.in_(select(predictions.c.number).where(*conditions).limit(limit))
    rows = connection.execute(
        predictions.delete().where(chosen).returning(predictions.c.id, predictions.c.unit_hash)
    ).all()
    monitoring.forget_units(connection, {row.unit_hash for row in rows})
    trail.forget_targets(connection, [row.id for row in rows])
    return len(rows)


def count_by_unit(connection: Connection, calibration_id: str) -> dict[str, int]:
    unit = predictions.c.unit_hash
    statement = select(unit, func.count()).where(predictions.c.calibration_id == calibration_id, unit.is_not(None))
    return dict(connection.execute(statement.group_by(unit)).all())


def count_by_day(connection: Connection, calibration_id: str) -> Sequence[Row[str, str, int, int]]:
    """Rows of day, decision, how many, and how many of those belong to a known unit."""
    columns = predictions.c
    day = func.substr(cast(columns.created_at, String), 1, 10).label("day")
    statement = select(day, columns.decision, func.count(), func.count(columns.unit_hash))
    grouped = statement.where(columns.calibration_id == calibration_id).group_by("day", columns.decision)
    return connection.execute(grouped.order_by("day")).all()
