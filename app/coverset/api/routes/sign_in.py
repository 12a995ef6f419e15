"""The console's way to the provider and back. The service keeps no session: the browser holds its own token."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from coverset.api.dependencies import TheService
from coverset.api.json_bodies import receive_json
from coverset.service.sign_in import Attempt, Grant, Tokens

router = APIRouter(prefix="/sign-in", include_in_schema=False)

# Some providers' refresh tokens are long.
_MOST_BYTES = 1 << 15


class _Start(BaseModel):
    return_to: str


@router.post("")
async def begin_sign_in(request: Request, service: TheService) -> Attempt:
    assert service.access.provider
    return await run_in_threadpool(service.access.provider.begin, (await receive_json(request, _Start)).return_to)


@router.post("/token")
async def finish_sign_in(request: Request, service: TheService) -> Tokens:
    assert service.access.provider
    return await run_in_threadpool(service.access.provider.finish, await receive_json(request, Grant, _MOST_BYTES))
