"""The summary of a slide."""

from typing import Literal

from pydantic import BaseModel, Field

from coverset.conformal import Decision
from coverset.schemas.calibrations import ClassThreshold
from coverset.schemas.predictions import Alarm, CalibrationUsed

Pattern = Literal["solid", "stripes", "dots", "crosses"]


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
    ignored: list[str] = Field([], description="Classes that the calibration never puts in a set, and never rules out.")
