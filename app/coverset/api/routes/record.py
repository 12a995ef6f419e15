"""The record of predictions, and their final diagnoses."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from coverset.api.dependencies import Admin, AnyCaller, TheService
from coverset.api.json_bodies import json_body, receive_json
from coverset.api.problems import responses
from coverset.schemas.predictions import RecordedPrediction
from coverset.service.record import Diagnosis, Page, PagedSearch, Purge, Purged, Search

router = APIRouter(tags=["record"])

_CSV = {"content": {"text/csv": {"schema": {"type": "string"}}}}


@router.get("/predictions")
def list_predictions(service: TheService, caller: AnyCaller, search: Annotated[PagedSearch, Query()]) -> Page:
    """Search the record. A key with the role `predict` sees only its own predictions."""
    return service.record.search(search, caller)


@router.get("/predictions.csv", response_class=StreamingResponse, responses={200: _CSV})
def export_predictions(service: TheService, caller: AnyCaller, search: Annotated[Search, Query()]) -> Response:
    """Every prediction that the search finds, with its outcome."""
    return StreamingResponse(service.record.export(search, caller), media_type="text/csv")


@router.delete("/predictions")
def purge(service: TheService, admin: Admin, what: Annotated[Purge, Query()]) -> Purged:
    """Delete for good a patient's predictions and slides, or those from before a time."""
    return service.record.purge(what, admin)


@router.get("/predictions/{id}")
def get_prediction(service: TheService, caller: AnyCaller, id: str) -> RecordedPrediction:
    """An earlier answer, as it was given, with its outcomes."""
    return service.record.get(id, caller)


@router.put("/predictions/{id}/outcome", openapi_extra=json_body(Diagnosis), responses=responses(413))
async def put_outcome(request: Request, service: TheService, caller: AnyCaller, id: str) -> RecordedPrediction:
    """Record the final diagnosis. A later one corrects it, and both are kept."""
    return await run_in_threadpool(service.record.add_outcome, id, await receive_json(request, Diagnosis), caller)
