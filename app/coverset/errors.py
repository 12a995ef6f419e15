"""Every error that Coverset raises on purpose. A message names the cause and the remedy.

Messages reach logs, the database and other users, so they hold no file name, patient id or uploaded byte.
Only `Fault` may name a file.
"""

from collections.abc import Sequence
from dataclasses import dataclass


class CoversetError(Exception):
    """The root of the tree."""


class InvalidInput(CoversetError, ValueError):
    """An option or a file can't be used as given."""


class KeyReused(InvalidInput):
    """An idempotency key came again, with another request."""


class MissingHeader(InvalidInput):
    """No row of a table names the columns that are needed."""


class UnreadableImage(InvalidInput):
    """The bytes are not one whole image."""


class WholeSlide(UnreadableImage):
    """The file is a whole slide, which would lose its detail if shrunk to one image."""


@dataclass(frozen=True)
class Fault:
    """What is wrong with one file or row of a labelled data set."""

    file: str
    problem: str
    row: int | None = None


class FaultyRows(InvalidInput):
    """A labelled data set fails whole, since dropping its hard images would bias it."""

    def __init__(self, message: str, faults: Sequence[Fault]) -> None:
        super().__init__(message)
        self.faults = tuple(faults)


class TooLarge(CoversetError):
    """An input is past a stated limit."""


class NotFound(CoversetError):
    """No model, calibration, job, prediction or key has that name."""


class Conflict(CoversetError):
    """The request is sound, but the present state doesn't allow it."""


class NotCalibrated(Conflict):
    """The model has no calibration that is valid for its scoring pipeline here."""


class Retired(NotCalibrated):
    """The model is no longer served."""


class Unauthenticated(CoversetError):
    """A key is needed, and none or a wrong one was given."""


class Forbidden(CoversetError):
    """The caller may not do this."""


class Stalled(CoversetError):
    """An upload stopped arriving."""


class Unavailable(CoversetError):
    """The service can't do this now, and the same request may succeed later."""


class Overloaded(Unavailable):
    """Too much work is waiting."""


class StoreUnavailable(Unavailable):
    """The database or the store's disk can't be used."""


class DamagedBundle(Unavailable):
    """A model's files can't be loaded."""


class ModelFailure(CoversetError):
    """The model failed on an image, or its output was not a number."""
