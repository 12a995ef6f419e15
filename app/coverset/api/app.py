"""Builds the application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from coverset import __version__, console
from coverset.api import idempotency, problems
from coverset.api.grouping import Grouped
from coverset.api.observing import Observing
from coverset.api.predictors import look_up
from coverset.api.routes import (
    calibrations,
    cases,
    health,
    jobs,
    messages,
    models,
    people,
    predictions,
    record,
    results,
    slides,
    validations,
)
from coverset.api.shedding import Shedding
from coverset.cores import core_count
from coverset.inference.loop import isolating_errors
from coverset.inference.runner import GROUP_SIZE
from coverset.service.wiring import Service

_MOST_TOGETHER = 256


def create_app(service: Service | None) -> FastAPI:
    """Without a service, the application is good only for its schema."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        assert service is not None
        answer, record = service.predictions.answer, service.predictions.record
        yield {
            "service": service,
            "look_up": Grouped(partial(look_up, service), _MOST_TOGETHER, threads=2),
            "answer": Grouped(partial(isolating_errors, answer), GROUP_SIZE, core_count() + 1, service.team),
            # One commit takes whatever has gathered, so a slow disk adds delay but doesn't cap the rate.
            "record": Grouped(partial(isolating_errors, record), _MOST_TOGETHER, threads=1),
        }

    app = FastAPIOffline(
        title="Coverset",
        summary="Sets of diagnoses for pathology images, with a coverage guarantee for every class.",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # FastAPI's own telemetry would hand exceptions' messages to any exporter in the process.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Observing)
    if service:
        app.add_middleware(Shedding, service=service)
    problems.install(app)
    for resource in (
        predictions,
        record,
        slides,
        cases,
        results,
        messages,
        models,
        calibrations,
        validations,
        jobs,
        people,
    ):
        app.include_router(resource.router, prefix="/v1", responses=problems.responses(401, 403, 404, 422, 500, 503))
    app.include_router(health.router)
    if can_sign_in := bool(service and service.access.provider):
        from coverset.api.routes import sign_in

        app.include_router(sign_in.router, prefix="/v1")
    console.mount(app, can_sign_in)
    generate = app.openapi
    app.openapi = cache(lambda: _with_idempotency_keys(_with_named_bodies(generate())))  # type: ignore[method-assign]
    return app


def _with_idempotency_keys(schema: dict[str, Any]) -> dict[str, Any]:
    for operation in (path["post"] for path in schema["paths"].values() if "post" in path):
        operation.setdefault("parameters", []).append(idempotency.PARAMETER)
    return schema


def _with_named_bodies(schema: dict[str, Any]) -> dict[str, Any]:
    """Move the forms among the components, so that generated clients give them their own short names."""
    for operation in (each for path in schema["paths"].values() for each in path.values() if "requestBody" in each):
        for content in operation["requestBody"]["content"].values():
            name = content["schema"]["title"]
            schema["components"]["schemas"][name] = content["schema"]
            content["schema"] = {"$ref": f"#/components/schemas/{name}"}
    return schema
