"""Describing the models, and whether the service is ready to answer with them."""

import threading

import structlog

from coverset.calibration.thresholds import without_guarantee
from coverset.catalog.catalog import Catalog
from coverset.errors import DamagedBundle, NotCalibrated, Retired, Unavailable
from coverset.schemas.models import LastValidation, Model, Readiness
from coverset.schemas.problems import problem_from
from coverset.service.access import Caller
from coverset.store import requests, retirements, trail, validations
from coverset.store.database import Database

log = structlog.get_logger()


class Models:
    def __init__(self, catalog: Catalog, database: Database) -> None:
        self._database = database
        self.names, self.get = catalog.names, catalog.get
        self.warm = threading.Event()

    def describe(self, name: str) -> Model:
        try:
            config = (model := self.get(name)).config
            described = Model(
                name=name,
                status="ready",
                classes=list(config.classes),
                level=config.level,
                architecture=config.architecture,
                input_size=[3, config.preprocessing.height, config.preprocessing.width],
                tile_microns=config.tile_microns,
                fingerprint=model.bundle.fingerprint,
            )
            try:
                model.calibrations.require_in_use()
                active, described.engine = model.fitted()
                described.engine_note = model.engines.note_on(described.engine)
                described.calibration = model.calibrations.get(active.id)
                if alarms := model.calibrations.alarms(active.id):
                    described.alarms = list(alarms)
                    described.calibration.classes = without_guarantee(described.calibration.classes)
                described.validation = self._last_validation(active.id)
                described.checks_scope = active.scope_check.can_flag
            except NotCalibrated as error:
                described.status = "retired" if isinstance(error, Retired) else "not_calibrated"
                described.problem = str(error)
        except DamagedBundle as error:
            return Model(name=name, status="damaged", problem=str(error))
        return described

    def _last_validation(self, calibration_id: str) -> LastValidation | None:
        with self._database.read() as connection:
            return next(map(LastValidation.model_validate, validations.newest_first(connection, calibration_id)), None)

    def describe_all(self, *, retired: bool = False) -> list[Model]:
        return [self.describe(name) for name in self.names(retired=retired)]

    def set_retired(self, name: str, retired: bool, caller: Caller) -> Model:
        if name not in self.names(retired=True):
            self.get(name)  # Raises the usual error.
        with self._database.write() as connection:
            if requests.claim(connection, caller.request) and retired != retirements.has(connection, name):
                trail.add(connection, "model_retired" if retired else "model_restored", caller.actor, name)
                if retired:
                    retirements.add(connection, name, caller.key_id)
                else:
                    retirements.remove(connection, name)
        return self.describe(name)

    def warm_up(self) -> None:
        for name in [] if self.warm.is_set() else self.names():
            try:
                model = self.describe(name)
            except Exception as error:
                log.error("model not loaded", model=name, problem=problem_from(error).detail)
            else:
                problem = model.problem or model.engine_note
                write = log.warning if problem else log.info
                write("model loaded", model=name, status=model.status, engine=model.engine, problem=problem)
        self.warm.set()

    def readiness(self) -> Readiness:
        if not self.warm.is_set():
            raise Unavailable("The models are still loading. Try again shortly.")
        models = self.describe_all()
        sound = [model.name for model in models if model.status != "damaged"]
        # A backbone runs nothing, so its health must not hide the failure of the models that do.
        answering = [model.name for model in models if model.classes and model.name in sound]
        if not any(self.get(name).engines.is_healthy() for name in answering or sound):
            raise Unavailable("No model can run. See /v1/models and the log.")
        return Readiness(status="ready", damaged_models=len(models) - len(sound))
