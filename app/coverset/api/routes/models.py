"""The models that are served."""

from fastapi import APIRouter

from coverset.api.dependencies import AnyCaller, ModelName, TheModel, TheService
from coverset.api.problems import responses
from coverset.schemas.models import Model
from coverset.schemas.monitoring import Monitoring

router = APIRouter(prefix="/models", tags=["models"])


@router.get("")
def list_models(service: TheService, caller: AnyCaller) -> list[Model]:
    """Every model, including those that are damaged or not calibrated."""
    return service.models.describe_all()


@router.get("/{model}")
def get_model(service: TheService, caller: AnyCaller, model: ModelName) -> Model:
    """A model's classes, input and active calibration."""
    return service.models.describe(model)


@router.get("/{model}/monitoring", responses=responses(409))
def get_monitoring(service: TheService, loaded: TheModel) -> Monitoring:
    """Observed coverage and drift alarms, under the active calibration."""
    return service.monitor.describe(loaded)
