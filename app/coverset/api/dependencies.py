"""What routes ask for. All of it is settled before a request's body is read."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from coverset.api.loopback import require_local
from coverset.catalog.loaded_model import LoadedModel, Predictor
from coverset.schemas.options import PredictionOptions
from coverset.service.access import OWNER, Caller
from coverset.service.wiring import Service
from coverset.store.uploads import Upload

_bearer = HTTPBearer(scheme_name="key", description="From `coverset keys create`.", auto_error=False)


async def _service(request: Request) -> Service:
    service: Service = request.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
ModelName = Annotated[str, Path(examples=["blood-cells"])]
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def identify(request: Request, credentials: Credentials) -> Caller:
    caller: Caller | None = request.state.service.access.identify(credentials and credentials.credentials)
    if caller is None:
        require_local(request)
    return caller or OWNER


AnyCaller = Annotated[Caller, Depends(identify)]


async def _admin(caller: AnyCaller) -> Caller:
    caller.require_admin()
    return caller


def _model(service: TheService, caller: AnyCaller, model: ModelName) -> LoadedModel:
    return service.models.get(model)


async def _predictor(
    request: Request, credentials: Credentials, model: ModelName, options: Annotated[PredictionOptions, Query()]
) -> tuple[Predictor, Caller]:
    def look_up() -> tuple[Predictor, Caller]:
        caller = identify(request, credentials)
        return request.state.service.models.get(model).predictor(options), caller

    # One step, since each nested dependency would cost the busiest route another change of thread.
    return await asyncio.get_running_loop().run_in_executor(request.state.lookups, look_up)


def _upload(service: TheService, caller: AnyCaller) -> Iterator[Upload]:
    with service.admission.uploads.take(), service.jobs.new_upload() as upload:
        yield upload


Admin = Annotated[Caller, Depends(_admin)]
TheModel = Annotated[LoadedModel, Depends(_model)]
PredictorAndCaller = Annotated[tuple[Predictor, Caller], Depends(_predictor)]
NewUpload = Annotated[Upload, Depends(_upload, scope="function")]
