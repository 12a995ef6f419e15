"""A calibration, and what it promises each class."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from coverset.conformal import Method, Score
from coverset.images import Level
from coverset.schemas.options import Unit

Source = Literal["reference", "uploaded"]


class Guarantee(BaseModel):
    coverage: float = Field(description="The share of this class's images whose set should hold it.", examples=[0.95])
    guaranteed: bool = Field(
        description="Whether that coverage is promised: by the method, for an image in scope, while no alarm rings."
    )
    approximate: bool = Field(description="The promise is not exact, for a reason that the notes give.")
    lower_bound: float = Field(description="A 95% lower bound on this calibration's coverage.", examples=[0.88])
    patients: int = Field(description="Calibration patients with this class. By image, each image counts as one.")
    images: int
    always_included: bool = Field(description="There are too few patients, so the class is in every set.")
    patients_needed: int = Field(description="How many more patients would end that.")


class ClassThreshold(BaseModel):
    label: str = Field(examples=["idc"])
    threshold: float | None = Field(description="With `lac`, the least probability that admits the class.")
    guarantee: Guarantee
    members: list[str] = Field([], description="If it is merged: the model's classes that it stands for, as a whole.")


class Advice(BaseModel):
    """A way to get more `single` answers. None is ever taken unasked."""

    kind: Literal["coverage", "merge", "ignore", "patients", "adapt"]
    message: str
    expected_single: float | None = Field(default=None, description="The share to expect then, if it can be told.")
    accuracy: float | None = Field(default=None, description="For `adapt`: the model's accuracy as it is.")
    patients_needed: dict[str, int] = Field(default={}, description="For `patients`: how many more of each class.")
    options: dict[str, list[str]] = Field(
        default={}, description="Send the same upload with these in place of the options of the same names."
    )


class CalibrationSummary(BaseModel):
    """The part of a calibration that is stored as JSON."""

    method: Method
    score: Score
    unit: Unit
    confidence: float | None
    exclude_hardest: int
    guaranteed_classes: list[str]
    allow_empty: bool
    images: int
    patients: int | None
    duplicates: int = Field(description="Repeats of an image, each counted once.")
    engine: str = Field(description="The engine whose outputs gave the thresholds shown.")
    classes: list[ClassThreshold]
    notes: list[str]
    ignored: list[str] = Field([], description="The model's classes that are never in a set, and have no guarantee.")
    model_classes: list[str] = Field([], description="The model's own classes, if any is merged or ignored.")
    cross_fitted: bool = Field(False, description="Its patients also fitted the model, so it is approximate.")
    level: Level = Field("image", description="With `case`, `images` here and in each guarantee counts cases.")
    accuracy: float | None = Field(None, description="The share of its images whose likeliest class is their label.")
    expected_single: float | None = Field(
        None, description="The share of `single` answers to expect, found by leaving out one patient at a time."
    )
    advice: list[Advice] = Field([], description="What would raise that share, best first.")
    warnings: list[str] = Field(
        [], description="What is wrong with it, where that did not hold it back. Also in `notes`."
    )
    held_back: list[str] = Field([], description="Why it was not activated when it was made.")

    @property
    def coverages(self) -> list[float]:
        return [each.guarantee.coverage for each in self.classes]

    @property
    def patients_repeat(self) -> bool:
        return self.unit == "image" and (self.patients or self.images) < self.images

    @property
    def is_approximate(self) -> bool:
        """Whether its data, whatever the method, falls short of what the proof assumes."""
        return self.patients_repeat or self.cross_fitted


class Activation(BaseModel):
    created_at: datetime
    key_id: str | None


class StoredCalibration(CalibrationSummary):
    # Generated clients know it by this name.
    __qualname__ = "Calibration"
    model_config = ConfigDict(title="Calibration")

    kind: Literal["calibration"]
    id: str
    model: str
    source: Source
    fingerprint: str
    created_at: datetime
    key_id: str | None
    active: bool
    activations: list[Activation]
