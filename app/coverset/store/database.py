"""Connections, transactions and migrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, exc

from coverset.errors import StoreUnavailable


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.IntegrityError, exc.ProgrammingError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            raise StoreUnavailable(
                "The database can't be used, and nothing was recorded. Check that it is there and that its disk has "
                "room, then try again."
            ) from error

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that runs alone, so what it reads still holds when it commits."""
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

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
