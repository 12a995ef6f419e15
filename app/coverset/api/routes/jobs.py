"""Work that outlasts its request."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from coverset.api.dependencies import AnyCaller, TheService
from coverset.api.idempotency import keyed
from coverset.api.problems import responses
from coverset.service.jobs import Job, JobSearch

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.get("")
def list_jobs(service: TheService, caller: AnyCaller, search: Annotated[JobSearch, Query()]) -> list[Job]:
    """Newest first. A key with the role `predict` sees no other key's slides or cases."""
    return service.jobs.newest_first(search, caller)


@router.get("/{id}")
def get_job(service: TheService, caller: AnyCaller, id: str) -> Job:
    """Poll this until the status is `succeeded`, `failed` or `cancelled`."""
    return service.jobs.get(id, caller)


@router.post("/{id}/cancel", responses=responses(409))
def cancel_job(request: Request, service: TheService, caller: AnyCaller, id: str) -> Job:
    """Stop a job and delete its upload. Another key's job needs an admin."""
    return service.jobs.cancel(id, keyed(request, caller))
