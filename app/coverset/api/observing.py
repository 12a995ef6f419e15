"""Gives each request an id, a log line and a timing, and turns unforeseen errors into problems."""

import re
import time
import uuid

import structlog
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coverset.api.problems import respond
from coverset.schemas.problems import problem_from

log = structlog.get_logger()

# A caller's id is kept only in a shape that can't be a name or an accession number.
_TRACE_ID = re.compile(r"[0-9a-fA-F-]{32,36}")
_CLIENT_LEFT = 499
_FIXED_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cache-control", b"no-store"),
]


class Observing:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _TRACE_ID.fullmatch(given) else uuid.uuid4().hex
        started, status = time.perf_counter(), _CLIENT_LEFT

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_FIXED_HEADERS, (b"x-request-id", request_id.encode())]
            await send(message)

        with structlog.contextvars.bound_contextvars(request_id=request_id):
            try:
                await self._app(scope, receive, send_with_headers)
            except ClientDisconnect:
                pass
            except Exception as error:
                response = respond(problem_from(error))
                if status == _CLIENT_LEFT:
                    await response(scope, receive, send_with_headers)
            # The operation stands in for the path and query, which are the user's text.
            operation, seconds = getattr(scope.get("route"), "name", "none"), time.perf_counter() - started
            scope["state"]["service"].metrics.latency.labels(operation, status).observe(seconds)
            write = log.debug if status == 200 and operation in ("live", "ready", "metrics") else log.info
            write("request", operation=operation, status=status, ms=round(1000 * seconds, 1))
