"""Probes and metrics."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from coverset.api.dependencies import AnyCaller, TheService
from coverset.api.problems import responses
from coverset.errors import Unavailable
from coverset.schemas.models import Readiness

router = APIRouter(tags=["health"])


class Liveness(BaseModel):
    status: Literal["live"]


@router.get("/health/live", responses=responses(503))
async def live(service: TheService) -> Liveness:
    """Answers 200 unless only starting the service again can mend it."""
    if service.team.total("lost_gpu"):
        raise Unavailable("The GPU has stopped working. Start the service again.")
    return Liveness(status="live")


@router.get("/health/ready", responses=responses(503))
def ready(service: TheService) -> Readiness:
    """Answers 200 when the store can be used and a model can run."""
    service.team.require_started()
    service.admission.require_disk(0)
    service.admission.count_jobs()
    return service.models.readiness()


@router.get("/metrics", response_class=PlainTextResponse, responses=responses(401, 403, 503))
def metrics(service: TheService, caller: AnyCaller) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
