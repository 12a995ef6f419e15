"""What routes ask for. All of it is settled before a request's body is read."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from coverset.api.loopback import require_local
from coverset.catalog.loaded_model import LoadedModel
from coverset.service.access import LOCAL, Caller
from coverset.service.wiring import Service
from coverset.store.uploads import Upload

bearer = HTTPBearer(
    scheme_name="key",
    description="From `coverset keys create`, or a token from the sign-in provider.",
    auto_error=False,
)


async def _service(request: Request) -> Service:
    service: Service = request.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
ModelName = Annotated[str, Path(examples=["blood-cells"])]
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]


def identify(request: Request, credentials: Credentials) -> Caller:
    return admit(request, request.state.service.access.identify(credentials and credentials.credentials))


def admit(request: Request, caller: Caller | None) -> Caller:
    if caller is None:
        require_local(request)
    return caller or LOCAL


AnyCaller = Annotated[Caller, Depends(identify)]


async def _admin(caller: AnyCaller) -> Caller:
    caller.require_admin()
    return caller


def _model(service: TheService, caller: AnyCaller, model: ModelName) -> LoadedModel:
    return service.models.get(model)


def _upload(service: TheService, caller: AnyCaller) -> Iterator[Upload]:
    with service.admission.uploads.take(), service.jobs.new_upload() as upload:
        yield upload


Admin = Annotated[Caller, Depends(_admin)]
TheModel = Annotated[LoadedModel, Depends(_model)]
NewUpload = Annotated[Upload, Depends(_upload, scope="function")]
