"""Queries on validations, which are never deleted."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, select

from coverset.store.tables import validations


def add(connection: Connection, job_id: str, calibration_id: str, passed: bool) -> None:
    connection.execute(validations.insert().values(job_id=job_id, calibration_id=calibration_id, passed=passed))


def newest_first(connection: Connection, calibration_id: str) -> Sequence[RowMapping]:
    statement = select(validations).where(validations.c.calibration_id == calibration_id)
    return connection.execute(statement.order_by(validations.c.created_at.desc())).mappings().all()
