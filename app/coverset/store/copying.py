"""Copies a whole store: to a backup, or from SQLite to PostgreSQL."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, func, inspect, select
from sqlalchemy.exc import OperationalError

from coverset.durable import write_private
from coverset.errors import Conflict, StoreUnavailable
from coverset.store import jobs, result_files, sqlite
from coverset.store.database import Database, migrate
from coverset.store.home import SECRET_FILE, Store
from coverset.store.postgres import postgres_engine
from coverset.store.tables import calibrations, metadata


def back_up(store: Store, target: Path) -> None:
    """Write a consistent copy while the service runs. It is itself a store, on SQLite."""
    if target.exists() and any(target.iterdir()):
        raise Conflict("The backup's folder is not empty. Name a new one.")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    (target / sqlite.FILE_NAME).touch(mode=0o600)
    # With the secret there first, a copy that was cut short is refused rather than taken for a new store.
    write_private(target / SECRET_FILE, store.secret)
    with closing(Database(sqlite.sqlite_engine(target / sqlite.FILE_NAME))) as copy, copy.write() as connection:
        _copy_tables(store.database, connection)
        for id in jobs.succeeded(connection):
            result_files.copy(store.results, id, target / store.results.name)


def move_to_postgres(store: Store, url: str) -> dict[str, int]:
    """Return each table's count of rows. The SQLite file is renamed, so that nothing goes on writing to it."""
    store.database.close()
    with store.database.read() as connection:
        try:
            # This succeeds only for a file's sole connection.
            connection.exec_driver_sql("PRAGMA busy_timeout=0")
            connection.exec_driver_sql("PRAGMA journal_mode=DELETE")
        except OperationalError:
            raise Conflict("The store is in use. Stop the service and its workers first.") from None
    with closing(Database(postgres_engine(url))) as target, target.write() as connection:
        if inspect(connection).has_table(calibrations.name):
            raise Conflict("The PostgreSQL database already holds a store. Name an empty one.")
        counts = _copy_tables(store.database, connection)
        for table in metadata.sorted_tables:
            if (column := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, column.name)
                connection.execute(select(func.setval(sequence, func.max(column))))
    store.database.close()
    path = store.folder / sqlite.FILE_NAME
    path.rename(path.with_suffix(".moved"))
    return counts


def _copy_tables(source: Database, target: Connection) -> dict[str, int]:
    migrate(target)
    counts = {}
    with source.snapshot() as connection:
        for table in metadata.sorted_tables:
            rows_at_once = 1 if table is calibrations else 2000
            rows = connection.execute(select(table).execution_options(yield_per=rows_at_once)).mappings()
            for part in rows.partitions():
                target.execute(table.insert(), [dict(row) for row in part])
            count = select(func.count()).select_from(table)
            counts[table.name] = target.execute(count).scalar_one()
            if counts[table.name] != connection.scalar(count):
                raise StoreUnavailable("The copy differs from the store, so it was discarded. Try again.")
    return counts
