"""Wires the use cases to one store and one folder of models."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import structlog

from coverset.errors import DamagedBundle, InvalidInput, NotCalibrated, NotFound, StoreUnavailable, Unavailable
from coverset.service.access import Access, Caller
from coverset.service.admission import Places, require_disk
from coverset.service.answers import Job, Model, Readiness, RecordedPrediction
from coverset.service.calibrating import Calibrations, Save
from coverset.service.catalog import Catalog
from coverset.service.jobs import Jobs
from coverset.service.logs import configure_logs
from coverset.service.metrics import Metrics
from coverset.service.monitoring import Monitor
from coverset.service.options import CalibrationOptions
from coverset.service.predicting import Predictions
from coverset.service.problems import problem_from
from coverset.service.record import Diagnosis, Record
from coverset.service.served import ServedModel
from coverset.service.settings import Settings
from coverset.service.slides.jobs import Slides, run_slide
from coverset.service.worker import Attempt, Worker
from coverset.store import copying
from coverset.store.home import SECRET_FILE, Store
from coverset.store.uploads import Upload

log = structlog.get_logger()

_WATCH_SECONDS = 1


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = store = Store(
            settings.store, settings.database_url.get_secret_value() if settings.database_url else None
        )
        self.metrics = Metrics()
        self.access = Access(store)
        self.models = Catalog(settings.model_folders, partial(ServedModel, store=store, metrics=self.metrics))
        self.predictions = Predictions(store, settings.limits, self.metrics)
        self.record = Record(store)
        self.monitor = Monitor(store)
        self.calibrations = Calibrations(store, settings.limits)
        run_slide_job = partial(run_slide, store, self.models, settings.limits)
        self._worker = Worker(store, {"calibration": self._run_calibration, "slide": run_slide_job})
        self.jobs = Jobs(store, self._worker, settings.max_queued_jobs)
        self.slides = Slides(store, self.jobs)
        self.image_places = Places(settings.max_queued_images, "COVERSET_MAX_QUEUED_IMAGES")
        self.upload_places = Places(settings.max_queued_uploads, "COVERSET_MAX_QUEUED_UPLOADS")
        self._watcher = threading.Thread(target=self._watch_models, name="models", daemon=True)
        self._warm, self._closing = threading.Event(), threading.Event()
        self.metrics.queued.labels("images").set_function(lambda: self.image_places.taken)
        self.metrics.queued.labels("uploads").set_function(lambda: self.upload_places.taken)
        self.metrics.queued.labels("jobs").set_function(self._count_jobs)

    def start(self) -> None:
        """In the background: load the models, keep their alarms up to date and, unless told not to, run jobs."""
        self._watcher.start()
        if self.settings.run_jobs:
            self.start_jobs()

    def start_jobs(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._closing.set()
        self._worker.stop(self.settings.shutdown_seconds)
        if self._watcher.is_alive():
            self._watcher.join()
        self.store.close()

    def describe_model(self, name: str) -> Model:
        try:
            model = self.models.get(name)
            config = model.bundle.config
            described = Model(
                name=name,
                status="ready",
                classes=list(config.classes),
                architecture=config.architecture,
                input_size=[3, config.preprocessing.height, config.preprocessing.width],
                tile_microns=config.tile_microns,
                fingerprint=model.bundle.fingerprint,
            )
            try:
                active = model.active()
                described.engine, described.calibration = active.engine, self.calibrations.get(model, active.id)
                described.checks_scope = active.judge.checks_scope
            except NotCalibrated as error:
                described.status, described.problem = "not_calibrated", str(error)
        except DamagedBundle as error:
            return Model(name=name, status="damaged", problem=str(error))
        return described

    def describe_models(self) -> list[Model]:
        return [self.describe_model(name) for name in self.models.names()]

    def readiness(self) -> Readiness:
        if not self._warm.is_set():
            raise Unavailable("The models are still loading. Try again shortly.")
        self.require_disk(0)
        self.jobs.count_unfinished()
        models = self.describe_models()
        sound = [model.name for model in models if model.status != "damaged"]
        if not any(self.models.get(name).pipeline.is_healthy() for name in sound):
            raise Unavailable("No model can run. See /v1/models and the log.")
        return Readiness(status="ready", damaged_models=len(models) - len(sound))

    def require_disk(self, incoming: int) -> None:
        require_disk(self.store, incoming, self.settings.min_free_disk)

    def submit_calibration(
        self, model: ServedModel, upload: Upload, options: CalibrationOptions, caller: Caller
    ) -> Job:
        self.calibrations.check_upload(model, upload, options)
        return self.jobs.accept("calibration", model.name, options, upload, caller)

    def add_outcome(self, id: str, diagnosis: Diagnosis, caller: Caller) -> RecordedPrediction:
        found, changed = self.record.add_outcome(id, diagnosis, caller)
        # The new outcome, and the one that it corrects. A calibration that can no longer serve needs no alarm.
        for outcome in found.outcomes[-2:] if changed else []:
            if outcome.audited and outcome.label:
                with suppress(NotFound, NotCalibrated, DamagedBundle):
                    model, lost = self.models.get(found.model), outcome is not found.outcomes[-1]
                    self.monitor.check_outcomes(model, model.bound(found.calibration.id), outcome.label, lost=lost)
        return found

    def back_up(self, target: Path) -> None:
        copying.back_up(self.store, target)

    def _run_calibration(self, attempt: Attempt) -> Save:
        model, options = self.models.get(attempt.model), CalibrationOptions(**attempt.options)
        with self.calibrations.open_upload(model, attempt.upload, lambda: attempt.report(0, 1)) as labelled:
            return self.calibrations.prepare(model, labelled, options, attempt.key_id, attempt.report)

    def _count_jobs(self) -> float:
        try:
            return self.jobs.count_unfinished()
        except StoreUnavailable:
            return float("nan")

    def _watch_models(self) -> None:
        self._warm_up()
        self._warm.set()
        while not self._closing.wait(_WATCH_SECONDS):
            for name in self.models.names():
                try:
                    self._check_alarms(name)
                except (NotFound, NotCalibrated, Unavailable):
                    pass  # Readiness and /v1/models report these.
                except Exception as error:
                    log.error("alarms not checked", model=name, error=error)

    def _check_alarms(self, name: str) -> None:
        calibration = self.models.get(name).active()
        self.monitor.check_inputs(calibration)
        by_outcomes = [alarm.label is not None for alarm in calibration.alarms()]
        self.metrics.alarms.labels(name, "inputs").set(by_outcomes.count(False))
        self.metrics.alarms.labels(name, "outcomes").set(by_outcomes.count(True))

    def _warm_up(self) -> None:
        for name in self.models.names():
            try:
                model = self.describe_model(name)
            except Exception as error:
                log.error("model not loaded", model=name, problem=problem_from(error).detail)
            else:
                write = log.info if model.status == "ready" else log.warning
                write("model loaded", model=name, status=model.status, engine=model.engine, problem=model.problem)


@contextmanager
def open_service(*, existing: bool = False) -> Iterator[Service]:
    """The service as the environment configures it. With `existing`, a new store is not made."""
    settings = Settings()
    configure_logs(settings.log_level)
    if existing:
        _require_store(settings)
    elif not (settings.store / SECRET_FILE).exists():
        # In the wrong folder, a command would otherwise seem to work while the service saw none of it.
        log.warning("making a new store: set COVERSET_STORE if you meant another", folder=str(settings.store.resolve()))
    with closing(Service(settings)) as service:
        yield service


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
