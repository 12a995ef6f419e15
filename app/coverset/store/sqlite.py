"""SQLite, set up so that an acknowledged write is on disk."""

import sqlite3
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry

from coverset.errors import StoreUnavailable

FILE_NAME = "coverset.db"


def sqlite_engine(path: Path) -> Engine:
    """Open an existing file. Transactions are the caller's to begin."""

    def file_identity() -> int:
        try:
            return path.stat().st_ino
        except FileNotFoundError:
            raise StoreUnavailable(f"The store's {FILE_NAME} is missing. Put it back, or restore a backup.") from None

    def connect() -> sqlite3.Connection:
        file_identity()
        return sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)

    engine = create_engine(URL.create("sqlite", database=str(path)), creator=connect, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, entry: ConnectionPoolEntry) -> None:
        entry.info["file"] = file_identity()
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "checkout")
    def check_file(connection: sqlite3.Connection, entry: ConnectionPoolEntry, proxy: object) -> None:
        # An open connection would go on writing to a deleted file without complaint.
        if entry.info["file"] != file_identity():
            raise DisconnectionError

    return engine
