"""A bundle's engines on this machine, and which of them reproduces a calibration's control images."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from coverset.errors import DamagedBundle, NotCalibrated, UnreadableImage
from coverset.images import prepare
from coverset.inference.engine import Engine, Logits
from coverset.inference.engines import engine_loaders, is_exact
from coverset.inference.runner import BatchedEngine, Runner
from coverset.model.bundle import Bundle
from coverset.model.case_head import pool
from coverset.model.loading import Loading
from coverset.model.tuning import Tuning

# The most that a control's logit may differ from the stored one. benchmarks/numerics.py measures what that admits.
TOLERANCE = 2e-4

# Models that differ only in their heads share their engines, for as long as any of them is loaded.
_LOADED: WeakValueDictionary[object, BatchedEngine] = WeakValueDictionary()
_STARTING = threading.Lock()


class Engines:
    """Loads each engine when it is first needed, and passes over one that fails to load."""

    def __init__(
        self, bundle: Bundle, on_batch: Callable[[int], None] = lambda size: None, tuning: Tuning | None = None
    ) -> None:
        self.bundle = bundle
        self.tuning = tuning or Tuning.of(bundle)
        self._on_batch = on_batch
        loaders = engine_loaders(bundle, self.tuning.plan)
        self._runners = {name: Loading(bundle.name, partial(self._start, name, load)) for name, load in loaders.items()}
        self.names = list(loaders)

    def runner(self, engine: str) -> Runner:
        return self._runners[engine].get()

    def _start(self, name: str, load: Callable[[], Engine]) -> Runner:
        config, plan = self.bundle.config, None if is_exact(name) else self.tuning.plan
        network = replace(
            config, classes=config.network_classes, base_classes=None, image_classes=None, tile_microns=None
        )
        key = name, network.to_bytes(), hashlib.sha256(self.bundle.weights).digest(), plan and plan.digest
        with _STARTING:
            if (batched := _LOADED.get(key)) is None:
                batched = _LOADED[key] = BatchedEngine(load(), config.preprocessing)
        return Runner(batched, self.bundle.head, self._on_batch)

    def _working(self, *, exact: bool = False) -> Iterator[str]:
        failure, found = None, False
        for engine in filter(is_exact, self.names) if exact else self.names:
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
    def for_calibration(self) -> list[str]:
        """The fastest engine, and plain fp32 for wherever that one can't be reproduced."""
        return list(dict.fromkeys([self.fastest(), next(self._working(exact=True))]))

    def control_logits(self, engine: str, controls: Sequence[bytes]) -> Logits:
        """For a model of whole cases, each control is a case."""
        outputs = self.runner(engine).run([prepare(each, self.bundle.config.preprocessing) for each in controls])
        if (head := self.bundle.case_head) is None:
            return outputs.logits
        features = head.features(outputs.logits, outputs.embeddings)
        return head.logits(np.stack([pool(each[None], head.draws) for each in features]))

    def match(self, fingerprint: str, controls: Sequence[bytes], stored: Mapping[str, Logits]) -> tuple[str, str]:
        """The fastest engine that reproduces one of the `stored` sets of the controls' logits, and that set's name."""
        remedy = "Calibrate again, or activate a calibration made for this pipeline."
        engines = self._working()
        if fingerprint != self.bundle.fingerprint:
            next(engines)  # If the weights don't load, raise that instead.
            raise NotCalibrated(f"The weights, classes or preprocessing have changed since this calibration. {remedy}")
        for engine in engines:
            try:
                logits = self.control_logits(engine, controls)
            except UnreadableImage:
                break
            gaps = {name: np.abs(logits - expected).max() for name, expected in stored.items()}
            if gaps[nearest := min(gaps, key=gaps.__getitem__)] <= TOLERANCE:
                return engine, nearest
        raise NotCalibrated(f"No decoder and engine here reproduce this calibration's control images. {remedy}")

    def is_healthy(self) -> bool:
        return all(each.loaded.batched.is_healthy() for each in self._runners.values() if each.loaded)
