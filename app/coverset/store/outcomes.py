"""Queries on final diagnoses. A correction is a further row, so none is ever lost."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, RowMapping, func, select

from coverset.store.tables import keys, outcomes, predictions


def add(connection: Connection, prediction_id: str, label: str | None, audited: bool, key_id: str | None) -> None:
    values = {"prediction_id": prediction_id, "label": label, "audited": audited, "key_id": key_id}
    connection.execute(outcomes.insert().values(values))


def of_predictions(connection: Connection, ids: Iterable[str]) -> Sequence[RowMapping]:
    named = select(outcomes, keys.c.name.label("entered_by")).outerjoin(keys)
    statement = named.where(outcomes.c.prediction_id.in_(ids)).order_by(outcomes.c.number)
    return connection.execute(statement).mappings().all()


def latest(connection: Connection, calibration_id: str, *, audited_as: Sequence[str] = ()) -> Sequence[RowMapping]:
    """Each reviewed prediction's last outcome, in the order that they were first reviewed."""
    number = outcomes.c.number
    span = select(func.min(number).label("first"), func.max(number).label("last")).group_by(outcomes.c.prediction_id)
    spans, record = span.subquery(), predictions.c
    statement = (
        select(outcomes.c.label, outcomes.c.audited, record.answer, record.unit_hash)
        .select_from(spans.join(outcomes, number == spans.c.last).join(predictions))
        .where(
            record.calibration_id == calibration_id,
            *([outcomes.c.audited, outcomes.c.label.in_(audited_as)] if audited_as else []),
        )
        .order_by(spans.c.first)
    )
    return connection.execute(statement).mappings().all()
