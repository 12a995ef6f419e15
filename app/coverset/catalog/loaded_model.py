"""A model that is ready to serve: its bundle, its engines, and the calibrations that they reproduce."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from coverset.calibration import thresholds
from coverset.calibration.data import CalibrationData
from coverset.calibration.decisions import DecisionRule, FittedCalibration
from coverset.catalog.calibrations import StoredCalibrations
from coverset.errors import InvalidInput, NotCalibrated
from coverset.inference.controls import Controls
from coverset.inference.engine_choice import Engines
from coverset.inference.runner import Runner
from coverset.model.backbones import require_classes
from coverset.model.bundle import CALIBRATION_FILE, Bundle, ModelConfig
from coverset.model.overlap import overlap_notes
from coverset.schemas.options import CalibrationOptions, PredictionOptions
from coverset.store.database import Database

REFIT_SECONDS = 300


class Predictor(NamedTuple):
    """All that it takes to answer a request's images."""

    model: str
    config: ModelConfig
    runner: Runner
    rule: DecisionRule


class LoadedModel:
    def __init__(self, path: Path, database: Database, on_batch: Callable[[int], None] = lambda size: None) -> None:
        self.bundle = Bundle.open(path)
        self.name, self.config = self.bundle.name, self.bundle.config
        self.engines = Engines(self.bundle, on_batch)
        self.calibrations = StoredCalibrations(self.name, database)
        self._fitting = lru_cache(64)(lambda id: threading.Lock())
        self._fitted = lru_cache(8)(self._fit)
        self._refit_at = math.inf
        if (path / CALIBRATION_FILE).exists():
            self._add_bundled((path / CALIBRATION_FILE).read_bytes())

    def _add_bundled(self, content: bytes) -> None:
        if (data := CalibrationData.from_bytes(content)).fingerprint == self.bundle.fingerprint:
            engine = next((name for name in self.engines.names if name in data.outputs), [*data.outputs][-1])
            data = replace(data, overlap_notes=overlap_notes(self.bundle.path, data.patient_count is not None))
            summary = thresholds.summarise(data, engine, self.config.classes, CalibrationOptions(), "reference")
            self.calibrations.add_bundled(content, summary, data)

    def predictor(
        self, options: PredictionOptions, calibration_id: str | None = None, *, for_cases: bool = False
    ) -> Predictor:
        """Under the active calibration, unless another is named."""
        if self.config.level == "case" and not for_cases:
            raise InvalidInput(
                f"Model '{self.name}' answers only for whole cases. Post a case's images or slides together to "
                f"/v1/models/{self.name}/cases, or run `coverset predict --case`."
            )
        calibration, engine = self.fitted(calibration_id)
        rule = calibration.rule(options, self.calibrations.alarms(calibration.id))
        return Predictor(self.name, self.config, self.engines.runner(engine), rule)

    def fitted(self, id: str | None = None) -> tuple[FittedCalibration, str]:
        """A calibration, by default the active one, and the fastest engine that reproduces it."""
        require_classes(self.bundle)
        id = id or self._active_id()
        if time.monotonic() > self._refit_at:
            self._refit_at = math.inf
            self._fitted.cache_clear()
        # Each id has its own lock, so that fitting one calibration holds up no answer from another.
        with self._fitting(id):
            found = self._fitted(id)
        if isinstance(found, NotCalibrated):
            raise NotCalibrated(str(found))
        return found

    def _active_id(self) -> str:
        if id := self.calibrations.active_now():
            return id
        self.engines.fastest()  # If the weights don't load, raise that instead.
        raise NotCalibrated(
            f"Model '{self.name}' has no calibration that is active. Post labelled images to "
            f"/v1/models/{self.name}/calibrations, or run `coverset calibrate`. If it has a stored one, activate that."
        )

    def _fit(self, id: str) -> tuple[FittedCalibration, str] | NotCalibrated:
        """A lasting refusal is returned rather than raised, so that it is cached too."""
        stored, data = self.calibrations.with_data(id)
        try:
            controls = Controls({name: outputs.controls for name, outputs in data.outputs.items()}, data.plan)
            engine, recorded = self.engines.match(data.fingerprint, data.controls, controls)
        except NotCalibrated as error:
            return error
        finally:
            # An engine may have failed only for lack of memory at that moment.
            if self.engines.has_failures:
                self._refit_at = time.monotonic() + REFIT_SECONDS
        data = replace(data, overlap_notes=overlap_notes(self.bundle.path, stored.patients is not None))
        return FittedCalibration(stored, data, recorded, self.engines.tuning.scope), engine
