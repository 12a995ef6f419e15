"""Queries on the record of predictions."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

from sqlalchemy import Connection, RowMapping, select

from coverset.store.tables import predictions

_INSERT = predictions.insert()


class Entry(TypedDict):
    id: str
    model: str
    calibration_id: str
    image_hash: str
    patient_hash: str | None
    reference_hash: str | None
    decision: str
    answer: str
    key_id: str | None
    created_at: datetime


def add(connection: Connection, entries: Sequence[Entry]) -> None:
    connection.execute(_INSERT, entries)


def find(connection: Connection, id: str) -> RowMapping | None:
    return connection.execute(select(predictions).where(predictions.c.id == id)).mappings().first()
