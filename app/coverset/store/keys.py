"""Queries on access keys."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, bindparam, select

from coverset.store.tables import keys, now

_VALID = select(keys).where(keys.c.digest == bindparam("digest"), keys.c.revoked_at.is_(None))
_IS_KEY = keys.c.digest != keys.c.id
_ANY = select(keys.c.id).limit(1)


def add(connection: Connection, *, id: str, digest: str, name: str, role: str) -> None:
    connection.execute(keys.insert().values(id=id, digest=digest, name=name, role=role))


def note_person(connection: Connection, id: str, name: str, role: str) -> None:
    if not connection.execute(keys.update().where(keys.c.id == id).values(name=name, role=role)).rowcount:
        add(connection, id=id, digest=id, name=name, role=role)


def find(connection: Connection, id: str) -> RowMapping | None:
    return connection.execute(select(keys).where(keys.c.id == id)).mappings().first()


def find_valid(connection: Connection, digest: str) -> RowMapping | None:
    return connection.execute(_VALID, {"digest": digest}).mappings().first()


def any_exist(connection: Connection) -> bool:
    """Revoked keys count, so that revoking the last one doesn't open the service."""
    return connection.scalar(_ANY) is not None


def list_all(connection: Connection) -> Sequence[RowMapping]:
    return connection.execute(select(keys).where(_IS_KEY).order_by(keys.c.created_at)).mappings().all()


def revoke(connection: Connection, id: str) -> bool:
    statement = keys.update().where(keys.c.id == id, _IS_KEY, keys.c.revoked_at.is_(None)).values(revoked_at=now())
    return connection.execute(statement).rowcount == 1
