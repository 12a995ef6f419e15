"""A bundle with its engines, and the test of whether a calibration belongs to them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from coverset.errors import DamagedBundle, NotCalibrated, UnreadableImage
from coverset.images import prepare
from coverset.model.bundle import Bundle
from coverset.model.engine import Engine, Logits
from coverset.model.engines import engine_loaders, is_exact
from coverset.model.evidence import EngineOutputs, Evidence
from coverset.model.loading import Loading
from coverset.model.runner import Runner
from coverset.model.tuning import Tuning

# The most that a control's logit may differ from the stored one. benchmarks/numerics.py measures what that admits.
TOLERANCE = 2e-4


class Pipeline:
    """Loads each engine when it is first needed, and passes over one that fails to load."""

    def __init__(self, bundle: Bundle, on_batch: Callable[[int], None] = lambda size: None) -> None:
        self.bundle = bundle
        self.tuning = Tuning.of(bundle)
        self._on_batch = on_batch
        loaders = engine_loaders(bundle, self.tuning.plan)
        self._runners = {name: Loading(bundle.name, partial(self._start, load)) for name, load in loaders.items()}
        self.engines = list(loaders)

    def runner(self, engine: str) -> Runner:
        return self._runners[engine].get()

    def _start(self, load: Callable[[], Engine]) -> Runner:
        return Runner(load(), self.bundle.config.preprocessing, self._on_batch)

    def _working(self, *, exact: bool = False) -> Iterator[str]:
        failure, found = None, False
        for engine in filter(is_exact, self.engines) if exact else self.engines:
            try:
                self.runner(engine)
            except DamagedBundle as error:
                failure = error
            else:
                found = True
                yield engine
        if failure and not found:
            raise failure

    def fastest(self) -> str:
        return next(self._working())

    @property
    def calibrating_engines(self) -> list[str]:
        """The fastest engine, and plain fp32 for wherever that one can't be reproduced."""
        return list(dict.fromkeys([self.fastest(), next(self._working(exact=True))]))

    def control_logits(self, engine: str, controls: Sequence[bytes]) -> Logits:
        images = [prepare(control, self.bundle.config.preprocessing) for control in controls]
        return np.stack([self.runner(engine).logits(image.pixels) for image in images])

    def match(self, evidence: Evidence) -> tuple[str, EngineOutputs]:
        """The fastest engine that reproduces a stored set of controls, and the outputs stored with that set."""
        remedy = "Calibrate again, or activate a calibration made for this pipeline."
        engines = self._working()
        if evidence.fingerprint != self.bundle.fingerprint:
            next(engines)  # Weights that don't load are the first thing to mend.
            raise NotCalibrated(f"The weights, classes or preprocessing have changed since this calibration. {remedy}")
        for engine in engines:
            try:
                controls = self.control_logits(engine, evidence.controls)
            except UnreadableImage:
                break
            gaps = {name: np.abs(controls - outputs.controls).max() for name, outputs in evidence.outputs.items()}
            if gaps[nearest := min(gaps, key=gaps.__getitem__)] <= TOLERANCE:
                return engine, evidence.outputs[nearest]
        raise NotCalibrated(f"No decoder and engine here reproduce this calibration's control images. {remedy}")

    def is_healthy(self) -> bool:
        return all(each.loaded.is_healthy() for each in self._runners.values() if each.loaded)
