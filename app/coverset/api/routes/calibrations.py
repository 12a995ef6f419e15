"""A model's calibrations."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from coverset.api.dependencies import Admin, NewUpload, TheModel, TheService
from coverset.api.forms import FileField, Form
from coverset.api.idempotency import keyed
from coverset.api.problems import responses
from coverset.api.submitting import accept_job
from coverset.evaluation import Evaluation, to_html
from coverset.model.backbones import require_classes
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import CalibrationOptions
from coverset.service.jobs import Job

router = APIRouter(prefix="/models/{model}/calibrations", tags=["calibrations"])

LABELLED_FILES = {
    "archive": FileField("A ZIP or tar: class/file, class/patient/file, images and a table, or annotated slides."),
    "images": FileField("Or image files, named as in the table.", repeated=True),
    "labels": FileField("A table (CSV, TSV or XLSX) of file, label and patient."),
}
_FORM = Form("CalibrationForm", CalibrationOptions, LABELLED_FILES, ("archive", "images"), "max_calibration_bytes")
REPORT_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}


@router.post("", status_code=202, openapi_extra=_FORM.openapi(), responses=responses(408, 413))
async def calibrate(
    request: Request, response: Response, service: TheService, admin: Admin, loaded: TheModel, upload: NewUpload
) -> Job:
    """Calibrate on labelled images that the model has never seen. The job's result is the calibration."""
    require_classes(loaded.bundle)
    return await accept_job(request, response, admin, _FORM, upload, partial(service.calibrations.submit, loaded))


@router.get("")
def list_calibrations(loaded: TheModel) -> list[StoredCalibration]:
    """Newest first."""
    return loaded.calibrations.newest_first()


@router.get("/{id}")
def get_calibration(loaded: TheModel, id: str) -> StoredCalibration:
    """A calibration never changes, apart from whether it is active."""
    return loaded.calibrations.get(id)


@router.get("/{id}/report", response_model=Evaluation, responses={200: {"content": {"text/html": {}}}})
def get_report(
    service: TheService, loaded: TheModel, id: str, format: Annotated[Literal["html", "json"], Query()] = "html"
) -> Evaluation | Response:
    """What to expect on new patients, found by leaving out one of the calibration's patients at a time."""
    report = service.calibrations.report(loaded, id)
    return report if format == "json" else HTMLResponse(to_html(report), headers=REPORT_POLICY)


@router.post("/{id}/activate", responses=responses(409))
def activate(request: Request, service: TheService, admin: Admin, loaded: TheModel, id: str) -> StoredCalibration:
    """Answer from this calibration from now on. Activating an older one is the rollback."""
    return service.calibrations.activate(loaded, id, keyed(request, admin))
