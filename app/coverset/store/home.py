"""The store as a whole: a folder, its database and its secret."""

import hmac
import secrets
import shutil
from pathlib import Path

from filelock import FileLock
from sqlalchemy import inspect, select

from coverset.durable import write_private
from coverset.errors import StoreUnavailable
from coverset.store import sqlite
from coverset.store.database import Database, migrate
from coverset.store.postgres import postgres_engine
from coverset.store.tables import secret_checks

SECRET_FILE = "secret"


class Store:
    """Opens a store, making or migrating it as needed."""

    def __init__(self, folder: Path, database_url: str | None = None) -> None:
        self.folder = folder.resolve()
        self.uploads = self.folder / "uploads"
        self.faults = self.folder / "faults"
        # Every kind of job keeps its result files here.
        self.results = self.folder / "slides"
        for path in (self.folder, self.uploads, self.faults, self.results):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        engine = postgres_engine(database_url) if database_url else sqlite.sqlite_engine(self.folder / sqlite.FILE_NAME)
        self.database = Database(engine)
        try:
            with FileLock(self.folder / "open.lock", fallback_to_soft=False):
                self._prepare_database()
                self._load_secret()
        except BaseException:
            self.database.close()
            raise

    def _prepare_database(self) -> None:
        used_before = (self.folder / SECRET_FILE).exists()
        if self.database.is_sqlite and not used_before:
            (self.folder / sqlite.FILE_NAME).touch(mode=0o600)
        with self.database.write() as connection:
            # Starting afresh would silently drop the lab's calibrations and keys.
            if used_before and not inspect(connection).has_table(secret_checks.name):
                raise StoreUnavailable(
                    "The store's database is empty. Restore a backup, use a new COVERSET_STORE or, to go from SQLite "
                    "to PostgreSQL, run `coverset move-store`."
                )
            migrate(connection)

    def _load_secret(self) -> None:
        # The secret stays outside the database, so that a copy of the database alone can't be searched for ids.
        path = self.folder / SECRET_FILE
        with self.database.write() as connection:
            check = connection.scalar(select(secret_checks.c.digest))
            if check is None and not path.exists():
                write_private(path, secrets.token_hex(32).encode())
            self.secret = path.read_bytes().strip() if path.exists() else b""
            if check is None:
                connection.execute(secret_checks.insert().values(digest=self.keyed_hash("check", "")))
            elif check != self.keyed_hash("check", ""):
                raise StoreUnavailable(f"The store's file '{SECRET_FILE}' is missing or another store's. Restore it.")

    def keyed_hash(self, purpose: str, text: str) -> str:
        return hmac.digest(self.secret, f"{purpose}:{text}".encode(), "sha256").hex()

    def subject_hashes(self, patient: str | None, reference: str | None) -> dict[str, str | None]:
        """The columns that say whose a row is. `reference` is an accession number."""
        given = {"patient": patient, "reference": reference}
        return {f"{name}_hash": self.keyed_hash(name, text) if text else None for name, text in given.items()}

    def labelled_patient_hash(self, patient: str) -> str:
        """For a calibration's patients, whose ids are compared as a model's are: in any case."""
        return self.keyed_hash("labelled patient", patient.casefold())

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def close(self) -> None:
        self.database.close()
