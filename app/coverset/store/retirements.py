"""Queries on the models that are no longer served."""

from sqlalchemy import Connection, bindparam, select

from coverset.store.tables import retirements

_FIND = select(retirements.c.model).where(retirements.c.model == bindparam("model"))


def has(connection: Connection, model: str) -> bool:
    return connection.scalar(_FIND, {"model": model}) is not None


def models(connection: Connection) -> set[str]:
    return set(connection.scalars(select(retirements.c.model)))


def add(connection: Connection, model: str, key_id: str | None) -> None:
    connection.execute(retirements.insert().values(model=model, key_id=key_id))


def remove(connection: Connection, model: str) -> None:
    connection.execute(retirements.delete().where(retirements.c.model == model))
