"""Queries on calibrations, which are never deleted, and on their activations."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, bindparam, select

from coverset.store import trail
from coverset.store.tables import activations, calibration_patients, calibrations
from coverset.store.trail import Actor

_WITHOUT_DATA = select(*(column for column in calibrations.c if column is not calibrations.c.evidence))
_LAST_ACTIVATED = (
    select(calibrations.c.id, calibrations.c.source)
    .join(activations)
    .where(activations.c.model == bindparam("model"))
    .order_by(activations.c.id.desc())
    .limit(1)
)


def add(
    connection: Connection,
    *,
    id: str,
    model: str,
    source: str,
    fingerprint: str,
    summary: dict[str, Any],
    data: bytes,
    key_id: str | None,
) -> None:
    row = {"id": id, "model": model, "source": source, "fingerprint": fingerprint, "key_id": key_id}
    connection.execute(calibrations.insert().values(**row, summary=summary, evidence=data))


def find(connection: Connection, model: str, id: str) -> RowMapping | None:
    statement = _WITHOUT_DATA.where(calibrations.c.model == model, calibrations.c.id == id)
    return connection.execute(statement).mappings().first()


def refresh(connection: Connection, id: str, summary: dict[str, Any], data: bytes) -> None:
    connection.execute(calibrations.update().where(calibrations.c.id == id).values(summary=summary, evidence=data))


def newest_first(connection: Connection, model: str, source: str | None = None) -> Sequence[RowMapping]:
    statement = _WITHOUT_DATA.where(calibrations.c.model == model).order_by(calibrations.c.created_at.desc())
    return (
        connection.execute(statement.where(calibrations.c.source == source) if source else statement).mappings().all()
    )


def data(connection: Connection, id: str) -> bytes:
    content: bytes = connection.execute(select(calibrations.c.evidence).where(calibrations.c.id == id)).scalar_one()
    return content


def activate(connection: Connection, model: str, id: str, actor: Actor) -> None:
    connection.execute(activations.insert().values(model=model, calibration_id=id, key_id=actor.key_id))
    trail.add(connection, "calibration_activated", actor, model, id)


def add_patients(connection: Connection, id: str, hashes: Iterable[str]) -> None:
    if rows := [{"calibration_id": id, "patient_hash": each} for each in set(hashes)]:
        connection.execute(calibration_patients.insert(), rows)


def patients(connection: Connection, id: str) -> set[str]:
    return set(connection.scalars(select(calibration_patients.c.patient_hash).filter_by(calibration_id=id)))


def forget_patient(connection: Connection, patient_hash: str) -> None:
    connection.execute(calibration_patients.delete().filter_by(patient_hash=patient_hash))


def active_upload(connection: Connection, model: str) -> str | None:
    """The id of the lab's own active calibration. Without one, the bundle's reference calibration applies."""
    last = connection.execute(_LAST_ACTIVATED, {"model": model}).first()
    return last.id if last and last.source == "uploaded" else None


def activations_of(connection: Connection, id: str) -> Sequence[RowMapping]:
    statement = select(activations).where(activations.c.calibration_id == id).order_by(activations.c.id)
    return connection.execute(statement).mappings().all()
