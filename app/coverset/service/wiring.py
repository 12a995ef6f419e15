"""Wires the use cases to one store and one folder of models."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import structlog

from coverset.catalog.catalog import Catalog
from coverset.catalog.loaded_model import LoadedModel
from coverset.errors import InvalidInput, NotFound, StoreUnavailable
from coverset.inference import gpu
from coverset.jobs.worker import Worker
from coverset.service.access import OWNER, Access
from coverset.service.adaptations import Adaptations
from coverset.service.admission import Admission
from coverset.service.calibrations import Calibrations
from coverset.service.cases import Cases
from coverset.service.jobs import Jobs
from coverset.service.logs import configure_logs
from coverset.service.messages import Messages
from coverset.service.metrics import Metrics
from coverset.service.models import Models
from coverset.service.monitoring import Monitor
from coverset.service.predictions import Predictions
from coverset.service.record import Record
from coverset.service.settings import Settings
from coverset.service.slides import Slides
from coverset.service.team import Team
from coverset.service.trail import Trail
from coverset.service.validations import Validations
from coverset.store import copying
from coverset.store.home import SECRET_FILE, Store
from coverset.store.trail import Action

if TYPE_CHECKING:
    from coverset.service.sign_in import Provider

log = structlog.get_logger()

_ALARM_SECONDS = 1


class Service:
    def __init__(self, settings: Settings, team: Team | None = None) -> None:
        self.settings, self.team, limits = settings, team or Team(), settings.limits
        url = settings.database_url.get_secret_value() if settings.database_url else None
        self.store = store = Store(settings.store, url)
        store.database.turn_to_write = self.team.turn_to_write
        self.admission = Admission(store, settings, self.team)
        self.metrics = metrics = Metrics(self.team, self.admission.queued)
        catalog = Catalog(
            settings.model_folders,
            store.database,
            lambda path: LoadedModel(path, store.database, metrics.batch_size.labels(path.name).observe),
        )
        self.access = Access(store, _provider(settings))
        self.trail = trail = Trail(store.database)
        self.models = Models(catalog, store.database)
        self.predictions = Predictions(store, limits, metrics)
        self.monitor = Monitor(store.database, catalog, metrics)
        self.record = Record(store, self.monitor, trail)
        self.worker = Worker(store, catalog, limits)
        self.jobs = Jobs(store, self.worker, trail)
        self.messages = Messages(store, trail, settings.patient_authority)
        self.validations = Validations(self.jobs, limits)
        self.calibrations = Calibrations(store, self.jobs, limits)
        self.adaptations = Adaptations(store.database, catalog, self.jobs, limits)
        self.slides = Slides(store, self.jobs)
        self.cases = Cases(store, self.jobs)
        self._watcher = threading.Thread(target=self._watch_models, name="models", daemon=True)
        self._closing = threading.Event()

    def start(self) -> None:
        """In the background: load the models, keep their alarms up to date and, unless told not to, run jobs."""
        self._watcher.start()
        if self.settings.run_jobs and not self.team.number:
            self.worker.start()

    def close(self) -> None:
        self._closing.set()
        self.worker.stop(self.settings.shutdown_seconds)
        if self._watcher.is_alive():
            self._watcher.join()
        self.store.close()
        self.team.close()

    def _watch_models(self) -> None:
        while not self._closing.is_set():
            # Readiness reports a store that can't be reached.
            with suppress(StoreUnavailable):
                self.models.warm_up()
                if not self.team.number:
                    self.monitor.check_all()
            if gpu.lost.is_set() and not self.team.total("lost_gpu"):
                log.error("the GPU has stopped working, and the service must be started again")
                self.team.add("lost_gpu", 1)
            self._closing.wait(_ALARM_SECONDS)


def _provider(settings: Settings) -> "Provider | None":
    if settings.oidc_issuer is None:
        return None
    from coverset.service.sign_in import Provider

    return Provider(settings)


@contextmanager
def open_service(*, existing: bool = False, team: Team | None = None) -> Iterator[Service]:
    """The service as the environment configures it. With `existing`, a new store is not made."""
    settings = Settings()
    configure_logs(settings.log_level)
    if existing:
        _require_store(settings)
    elif not (settings.store / SECRET_FILE).exists():
        # In the wrong folder, a command would otherwise seem to work while the service saw none of it.
        log.warning("making a new store: set COVERSET_STORE if you meant another", folder=str(settings.store.resolve()))
    with closing(Service(settings, team)) as service:
        yield service


def note_in_trail(action: Action, model: str, **details: Any) -> None:
    """For commands that change a bundle. They need no store, and make none."""
    if (Settings().store / SECRET_FILE).exists():
        with open_service() as service:
            service.trail.note(action, OWNER, model, **details)


def move_store() -> dict[str, int]:
    settings = Settings()
    if settings.database_url is None:
        raise InvalidInput("Set COVERSET_DATABASE_URL to the PostgreSQL database that the store is to move to.")
    _require_store(settings)
    with closing(Store(settings.store)) as store:
        return copying.move_to_postgres(store, settings.database_url.get_secret_value())


def _require_store(settings: Settings) -> None:
    if not (settings.store / SECRET_FILE).exists():
        raise NotFound(f"There is no store in {settings.store}. Set COVERSET_STORE to the service's.")
