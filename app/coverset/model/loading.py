"""Loads a part of a model when it is first needed."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from coverset.errors import DamagedBundle, StoreUnavailable
from coverset.model.bundle import damaged

Loaded = TypeVar("Loaded")

logger = logging.getLogger(__name__)

RETRY_SECONDS = 30


class Loading(Generic[Loaded]):
    """A failure is remembered only for a while: its cause, such as a lack of memory, may pass."""

    def __init__(self, model: str, load: Callable[[], Loaded]) -> None:
        self._model = model
        self._load = load
        self._lock = threading.Lock()
        self._failure: tuple[float, str] | None = None
        self.loaded: Loaded | None = None

    def forget(self) -> None:
        """Whoever still holds it keeps it."""
        with self._lock:
            self.loaded = None

    def fail(self, message: str) -> None:
        """For one that loaded, and then turned out not to work."""
        logger.warning("a part of model %s failed to run", self._model)
        with self._lock:
            self.loaded, self._failure = None, (time.monotonic(), message)

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def get(self) -> Loaded:
        with self._lock:
            if self.loaded is not None:
                return self.loaded
            if self._failure and time.monotonic() - self._failure[0] < RETRY_SECONDS:
                raise DamagedBundle(self._failure[1])
            try:
                self.loaded = self._load()
            except StoreUnavailable:
                raise
            except Exception as error:
                logger.warning("a part of model %s failed to load", self._model, exc_info=True)
                reported = error if isinstance(error, DamagedBundle) else damaged(self._model, error)
                self._failure = time.monotonic(), str(reported)
                raise reported from error.__cause__
            self._failure = None
            return self.loaded
