"""A bundle's engines on this machine, and which of them reproduces a calibration's control images."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from weakref import WeakValueDictionary

import numpy as np

from coverset.errors import DamagedBundle, ModelFailure, NotCalibrated, UnreadableImage
from coverset.images import prepare
from coverset.inference.controls import Controls
from coverset.inference.engine import Engine, Logits
from coverset.inference.engines import engine_loaders, is_exact
from coverset.inference.gpu import gpu_problem
from coverset.inference.runner import BatchedEngine, Runner
from coverset.model.bundle import Bundle
from coverset.model.case_head import pool
from coverset.model.loading import Loading
from coverset.model.tuning import Tuning

# With larger weights than DeiT-B's, a pass on the processor would hold up a GPU's calibration for too long.
_MOST_BYTES_FOR_BOTH = 400 << 20

_REMEDY = "Calibrate again, or activate a calibration made for this pipeline."

# Models that differ only in their heads share their engines, for as long as any of them is loaded.
_LOADED: WeakValueDictionary[object, BatchedEngine] = WeakValueDictionary()
# One at a time, also because torch can capture only one CUDA graph at a time in a process.
_STARTING = threading.Lock()


class Engines:
    """Loads each engine when it is first needed, and passes over one that fails to load."""

    def __init__(
        self, bundle: Bundle, on_batch: Callable[[int], None] = lambda size: None, tuning: Tuning | None = None
    ) -> None:
        self.bundle = bundle
        self.tuning = tuning or Tuning.of(bundle)
        self._on_batch = on_batch
        loaders = engine_loaders(bundle, self.tuning.plan, bf16=self.tuning.bf16)
        self._runners = {name: Loading(bundle.name, partial(self._start, name, load)) for name, load in loaders.items()}
        self.names = list(loaders)
        self.plan = self.tuning.plan.digest.hex() if self.tuning.plan else None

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
        if not is_exact(name):
            batched.require_finite()
        return Runner(batched, self.bundle.head, self._on_batch)

    def _working(self, wanted: Callable[[str], object] = bool) -> Iterator[str]:
        failure, found = None, False
        for engine in filter(wanted, self.names):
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
        """The fastest engine, the fastest for replicas without a GPU, and fp32 for wherever neither is reproduced."""
        names = [self.fastest(), next(self._working(is_exact))]
        if len(self.bundle.weights) <= _MOST_BYTES_FOR_BOTH:
            with suppress(DamagedBundle):
                names[1:1] = islice(self._working(lambda name: not (name.startswith("cuda") or is_exact(name))), 1)
        return list(dict.fromkeys(names))

    def control_logits(self, engine: str, controls: Sequence[bytes]) -> Logits:
        """For a model of whole cases, each control is a case."""
        outputs = self.runner(engine).run([prepare(each, self.bundle.config.preprocessing) for each in controls])
        if (head := self.bundle.case_head) is None:
            return outputs.logits
        features = head.features(outputs.logits, outputs.embeddings)
        return head.logits(np.stack([pool(each[None], head.draws) for each in features]))

    def match(self, fingerprint: str, images: Sequence[bytes], stored: Controls) -> tuple[str, str]:
        """The fastest engine that scores the control images as one of the `stored` ones did, and that one's name."""
        if fingerprint != self.bundle.fingerprint:
            self.fastest()  # If the weights don't load, raise that instead.
            raise NotCalibrated(f"The weights, classes or preprocessing have changed since this calibration. {_REMEDY}")
        unused = {name for name, each in self._runners.items() if not each.loaded}
        try:
            engine, recorded = self._first_match(cache(partial(self.control_logits, controls=images)), stored)
            unused.discard(engine)
        except (UnreadableImage, StopIteration):
            raise NotCalibrated(
                f"No decoder and engine here reproduce this calibration's control images. {_REMEDY}"
            ) from None
        finally:
            for name in unused:
                self._runners[name].forget()
        return engine, recorded

    def _first_match(self, logits: Callable[[str], Logits], stored: Controls) -> tuple[str, str]:
        def recorded(engine: str) -> str | None:
            try:
                logits(engine)
            except ModelFailure:
                # Sixteen bits can overflow where fp32 doesn't.
                if is_exact(engine):
                    raise
                self._runners[engine].fail("An engine failed on the control images.")
                return None
            if same := stored.reproduced(logits(engine)):
                return same
            near = stored.candidate(engine, self.plan)
            if near and stored.differs_by_rounding(engine, near, logits(engine)):
                return near if any(stored.reproduced(logits(each)) for each in self._working(is_exact)) else None
            return None

        return next((engine, name) for engine in self._working() if (name := recorded(engine)))

    def note_on(self, engine: str) -> str | None:
        """Why a faster engine than this one isn't serving."""
        notes = [gpu_problem()]
        if (fastest := self.names[0]) != engine and self._runners[fastest].has_failed:
            notes.append(f"The faster engine, {fastest}, failed to load or to run. See the log.")
        elif fastest != engine:
            notes.append(
                f"The faster engine, {fastest}, doesn't reproduce this calibration. Calibrate again to use it."
            )
        return " ".join(filter(None, notes)) or None

    @property
    def has_failures(self) -> bool:
        return any(each.has_failed for each in self._runners.values())

    def is_healthy(self) -> bool:
        return all(runner.batched.is_healthy() for each in self._runners.values() if (runner := each.loaded))
