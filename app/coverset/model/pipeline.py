"""A bundle with its engines, and the test of whether a calibration belongs to them."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from coverset.errors import NotCalibrated, UnreadableImage
from coverset.images import Limits, prepare
from coverset.model.bundle import Bundle, damaged
from coverset.model.engine import REFERENCE_ENGINE, Logits, engine_names, load_engine
from coverset.model.evidence import EngineOutputs, Evidence
from coverset.model.runner import Runner

# The most that a control's logit may differ from the stored one.
TOLERANCE = 1e-3


class Pipeline:
    """Loads each engine when it is first needed."""

    def __init__(self, bundle: Bundle, cache: Path, on_batch: Callable[[int], None] = lambda size: None) -> None:
        self.bundle = bundle
        self.engines = engine_names(bundle)
        self._cache = cache
        self._on_batch = on_batch
        self._runners: dict[str, Runner] = {}
        self._loading = threading.Lock()

    def runner(self, engine: str) -> Runner:
        if engine not in self._runners:
            with self._loading:
                if engine not in self._runners:
                    self._runners[engine] = self._load(engine)
        return self._runners[engine]

    def _load(self, name: str) -> Runner:
        engine = load_engine(name, self.bundle, self._cache)
        try:
            return Runner(engine, self.bundle.config.preprocessing, self._on_batch)
        except (RuntimeError, AssertionError) as error:
            raise damaged(self.bundle.name, error) from error

    @property
    def calibrating_engines(self) -> list[str]:
        """The fastest engine, and plain fp32 for wherever that one can't be reproduced."""
        return list(dict.fromkeys([self.engines[0], REFERENCE_ENGINE]))

    def control_logits(self, engine: str, controls: Sequence[bytes]) -> Logits:
        images = [prepare(control, self.bundle.config.preprocessing, Limits()) for control in controls]
        return np.stack([self.runner(engine).logits(image.pixels) for image in images])

    def match(self, evidence: Evidence) -> tuple[str, EngineOutputs]:
        """The fastest engine that reproduces a stored set of controls, and the outputs stored with that set."""
        remedy = "Calibrate again, or activate a calibration made for this pipeline."
        if evidence.fingerprint != self.bundle.fingerprint:
            raise NotCalibrated(f"The weights, classes or preprocessing have changed since this calibration. {remedy}")
        for engine in self.engines:
            try:
                controls = self.control_logits(engine, evidence.controls)
            except UnreadableImage:
                break
            for outputs in evidence.outputs.values():
                if np.abs(controls - outputs.controls).max() <= TOLERANCE:
                    return engine, outputs
        raise NotCalibrated(f"No decoder and engine here reproduce this calibration's control images. {remedy}")

    def is_healthy(self) -> bool:
        return all(runner.is_healthy() for runner in list(self._runners.values()))
