"""A served model, and the service's readiness."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from coverset.images import Level
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.predictions import Alarm


class LastValidation(BaseModel):
    job_id: str = Field(description="The job that has its result and its report.")
    passed: bool
    created_at: datetime


class Model(BaseModel):
    name: str = Field(examples=["breast-idc"])
    status: Literal["ready", "not_calibrated", "damaged", "retired"]
    problem: str | None = Field(None, description="Why it is not ready, and what to do.")
    classes: list[str] = []
    level: Level = Field("image", description="A model of level `case` answers only for whole cases.")
    architecture: str | None = None
    input_size: list[int] = Field([], description="Channels, height and width.", examples=[[3, 224, 224]])
    tile_microns: float | None = Field(None, description="A tile's side in µm. Without it, slides are refused.")
    fingerprint: str | None = None
    engine: str | None = None
    engine_note: str | None = Field(None, description="Why a faster engine or the GPU is not in use, and what to do.")
    checks_scope: bool = Field(
        False, description="Whether its active calibration can flag images that are unlike its own."
    )
    calibration: StoredCalibration | None = Field(None, description="The active one.")
    validation: LastValidation | None = Field(None, description="The active calibration's latest, if it has any.")
    alarms: list[Alarm] = Field([], description="While one rings, the calibration above is shown as not guaranteed.")


class Adaptation(BaseModel):
    """A model that was made from a lab's own images, and now serves."""

    kind: Literal["adaptation"]
    model: str
    base: str
    calibration: StoredCalibration
    notes: list[str]


class Readiness(BaseModel):
    status: Literal["ready"]
    damaged_models: int
