"""Whole cases."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from coverset.api.dependencies import AnyCaller, NewUpload, TheModel, TheService
from coverset.api.forms import FileField, Form
from coverset.api.problems import responses
from coverset.api.submitting import accept_job
from coverset.schemas.options import PredictionOptions, SlideOptions
from coverset.service.jobs import Job

router = APIRouter(tags=["cases"])

_FILES = {
    "images": FileField("The case's cells or tiles.", repeated=True),
    "archive": FileField("Or a ZIP or tar of them."),
    "slides": FileField("Or its whole slides. One of several files goes in its own ZIP or tar.", repeated=True),
}
_FORM = Form("CaseForm", SlideOptions, _FILES, tuple(_FILES), "max_slide_bytes")


@router.post(
    "/models/{model}/cases", status_code=202, openapi_extra=_FORM.openapi(), responses=responses(408, 409, 413)
)
async def answer_case(
    request: Request,
    response: Response,
    service: TheService,
    caller: AnyCaller,
    loaded: TheModel,
    asked: Annotated[PredictionOptions, Query()],
    upload: NewUpload,
) -> Job:
    """The job's result is one set for the case if the model's `level` is `case`, and otherwise counts."""
    task = await run_in_threadpool(service.cases.task, loaded, asked)
    return await accept_job(request, response, caller, _FORM, upload, partial(service.cases.submit, loaded, task))
