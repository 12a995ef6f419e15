"""Finds the caller and the predictor for the busiest routes, in as little time as it can."""

from collections.abc import Callable, Coroutine
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from coverset.api.dependencies import Credentials, ModelName, admit, bearer, identify
from coverset.catalog.loaded_model import Predictor
from coverset.schemas.options import PredictionOptions
from coverset.service.access import Caller
from coverset.service.wiring import Service

_MOST_QUERIES = 256
_parsed_queries: dict[bytes, PredictionOptions] = {}


async def _predictor(
    request: Request, credentials: Credentials, model: ModelName, options: Annotated[PredictionOptions, Query()]
) -> tuple[Predictor, Caller]:
    if credentials and request.state.service.access.is_sign_in(credentials.credentials):
        # Waiting for the provider in the shared step would hold up the instruments too.
        await run_in_threadpool(identify, request, credentials)
    # One step, since each nested dependency would cost the busiest route another change of thread.
    found: tuple[Predictor, Caller] = await request.state.look_up((request, credentials, model, options))
    if len(_parsed_queries) < _MOST_QUERIES:
        _parsed_queries[request.scope["query_string"]] = options
    return found


PredictorAndCaller = Annotated[tuple[Predictor, Caller], Depends(_predictor)]


class ImageRoute(APIRoute):
    """For an endpoint of a request and a `PredictorAndCaller`. FastAPI parses each different query only once.

    Its parsing of the parameters takes a third of the event loop's time.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        parsing, endpoint = super().get_route_handler(), self.endpoint

        async def handle(request: Request) -> Response:
            if (options := _parsed_queries.get(request.scope["query_string"])) is None:
                return await parsing(request)
            found = await _predictor(request, await bearer(request), request.path_params["model"], options)
            response: Response = await endpoint(request, found)
            return response

        return handle


def look_up(
    service: Service, requests: list[tuple[Request, Credentials, str, PredictionOptions]]
) -> list[tuple[Predictor, Caller] | Exception]:
    """Requests that wait together share what the store says, which is read after they all arrived."""
    callers = cache(service.access.identify)
    predictors = cache(lambda model, options: service.models.get(model).predictor(options))
    results: list[tuple[Predictor, Caller] | Exception] = []
    for request, credentials, model, options in requests:
        try:
            caller = admit(request, callers(credentials and credentials.credentials))
            results.append((predictors(model, options), caller))
        except Exception as error:
            results.append(error)
    return results
