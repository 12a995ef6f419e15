"""The answer for a whole case: one set of diagnoses, or counts."""

from typing import Literal

from pydantic import BaseModel, Field

from coverset.schemas.predictions import Alarm, CalibrationUsed, Prediction

Obstacle = Literal["unreadable", "no_tissue", "too_few_images", "unlike"]


class UnusedFile(BaseModel):
    index: int = Field(description="Its place among the images or slides that were sent, from 0.")
    problem: str


class TellingImage(BaseModel):
    """File names are never stored, so an image is known by its place."""

    index: int = Field(description="Its place among the images that were sent or, for a tile, its slide's. From 0.")
    x: int | None = Field(description="A tile's corner, in level-0 pixels.")
    y: int | None
    image_hash: str = Field(description="SHA-256 of the decoded pixels.")
    weight: float = Field(description="Its contribution to the score or, for counts, its probability.")


class Explanation(BaseModel):
    label: str = Field(description="A class in the set. For a merged one, its likeliest member.")
    score: float = Field(description="Its log probability, less the mean of all the model's classes'.")
    baseline: float = Field(description="With every image's contribution, this adds up to the score.")
    images: list[TellingImage] = Field(description="Those that contribute most. `images.csv` has them all.")


class CaseFacts(BaseModel):
    images: int = Field(description="The images or tiles that were used.")
    unjudged: list[Obstacle] = Field(description="Why the case can't be judged, if it can't. The first note says more.")
    unused_files: list[UnusedFile] = Field(description="Those that are unreadable or hold no tissue: the first 100.")


class CaseAnswer(CaseFacts, Prediction):
    """From a model of whole cases. It is in the record under its `id`."""

    kind: Literal["case"]
    explanations: list[Explanation] = Field(description="Likeliest first.")


class Count(BaseModel):
    label: str
    share: float | None = Field(description="Corrected for the model's confusions. Null if no image could be used.")
    low: float
    high: float
    coverage: float = Field(description="How often the interval should hold the true share, over new patients.")
    guaranteed: bool = Field(description="If false, the notes say why. With no interval, `low` is 0 and `high` is 1.")
    approximate: bool
    examples: list[TellingImage] = Field(description="The images that are likeliest to be of this class.")


class CaseCounts(CaseFacts):
    """From a model of single cells or tiles. It is no diagnosis of the case."""

    kind: Literal["counts"]
    model: str
    counts: list[Count]
    calibration: CalibrationUsed
    alarms: list[Alarm]
    notes: list[str]
