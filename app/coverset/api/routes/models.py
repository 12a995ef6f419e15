"""The models that are served."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from coverset.api.dependencies import Admin, AnyCaller, ModelName, NewUpload, TheModel, TheService
from coverset.api.forms import Form
from coverset.api.idempotency import keyed
from coverset.api.problems import responses
from coverset.api.routes.calibrations import LABELLED_FILES
from coverset.api.submitting import accept_job
from coverset.schemas.models import Model
from coverset.schemas.monitoring import Monitoring
from coverset.schemas.options import AdaptOptions
from coverset.service.jobs import Job

router = APIRouter(prefix="/models", tags=["models"])

_FORM = Form("AdaptForm", AdaptOptions, LABELLED_FILES, ("archive", "images"), "max_calibration_bytes")


@router.post("", status_code=202, openapi_extra=_FORM.openapi(), responses=responses(408, 409, 413))
async def adapt(request: Request, response: Response, service: TheService, admin: Admin, upload: NewUpload) -> Job:
    """Make a model with the upload's own classes, and its calibration. It serves once the job has succeeded."""
    return await accept_job(request, response, admin, _FORM, upload, service.adaptations.submit)


@router.get("")
def list_models(
    service: TheService,
    caller: AnyCaller,
    retired: Annotated[bool, Query(description="List retired models too.")] = False,
) -> list[Model]:
    """Every model, including those that are damaged or not calibrated."""
    return service.models.describe_all(retired=retired)


@router.get("/{model}")
def get_model(service: TheService, caller: AnyCaller, model: ModelName) -> Model:
    """A model's classes, input and active calibration."""
    return service.models.describe(model)


@router.delete("/{model}")
def retire_model(service: TheService, admin: Admin, model: ModelName) -> Model:
    """Stop serving a model. Its files, calibrations and record stay, and its name stays taken."""
    return service.models.set_retired(model, True, admin)


@router.post("/{model}/restore")
def restore_model(request: Request, service: TheService, admin: Admin, model: ModelName) -> Model:
    """Serve a retired model again."""
    return service.models.set_retired(model, False, keyed(request, admin))


@router.get("/{model}/monitoring", responses=responses(409))
def get_monitoring(service: TheService, loaded: TheModel) -> Monitoring:
    """Observed coverage and drift alarms, under the active calibration."""
    return service.monitor.describe(loaded)
