"""A frozen calibration, measured on patients that neither it nor its model has seen."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from coverset.conformal import Decision
from coverset.schemas.options import Unit
from coverset.schemas.predictions import CalibrationUsed


class ValidationOptions(BaseModel):
    """The criteria are fixed here, before any image is looked at."""

    model_config = ConfigDict(extra="forbid")

    unit: Unit | None = Field(None, description="`image` assumes that no two images come from one patient.")
    prevalence: list[str] = Field(
        [], description="As `idc:0.02`: a class's share of the lab's work. Repeatable. By default, the upload's own."
    )
    min_patients: int | None = Field(
        None, ge=1, le=100_000, description="For each class. By default, enough to tell: 19 at 95%."
    )
    min_lower_bound: float | None = Field(
        None, gt=0, lt=1, description="Also require each class's interval for its coverage to start at least here."
    )
    min_single: float | None = Field(None, gt=0, le=1, description="Also require this share of `single` answers.")
    max_wrong_single: float | None = Field(
        None, ge=0, lt=1, description="Also allow each class at most this share of wrong `single` answers."
    )


class Rate(BaseModel):
    """A mean over patients, and its 95% interval."""

    value: float
    low: float
    high: float


class ClassValidation(BaseModel):
    label: str
    asked: float = Field(description="The calibration's coverage for it.")
    coverage: float | None = Field(description="The share of its patients' images whose set held it. Null without any.")
    low: float
    high: float
    patients: int
    images: int
    always_included: bool
    sensitivity: Rate | None = Field(description="Its patients that got it as a `single` answer.")
    wrong_single: Rate | None = Field(description="Its patients that got another class as a `single` answer.")
    specificity: Rate | None = Field(description="Other classes' patients that did not get it as a `single` answer.")
    ruled_out: Rate | None = Field(description="Other classes' patients whose set left it out.")
    prevalence: float
    predictive_value: float | None = Field(description="The chance that a `single` answer of it is right.")
    predictive_value_low: float | None = Field(description="The same, with every rate at its interval's worse end.")


class Criterion(BaseModel):
    label: str | None = Field(description="Null for one about all the classes.")
    requirement: str
    found: str
    met: bool


class ConfusionRow(BaseModel):
    decision: Decision
    prediction_set: list[str] = Field(description="Left empty for `out_of_scope`.")
    counts: list[int] = Field(description="By true class: `classes`, and then `ignored`.")


class Miss(BaseModel):
    index: int = Field(description="Its place among the upload's labelled images or cases, from 0.")
    row: int | None = Field(description="Its row in the table of labels.")
    file: str | None = Field(
        None, description="Only for a day, for the roles `review` and `admin`, and never in lists."
    )
    image_hash: str
    label: str
    decision: Decision
    prediction_set: list[str]


class Validation(BaseModel):
    kind: Literal["validation"]
    passed: bool
    model: str
    fingerprint: str
    engine: str
    calibration: CalibrationUsed
    version: str
    created_at: datetime
    requested_by: str
    unit: Unit
    images: int = Field(description="For a model of cases, here and in `classes`, it counts cases.")
    patients: int
    duplicates: int
    data_hash: str = Field(description="SHA-256 of the images' hashes and their labels.")
    decisions: dict[str, float] = Field(description="Each one's share, with every patient counting once.")
    classes: list[ClassValidation]
    ignored: list[str]
    criteria: list[Criterion]
    confusion: list[ConfusionRow]
    missed: int
    misses: list[Miss] = Field(description="The first 500, wrong `single` answers first.")
    notes: list[str]
