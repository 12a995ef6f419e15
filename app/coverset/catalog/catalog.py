"""The served models: each loaded once, until its files change."""

import shutil
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from coverset.catalog.folders import bundle_path, bundle_version, model_names, new_bundle_path
from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import NotFound
from coverset.model.bundle import PENDING_FILE
from coverset.model.loading import Loading
from coverset.store import jobs, retirements
from coverset.store.database import Database


class Catalog:
    def __init__(self, folders: Sequence[Path], database: Database, load: Callable[[Path], LoadedModel]) -> None:
        self._folders = [folder.resolve() for folder in folders]
        self._database = database
        self._load = load
        self._loaded: dict[str, tuple[object, Loading[LoadedModel]]] = {}
        self._lock = threading.Lock()

    def names(self, *, retired: bool = False) -> list[str]:
        """Those that are served or, with `retired`, all."""
        self._settle_pending()
        with self._database.read() as connection:
            every, gone = model_names(self._folders), retirements.models(connection)
        with self._lock:
            self._loaded = {name: each for name, each in self._loaded.items() if name in every and name not in gone}
        return [name for name in every if retired or name not in gone]

    def get(self, name: str) -> LoadedModel:
        try:
            path = bundle_path(self._folders, name)
        except NotFound:
            self._settle_pending()
            path = bundle_path(self._folders, name)
        version = bundle_version(path)
        with self._lock:
            if name not in self._loaded or self._loaded[name][0] != version:
                self._loaded[name] = version, Loading(name, partial(self._load, path))
            loading = self._loaded[name][1]
        return loading.get()

    def new_path(self, name: str) -> Path:
        self._settle_pending()
        return new_bundle_path(self._folders[0], name)

    def discard_pending(self, job_id: str) -> None:
        """Remove what an earlier attempt at this job left."""
        self._settle_pending(job_id)

    def _settle_pending(self, abandoned: str | None = None) -> None:
        """A bundle that a job wrote is shown from the commit that stores its calibration and the job's success."""
        for marker in self._folders[0].glob(f"*/{PENDING_FILE}"):
            # Another process may settle it meanwhile.
            with suppress(FileNotFoundError), self._database.read() as connection:
                job = jobs.find(connection, marker.read_text())
                if job and job["status"] == "succeeded":
                    marker.unlink()
                elif job and (job["finished_at"] or job["id"] == abandoned):
                    shutil.rmtree(marker.parent.rename(marker.parent.with_name(f".discarded-{uuid.uuid4().hex}")))
