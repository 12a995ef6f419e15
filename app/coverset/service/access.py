"""Keys, and who a caller is."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.durable import write_private
from coverset.errors import Forbidden, NotFound, Unauthenticated
from coverset.store import keys
from coverset.store.home import Store

Role = Literal["predict", "admin"]

FIRST_KEY_FILE = "first-key"


class Key(BaseModel):
    id: str
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


@dataclass(frozen=True)
class Caller:
    key_id: str | None
    role: Role

    @property
    def confined_to(self) -> str | None:
        """The key whose predictions and slides are all that the caller may see. None for an admin, who sees all."""
        return None if self.role == "admin" else self.key_id

    def require_admin(self) -> None:
        if self.role != "admin":
            raise Forbidden(
                "This needs a key with the role 'admin'. Make one with `coverset keys create --role admin`."
            )


# Whoever is at the machine: the command line, or loopback while there are no keys.
OWNER = Caller(None, "admin")


class Access:
    def __init__(self, store: Store) -> None:
        self._store = store

    def identify(self, token: str | None) -> Caller | None:
        """The holder of a token, or None while the store has never had a key."""
        with self._store.database.read() as connection:
            if token and (key := keys.find_valid(connection, _digest(token))):
                return Caller(key["id"], key["role"])
            if not keys.any_exist(connection):
                return None
        cause = "The key is unknown or revoked." if token else "A key is needed."
        raise Unauthenticated(f"{cause} Send one from `coverset keys create` as 'Authorization: Bearer KEY'.")

    def create(self, name: str, role: Role) -> tuple[str, str]:
        """Return the new key's id and its token, which is not stored."""
        with self._store.database.write() as connection:
            return _add_key(connection, name, role)

    def create_first(self) -> Path | None:
        """If there has never been a key, make an admin's and leave it in a private file."""
        path = self._store.folder / FIRST_KEY_FILE
        with self._store.database.write() as connection:
            if keys.any_exist(connection):
                return None
            _, token = _add_key(connection, "first", "admin")
            write_private(path, f"{token}\n".encode())
        return path

    def list(self) -> list[Key]:
        with self._store.database.read() as connection:
            return [Key.model_validate(row) for row in keys.list_all(connection)]

    def revoke(self, id: str) -> None:
        with self._store.database.write() as connection:
            if not keys.revoke(connection, id):
                raise NotFound("No key in use has that id. `coverset keys list` shows the ids.")


def _add_key(connection: Connection, name: str, role: Role) -> tuple[str, str]:
    id, token = secrets.token_hex(6), f"cvs_{secrets.token_urlsafe(32)}"
    keys.add(connection, id=id, digest=_digest(token), name=name, role=role)
    return id, token


def _digest(token: str) -> str:
    # Tokens are 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
