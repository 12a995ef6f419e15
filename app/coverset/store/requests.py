"""Queries on idempotency keys. A key commits with its work, so a crash can't part them."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from coverset.errors import KeyReused
from coverset.store.tables import requests, watched


class KeyedRequest(NamedTuple):
    """Keyed hashes: of the caller and their idempotency key, and of all that they sent with it."""

    request_hash: str
    content_hash: str

    def part(self, place: int) -> str:
        return f"{self.request_hash}:{place}"


def was_seen(connection: Connection, request: KeyedRequest) -> bool:
    first = connection.scalar(select(requests.c.content_hash).where(requests.c.request_hash == request.request_hash))
    if first not in (None, request.content_hash):
        raise KeyReused("This Idempotency-Key came before with another request. Give each new request a new key.")
    return first is not None


def claim(connection: Connection, request: KeyedRequest | None) -> bool:
    """Whether this is the first time that it came."""
    if request is None:
        return True
    if is_first := not was_seen(connection, request):
        connection.execute(requests.insert().values(request._asdict()))
    return is_first


def forget_before(connection: Connection, before: datetime) -> None:
    connection.execute(requests.delete().where(requests.c.created_at < before))


def is_watched(connection: Connection, item_hash: str) -> bool:
    return connection.scalar(select(watched).where(watched.c.item_hash == item_hash)) is not None


def add_watched(connection: Connection, item_hash: str) -> None:
    if not is_watched(connection, item_hash):
        connection.execute(watched.insert().values(item_hash=item_hash))
