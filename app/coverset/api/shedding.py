"""Turns single images away at the door when there is no room, so that a flood leaves the event loop its time."""

from contextlib import ExitStack

from starlette.types import ASGIApp, Receive, Scope, Send

from coverset.api.problems import respond
from coverset.errors import Overloaded
from coverset.schemas.problems import problem_from
from coverset.service.wiring import Service


class Shedding:
    """It comes before routing, keys and logs, which would make a refusal cost several times as much."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._places = service.admission.images
        self._refusal = respond(problem_from(self._places.refusal()))
        self._refusals = service.metrics.latency.labels("predict", self._refusal.status_code)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST" or not scope["path"].endswith("/predictions"):
            await self._app(scope, receive, send)
            return
        with ExitStack() as place:
            try:
                place.enter_context(self._places.take())
            except Overloaded:
                self._refusals.observe(0)
                await self._refusal(scope, receive, send)
            else:
                await self._app(scope, receive, send)
