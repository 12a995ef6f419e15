"""Whole slides."""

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

router = APIRouter(tags=["slides"])

_SLIDE = FileField("SVS, NDPI, SCN, tiled TIFF, DICOM or a large flat image. Several files go in one ZIP or tar.")
_FORM = Form("SlideForm", SlideOptions, {"slide": _SLIDE}, ("slide",), "max_slide_bytes")


@router.post(
    "/models/{model}/slides", status_code=202, openapi_extra=_FORM.openapi(), responses=responses(408, 409, 413)
)
async def analyse_slide(
    request: Request,
    response: Response,
    service: TheService,
    caller: AnyCaller,
    loaded: TheModel,
    asked: Annotated[PredictionOptions, Query()],
    upload: NewUpload,
) -> Job:
    """A set for each tile of tissue. The job's result is a summary, and the slide is deleted when the job ends."""
    task = await run_in_threadpool(service.slides.task, loaded, asked)
    return await accept_job(request, response, caller, _FORM, upload, partial(service.slides.submit, loaded.name, task))
