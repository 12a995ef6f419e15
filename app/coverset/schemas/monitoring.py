"""Observed coverage and the alarms."""

from typing import Literal

from pydantic import BaseModel, Field

from coverset.schemas.predictions import Alarm

Status = Literal["alarm", "warning", "not_yet_checked", "no_change_found"]


class Coverage(BaseModel):
    """The mean over patients of the share of their images whose set held the diagnosis, with a 95% interval."""

    patients: int
    images: int
    coverage: float | None
    low: float
    high: float


class Point(BaseModel):
    observations: int
    evidence: float


class Drift(BaseModel):
    """Evidence that things have changed, as the base-10 logarithm of a test martingale."""

    observations: int = Field(description="One for each patient or slide.")
    evidence: float
    threshold: float = Field(description="The alarm rings once the evidence has reached this.")
    alarm: bool
    status: Status = Field(description="`not_yet_checked` until there are enough observations for it to ring.")
    history: list[Point]


class ClassMonitoring(BaseModel):
    label: str
    asked: float
    reviewed: Coverage = Field(description="Over every case with an outcome, which is no random sample.")
    audited: Coverage = Field(description="Over the cases that were picked at random.")
    drift: Drift


class OtherDiagnoses(BaseModel):
    """Images whose final diagnosis is ignored, or none of the model's classes. No guarantee speaks of them."""

    reviewed: int
    audited: int
    single: dict[str, int] = Field(description="How many of the reviewed were answered `single`, by that answer.")


class Day(BaseModel):
    day: str = Field(description="In UTC.", examples=["2027-01-31"])
    decisions: dict[str, int]


class Monitoring(BaseModel):
    """All of it is about predictions made under the active calibration."""

    model: str
    calibration_id: str
    predictions: int
    unidentified: int = Field(description="Predictions that the alarms can't count, for want of a patient.")
    status: Status = Field(description="`no_change_found` only once the images and every class have been checked.")
    alarms: list[Alarm]
    warnings: list[str] = Field(description="Signs of trouble that have rung no alarm.")
    inputs: Drift
    classes: list[ClassMonitoring]
    other_diagnoses: OtherDiagnoses
    days: list[Day]
    notes: list[str]
