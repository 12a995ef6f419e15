from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coverset.errors import StoreUnavailable
from coverset.store.home import Store
from coverset.store.tables import metadata


def test_the_migrations_build_the_tables(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as store, store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_store_is_private_and_its_hashes_are_its_own(tmp_path):
    with closing(Store(tmp_path / "a")) as first, closing(Store(tmp_path / "b")) as second:
        assert first.keyed_hash("patient", "7") != second.keyed_hash("patient", "7")
    assert {(tmp_path / "a" / name).stat().st_mode & 0o077 for name in ("", "secret", "coverset.db")} == {0}


@pytest.mark.parametrize("lost", ["secret", "coverset.db"])
def test_half_a_store_is_not_started_afresh(tmp_path, lost):
    Store(tmp_path).close()
    (tmp_path / lost).unlink()

    with pytest.raises(StoreUnavailable, match="missing"):
        Store(tmp_path)


def test_a_store_from_a_later_version_is_refused(tmp_path, database_url):
    with closing(Store(tmp_path, database_url)) as store, store.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(StoreUnavailable, match="newer version"):
        Store(tmp_path, database_url)
