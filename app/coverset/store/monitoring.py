"""Queries on what the drift alarms have observed, and on the alarms that have rung."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Insert, Row, RowMapping, Table, bindparam, func, select
from sqlalchemy.dialects import postgresql, sqlite

from coverset.store.tables import alarms, observations


def _unless_present(table: Table) -> dict[str, Insert]:
    return {
        "sqlite": sqlite.insert(table).on_conflict_do_nothing(),
        "postgresql": postgresql.insert(table).on_conflict_do_nothing(),
    }


_OBSERVE, _RING = _unless_present(observations), _unless_present(alarms)
_RINGING = (
    select(func.nullif(alarms.c.label, "").label("label"), alarms.c.raised_at)
    .where(alarms.c.calibration_id == bindparam("id"))
    .order_by(alarms.c.raised_at)
)


class Observation(NamedTuple):
    series: str
    unit_hash: str | None
    likeliest: int
    strangeness: float


def observe(connection: Connection, images: Sequence[Observation]) -> None:
    """Only the first of each unit counts, and none without one."""
    if rows := [each._asdict() for each in images if each.unit_hash]:
        connection.execute(_OBSERVE[connection.dialect.name], rows)


def observed_after(connection: Connection, series: str, number: int, limit: int) -> Sequence[Row[int, float]]:
    columns = observations.c
    statement = select(columns.number, columns.strangeness).order_by(columns.number).limit(limit)
    return connection.execute(statement.where(columns.series == series, columns.number > number)).all()


def forget_units(connection: Connection, unit_hashes: Iterable[str | None]) -> None:
    """Cut observations' links to people. Their numbers stay, so that replaying gives the same alarm."""
    connection.execute(observations.update().where(observations.c.unit_hash.in_(unit_hashes)).values(unit_hash=None))


def ring(connection: Connection, calibration_id: str, label: str) -> None:
    connection.execute(_RING[connection.dialect.name], {"calibration_id": calibration_id, "label": label})


def withdraw(connection: Connection, calibration_id: str, label: str) -> None:
    connection.execute(alarms.delete().where(alarms.c.calibration_id == calibration_id, alarms.c.label == label))


def ringing(connection: Connection, calibration_id: str) -> Sequence[RowMapping]:
    return connection.execute(_RINGING, {"id": calibration_id}).mappings().all()
