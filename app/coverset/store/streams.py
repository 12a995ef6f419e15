"""Queries on how suspect each key's recent images are, under a reference calibration."""

from sqlalchemy import Connection, bindparam, select

from coverset.store.tables import streams

_WHOSE = streams.c.calibration_id == bindparam("calibration"), streams.c.key_id == bindparam("key")
_READ, _UPDATE = select(streams.c.odds).where(*_WHOSE), streams.update().where(*_WHOSE)


def odds(connection: Connection, calibration_id: str, key_id: str) -> float | None:
    found: float | None = connection.scalar(_READ, {"calibration": calibration_id, "key": key_id})
    return found


def save(connection: Connection, calibration_id: str, key_id: str, odds: float) -> None:
    if not connection.execute(_UPDATE, {"calibration": calibration_id, "key": key_id, "odds": odds}).rowcount:
        connection.execute(streams.insert().values(calibration_id=calibration_id, key_id=key_id, odds=odds))
