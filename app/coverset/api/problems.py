"""Sends every error as a problem document."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from coverset.errors import CoversetError
from coverset.schemas.options import invalid_options
from coverset.schemas.problems import Problem, problem_from

MEDIA_TYPE = "application/problem+json"

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
_MEANINGS = {
    401: "A key or a sign-in is needed.",
    403: "The caller's role, or the request's Host or Origin, is not allowed.",
    404: "There is no such thing.",
    408: "The upload stalled.",
    409: "The present state doesn't allow it, as when a model has no usable calibration.",
    413: "The upload is past a limit.",
    422: "An option or a file can't be used.",
    500: "The model or the service failed.",
    503: "The service is busy or its store is unavailable. `Retry-After` says when to try again.",
}


def responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Declare a route's errors."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def respond(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers or _HEADERS.get(problem.status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(CoversetError)
    async def foreseen(request: Request, error: CoversetError) -> Response:
        return respond(problem_from(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return respond(problem_from(invalid_options(error.errors())))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        detail = "No route has this method and path. /docs lists them."
        return respond(Problem.of(error.status_code, detail, "NoRoute"), error.headers)
