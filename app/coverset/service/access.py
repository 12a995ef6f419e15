"""Keys, and who a caller is."""

import hashlib
import os
import pwd
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel
from sqlalchemy import Connection

from coverset.durable import write_private
from coverset.errors import Forbidden, NotFound, Unauthenticated
from coverset.schemas.people import Role
from coverset.store import keys, trail
from coverset.store.home import Store
from coverset.store.requests import KeyedRequest
from coverset.store.trail import Actor

if TYPE_CHECKING:
    from coverset.service.sign_in import Provider

FIRST_KEY_FILE = "first-key"


class Key(BaseModel):
    id: str
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


@dataclass(frozen=True)
class Caller:
    """`request` is there if they gave an idempotency key."""

    actor: Actor
    role: Role
    request: KeyedRequest | None = None

    @property
    def key_id(self) -> str | None:
        return self.actor.key_id

    @property
    def confined_to(self) -> str | None:
        """The key whose predictions and slides are all that the caller may see. None for those who see all."""
        return self.key_id if self.role == "predict" else None

    def require_admin(self) -> None:
        if self.role != "admin" and self.actor.kind == "person":
            raise Forbidden("This needs the role 'admin'. Ask whoever manages your account.")
        if self.role != "admin":
            raise Forbidden(
                "This needs a key with the role 'admin'. Make one with `coverset keys create --role admin`."
            )


def _system_user() -> str:
    # A container's user may have a number and no name.
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


# Whoever is at the machine: the command line, and loopback while there are no keys.
OWNER = Caller(Actor("command", _system_user()), "admin")
LOCAL = Caller(Actor("local", "a program on this machine"), "admin")


class Access:
    def __init__(self, store: Store, provider: "Provider | None") -> None:
        self._store, self.provider = store, provider

    def is_sign_in(self, token: str | None) -> bool:
        """Whether identifying it may wait for the provider."""
        return bool(self.provider and token and token.count(".") == 2)

    def identify(self, token: str | None) -> Caller | None:
        """The holder of a token, or None while the store has never had a key and nobody can sign in."""
        if self.provider and token and self.is_sign_in(token):
            return self._person(*self.provider.verify(token))
        with self._store.database.read() as connection:
            if token and (key := keys.find_valid(connection, _digest(token))):
                return Caller(Actor("key", key["name"], key["id"]), key["role"])
            if not self.provider and not keys.any_exist(connection):
                return None
        cause = "The key is unknown or revoked." if token else "A key is needed."
        remedy = "Sign in, or send" if self.provider else "Send"
        raise Unauthenticated(f"{cause} {remedy} one from `coverset keys create` as 'Authorization: Bearer KEY'.")

    def _person(self, subject: str, name: str, role: Role) -> Caller:
        id = f"person-{_digest(subject)[:24]}"
        with self._store.database.read() as connection:
            known = keys.find(connection, id)
        if not known or (known["name"], known["role"]) != (name, role):
            with self._store.database.write() as connection:
                keys.note_person(connection, id, name, role)
        return Caller(Actor("person", name, id), role)

    def create(self, name: str, role: Role) -> tuple[str, str]:
        """Return the new key's id and its token, which is not stored."""
        with self._store.database.write() as connection:
            return _add_key(connection, name, role)

    def create_first(self) -> Path | None:
        """If there has never been a key and nobody can sign in, make an admin's and leave it in a private file."""
        path = self._store.folder / FIRST_KEY_FILE
        with self._store.database.write() as connection:
            if self.provider or keys.any_exist(connection):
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
            trail.add(connection, "key_revoked", OWNER.actor, target=id)


def _add_key(connection: Connection, name: str, role: Role) -> tuple[str, str]:
    id, token = secrets.token_hex(6), f"cvs_{secrets.token_urlsafe(32)}"
    keys.add(connection, id=id, digest=_digest(token), name=name, role=role)
    trail.add(connection, "key_made", OWNER.actor, target=id, name=name, role=role)
    return id, token


def _digest(token: str) -> str:
    # Tokens are 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
