"""The models that are served."""

from fastapi import APIRouter

from coverset.api.dependencies import AnyCaller, ModelName, TheService
from coverset.service.answers import Model

router = APIRouter(prefix="/models", tags=["models"])


@router.get("")
def list_models(service: TheService, caller: AnyCaller) -> list[Model]:
    """Every model, including those that are damaged or not calibrated."""
    return service.describe_models()


@router.get("/{model}")
def get_model(service: TheService, caller: AnyCaller, model: ModelName) -> Model:
    """A model's classes, input and active calibration."""
    return service.describe_model(model)
