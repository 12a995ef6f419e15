"""Connections, transactions and migrations."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import Connection, Engine, exc

from coverset.errors import InvalidInput, StoreUnavailable

_TAKE_WRITE_LOCK = "SELECT pg_advisory_xact_lock(hashtext('coverset'))"


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_sqlite = engine.dialect.name == "sqlite"
        # SQLite's own waiting is a loop of sleeps, so writers queue here instead: threads, and then processes.
        self._writing = threading.Lock()
        self.turn_to_write: Callable[[], AbstractContextManager[None]] = nullcontext

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.IntegrityError, exc.ProgrammingError):
            raise
        except exc.DataError as error:
            raise InvalidInput("A value holds a character that can't be stored, such as NUL. Remove it.") from error
        except (exc.DBAPIError, exc.TimeoutError) as error:
            raise StoreUnavailable(
                "The database can't be used, and nothing was recorded. Check that it is there and that its disk has "
                "room, then try again."
            ) from error

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that runs alone, so what it reads still holds when it commits."""
        with self._writing, self.read() as connection, self.turn_to_write():
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _TAKE_WRITE_LOCK)
            yield connection
            connection.commit()

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Reads that all see one moment, and hold up no writer."""
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    def drop_deleted(self) -> None:
        """Deleted rows linger in SQLite's log until it is emptied."""
        if self.is_sqlite:
            with self._writing, self.read() as connection, self.turn_to_write():
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()


def migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise StoreUnavailable("A newer version of Coverset wrote this store. Upgrade Coverset to open it.") from error
