"""What the service answers with, through every door."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from coverset.conformal import Decision, Method, Score
from coverset.service import wording
from coverset.service.options import Unit
from coverset.service.problems import Problem

Source = Literal["reference", "uploaded"]
Pattern = Literal["solid", "stripes", "dots", "crosses"]
JobKind = Literal["calibration", "slide"]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]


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


class ClassAnswer(ClassThreshold):
    in_set: bool
    added: bool = Field(description="In the set only because it is the likeliest class.")
    probability: float = Field(examples=[0.93])
    p_value: float = Field(examples=[0.61])


class CalibrationUsed(BaseModel):
    id: str
    method: Method
    score: Score
    unit: Unit
    confidence: float | None
    source: Source = Field(description="A `reference` calibration speaks only for images like the model's own data.")


class Alarm(BaseModel):
    """A sign that the guarantee has stopped holding. A new calibration resets it."""

    label: str | None = Field(description="The class whose audited outcomes rang it, or null if the images did.")
    raised_at: datetime
    message: str


class Prediction(BaseModel):
    id: str
    model: str = Field(examples=["breast-idc"])
    prediction_set: list[str] = Field(examples=[["idc"]])
    decision: Decision
    classes: list[ClassAnswer] = Field(description="Every class, in the model's order.")
    calibration: CalibrationUsed
    scope_p_value: float | None = Field(description="How like the calibration's images it is. Near 0 is unlike.")
    alarms: list[Alarm]
    notes: list[str] = Field(description="What to know before relying on this answer, in plain words.")

    @computed_field(description="The class with the highest probability, whether or not it is in the set.")  # type: ignore[prop-decorator]
    @property
    def likeliest(self) -> str:
        return max(self.classes, key=lambda each: each.probability).label

    @computed_field(description="The answer in a few words.")  # type: ignore[prop-decorator]
    @property
    def headline(self) -> str:
        return wording.explain(self)[0]

    @computed_field(description="What the headline means.")  # type: ignore[prop-decorator]
    @property
    def meaning(self) -> str:
        return wording.explain(self)[1]


class Outcome(BaseModel):
    label: str | None
    audited: bool
    created_at: datetime
    key_id: str | None


class RecordedPrediction(Prediction):
    created_at: datetime
    image_hash: str = Field(description="SHA-256 of the decoded pixels.")
    key_id: str | None
    outcomes: list[Outcome] = Field(description="Oldest first. The last is the final diagnosis.")


class BatchItem(BaseModel):
    """Has either a prediction or an error."""

    filename: str
    prediction: Prediction | None = Field(default=None, exclude_if=lambda value: value is None)
    error: Problem | None = Field(default=None, exclude_if=lambda value: value is None)


class Batch(BaseModel):
    results: list[BatchItem]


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
    accuracy: float | None = Field(None, description="The share of its images whose likeliest class is their label.")
    expected_single: float | None = Field(
        None, description="The share of `single` answers to expect, found by leaving out one patient at a time."
    )
    warnings: list[str] = Field(
        [], description="What is wrong with it, where that did not hold it back. Also in `notes`."
    )
    held_back: list[str] = Field([], description="Why it was not activated when it was made.")

    @property
    def patients_repeat(self) -> bool:
        return self.unit == "image" and (self.patients or self.images) < self.images


class Activation(BaseModel):
    created_at: datetime
    key_id: str | None


class Calibration(CalibrationSummary):
    kind: Literal["calibration"]
    id: str
    model: str
    source: Source
    fingerprint: str
    created_at: datetime
    key_id: str | None
    active: bool
    activations: list[Activation]


class Model(BaseModel):
    name: str = Field(examples=["breast-idc"])
    status: Literal["ready", "not_calibrated", "damaged"]
    problem: str | None = Field(None, description="Why it is not ready, and what to do.")
    classes: list[str] = []
    architecture: str | None = None
    input_size: list[int] = Field([], description="Channels, height and width.", examples=[[3, 224, 224]])
    tile_microns: float | None = Field(None, description="A tile's side in µm. Without it, slides are refused.")
    fingerprint: str | None = None
    engine: str | None = None
    checks_scope: bool = Field(
        False, description="Whether its active calibration can flag images that are unlike its own."
    )
    calibration: Calibration | None = Field(None, description="The active one.")


class SetArea(BaseModel):
    prediction_set: list[str]
    decision: Decision
    tiles: int
    area_mm2: float
    share: float = Field(description="Of the tiles analysed.")


class SlideLayout(BaseModel):
    """The scanned area, which the pictures show, and its tiles. Lengths are in level-0 pixels."""

    x: int
    y: int
    width: int
    height: int
    tile_width: int
    tile_height: int
    mpp_x: float
    mpp_y: float
    mpp_given: bool = Field(description="The scale is the request's, not the file's.")
    level: int = Field(description="The pyramid level that the tiles were read from.")
    thumbnail_tile_side: int = Field(description="A tile's side in the thumbnail, the mask and the overlay.")


class LegendEntry(BaseModel):
    decision: Decision
    label: str | None = Field(description="The class, if the decision is `single`.")
    colour: str = Field(examples=["#d55e00"])
    pattern: Pattern


class SlideSummary(BaseModel):
    """What a slide's tiles add up to. It is no diagnosis of the slide, and the areas carry no guarantee."""

    kind: Literal["slide"]
    model: str
    tiles: int
    area_mm2: float = Field(description="Of the tiles analysed.")
    tissue_mm2: float = Field(description="Of the tissue mask.")
    areas: list[SetArea] = Field(description="Largest first.")
    layout: SlideLayout
    legend: list[LegendEntry]
    classes: list[ClassThreshold]
    calibration: CalibrationUsed
    alarms: list[Alarm]
    notes: list[str]


class Job(BaseModel):
    id: str
    kind: JobKind
    model: str
    status: JobStatus
    progress: float = Field(description="From 0 to 1.")
    created_at: datetime
    finished_at: datetime | None
    key_id: str | None
    result: Calibration | SlideSummary | None
    error: Problem | None


class Readiness(BaseModel):
    status: Literal["ready"]
    damaged_models: int
