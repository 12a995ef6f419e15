"""What a lab may ask of a calibration or a prediction."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from coverset.conformal import Method, Score
from coverset.errors import InvalidInput
from coverset.images import Level, find_name

DEFAULT_COVERAGE = 0.95

# A time without a zone is in UTC, not in the server's zone.
Moment = Annotated[datetime, AfterValidator(lambda moment: _in_utc(moment))]
Unit = Literal["patient", "image"]
Coverage = Annotated[
    list[str],
    Field(description="As `0.9` for every class, or `HSIL:0.99` for one. Repeat it to combine them."),
]
Confidence = Annotated[
    float | None,
    Field(gt=0, lt=1, description="Reach the coverage with this confidence, instead of on average over calibrations."),
]


class CalibrationOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    unit: Unit | None = Field(
        None, description="`patient` needs patient ids. `image` assumes that no two images come from one patient."
    )
    coverage: Coverage = []
    merge: list[str] = Field(
        [], description="As `cancer:gleason3,gleason4`: answer with one class in place of several. Repeatable."
    )
    ignore: list[str] = Field([], description="A class to leave out of every set, with no guarantee. Repeatable.")
    method: Method = "classwise"
    score: Score = "lac"
    confidence: Confidence = None
    exclude_hardest: int = Field(0, ge=0, description="For `ccaps`: how many of the hardest classes to leave out.")
    guaranteed_classes: list[str] = Field([], description="For `ccaps`: the classes that count. By default, all.")
    allow_empty: bool = Field(True, description="If false, an empty set gets the likeliest class, marked as added.")
    activate: bool | None = Field(
        None, description="By default it is activated unless it is useless, or weaker than the lab's active one."
    )


class AdaptOptions(CalibrationOptions):
    name: str = Field(description="The new model's name.", examples=["our-cells"])
    base: list[str] = Field(
        [], description="A served model to build on. With several, or none for all, the one that fits best is chosen."
    )
    level: Level = Field("image", description="`case` learns from one label for each folder of images, or each slide.")
    exact: bool = Field(False, description="Hold half the patients out of the fitting, for an exact guarantee.")
    tile_microns: float | None = Field(
        None, ge=1, le=100_000, description="The side of tissue that an image shows, for slides. By default the base's."
    )


class PredictionOptions(BaseModel):
    """Overrides the calibration's own choices for one request."""

    model_config = ConfigDict(extra="forbid")

    coverage: Coverage = []
    confidence: Confidence = None
    allow_empty: bool | None = Field(None, description="If false, an empty set gets the likeliest class.")

    def __hash__(self) -> int:
        return hash((*self.coverage, self.confidence, self.allow_empty))


class Subject(BaseModel):
    """Whose image it is. Both are kept only as keyed hashes."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    patient: str | None = Field(None, max_length=256, description="The lab's id for the patient.")
    reference: str | None = Field(None, max_length=256, description="An accession number.")


class SlideOptions(Subject):
    mpp: float | None = Field(
        None, ge=0.01, le=1000, description="Microns per pixel at full resolution. It overrules the file's own scale."
    )


def coverage_by_class(asked: Sequence[str], classes: Sequence[str], defaults: Sequence[float]) -> tuple[float, ...]:
    """Read values like `0.9` and `HSIL:0.99`. A named class wins over a bare number, whatever their order."""
    levels: dict[int | None, float] = {}
    for value in asked:
        name, colon, number = value.rpartition(":")
        index, level = class_index(name, classes) if colon else None, _level(number)
        if levels.setdefault(index, level) != level:
            raise InvalidInput("Two different coverages are given for the same class. Give one.")
    return tuple(levels.get(index, levels.get(None, default)) for index, default in enumerate(defaults))


def class_index(name: str, classes: Sequence[str]) -> int:
    if (index := find_name(name, classes)) is None:
        raise InvalidInput(f"A class is named that the model doesn't have. Its classes are: {', '.join(classes)}.")
    return index


def resolve_unit(has_patients: bool, asked: Unit | None, level: Level = "image") -> Unit:
    if (asked, level) == ("image", "case"):
        raise InvalidInput("Cases are always counted by patient. Leave out the unit.")
    if asked != "image" and not has_patients:
        raise InvalidInput(
            "The images have no patient ids. Add them (a 'patient' column, or class/patient/file folders), or choose "
            "unit=image. That assumes that no two images come from one patient: if some do, coverage on new "
            "patients can fall short."
        )
    return asked or "patient"


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _level(number: str) -> float:
    try:
        if 0 < float(number) < 1:
            return float(number)
    except ValueError:
        pass
    raise InvalidInput("Write coverage as a number between 0 and 1, like 0.95 or HSIL:0.99, and repeat it for several.")


def invalid_options(errors: Iterable[Mapping[str, Any]]) -> InvalidInput:
    """Say what pydantic found wrong, without the values or unknown names that it would quote."""
    causes = dict.fromkeys(
        "An option is not one that is taken here: check the spelling, and whether it belongs in the query or the form."
        if error["type"] == "extra_forbidden"
        else f"{next(part for part in reversed(('body', *error['loc'])) if isinstance(part, str))}: {error['msg']}."
        for error in errors
    )
    return InvalidInput(" ".join(causes))
