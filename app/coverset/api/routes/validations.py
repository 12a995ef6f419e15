"""Measuring a model's active calibration on patients that neither has seen."""

from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from coverset.api.dependencies import Admin, AnyCaller, NewUpload, TheModel, TheService
from coverset.api.forms import Form
from coverset.api.problems import responses
from coverset.api.routes.calibrations import LABELLED_FILES
from coverset.api.submitting import accept_job
from coverset.schemas.validations import ValidationOptions
from coverset.service.jobs import Job, JobSearch

router = APIRouter(prefix="/models/{model}/validations", tags=["validations"])

_FORM = Form("ValidationForm", ValidationOptions, LABELLED_FILES, ("archive", "images"), "max_calibration_bytes")


@router.post("", status_code=202, openapi_extra=_FORM.openapi(), responses=responses(408, 409, 413))
async def validate(
    request: Request, response: Response, service: TheService, admin: Admin, loaded: TheModel, upload: NewUpload
) -> Job:
    """The job's result says whether it `passed`, and its `report.html` is the page to sign."""
    await run_in_threadpool(loaded.fitted)
    return await accept_job(request, response, admin, _FORM, upload, partial(service.validations.submit, loaded))


@router.get("")
def list_validations(service: TheService, caller: AnyCaller, loaded: TheModel) -> list[Job]:
    """The latest hundred, newest first. `/v1/jobs` pages through them all."""
    return service.jobs.newest_first(JobSearch(model=loaded.name, kind="validation"), caller)
