"""Errors as RFC 9457 problem documents."""

import errno
from http import HTTPStatus

import structlog
from pydantic import BaseModel, Field

from coverset import errors

log = structlog.get_logger()

_STATUSES: dict[type, int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Stalled: 408,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.CoversetError: 500,
    errors.Unavailable: 503,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str = Field(examples=["Conflict"])
    status: int = Field(examples=[409])
    detail: str = Field(description="The cause and the remedy.")
    code: str = Field(description="The kind of error, for programs.", examples=["NotCalibrated"])
    faults: list[errors.Fault] = Field([], description="A calibration's faulty rows. For admins, and for a day.")

    @classmethod
    def of(cls, status: int, detail: str, code: str) -> "Problem":
        return cls(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code)


def problem_from(error: Exception) -> Problem:
    """Describe any error. An unforeseen one is logged, and its own message, which could hold anything, is dropped."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        error = errors.StoreUnavailable("The store's disk is full, and nothing was kept. Make room, then try again.")
    status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
    if status == 500 or isinstance(error, errors.StoreUnavailable):
        log.error("failure", error=error)
    if not isinstance(error, errors.CoversetError):
        return Problem.of(500, "Coverset failed unexpectedly. Try again, and see its log if it goes on.", "Unexpected")
    problem = Problem.of(status, str(error), type(error).__name__)
    if isinstance(error, errors.FaultyRows):
        problem.faults = list(error.faults)
    return problem
