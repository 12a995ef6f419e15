"""An answer for one image, as it is given and as it is recorded."""

from datetime import datetime

from pydantic import BaseModel, Field, computed_field

from coverset.conformal import Decision, Method, Score
from coverset.images import Level
from coverset.schemas import wording
from coverset.schemas.calibrations import ClassThreshold, Source
from coverset.schemas.options import Unit
from coverset.schemas.problems import Problem


class ClassAnswer(ClassThreshold):
    in_set: bool
    added: bool = Field(description="In the set only because it is the likeliest class.")
    probability: float = Field(examples=[0.93])
    p_value: float = Field(examples=[0.61])

    @property
    def is_forced(self) -> bool:
        """In the set because it can't be ruled out, rather than because it fits."""
        return self.added or self.guarantee.always_included


class CalibrationUsed(BaseModel):
    id: str
    method: Method
    score: Score
    unit: Unit
    confidence: float | None
    source: Source = Field(description="A `reference` calibration speaks only for images like the model's own data.")
    level: Level = Field("image", description="What the answer is for: one image, or a whole case.")


class Alarm(BaseModel, frozen=True):
    """A sign that the guarantee has stopped holding. A new calibration resets it."""

    label: str | None = Field(description="The class whose audited outcomes rang it, or null if the images did.")
    raised_at: datetime
    message: str

    @classmethod
    def of(cls, label: str | None, raised_at: datetime) -> "Alarm":
        sign = (
            f"audits of {label} fall short of the calibration" if label else "images have been unlike the calibration's"
        )
        message = f"Alarm: {sign}, so the guarantee may not hold. Find the cause, and calibrate again."
        return cls(label=label, raised_at=raised_at, message=message)


class Prediction(BaseModel):
    id: str
    model: str = Field(examples=["breast-idc"])
    prediction_set: list[str] = Field(examples=[["idc"]])
    decision: Decision
    classes: list[ClassAnswer] = Field(description="Every class that a set can hold, in the model's order.")
    calibration: CalibrationUsed
    scope_p_value: float | None = Field(description="How like the calibration's images it is. Near 0 is unlike.")
    alarms: list[Alarm]
    notes: list[str] = Field(description="What to know before relying on this answer, in plain words.")
    ignored_probabilities: dict[str, float] = Field(default={}, description="With those of `classes`, they sum to 1.")

    @computed_field(description="Classes that the calibration never puts in a set, and never rules out.")  # type: ignore[prop-decorator]
    @property
    def ignored(self) -> list[str]:
        return list(self.ignored_probabilities)

    @property
    def probabilities(self) -> dict[str, float]:
        """The ignored classes come first, since one that ties for likeliest counts as the likeliest."""
        return self.ignored_probabilities | {each.label: each.probability for each in self.classes}

    @property
    def diagnoses(self) -> dict[str, str | None]:
        """Each name that a final diagnosis may have, and the class that it counts for. An ignored one has none."""
        answered = {name: each.label for each in self.classes for name in (each.label, *each.members)}
        return answered | dict.fromkeys(self.ignored_probabilities)

    @computed_field(description="The class with the highest probability, even if it is not in the set or is ignored.")  # type: ignore[prop-decorator]
    @property
    def likeliest(self) -> str:
        return max(self.probabilities.items(), key=lambda each: each[1])[0]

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
    entered_by: str | None = Field(None, description="The name of the person or of the key.")


class RecordedPrediction(Prediction):
    created_at: datetime
    image_hash: str = Field(description="SHA-256 of the decoded pixels or, for a case, of its images' sorted hashes.")
    key_id: str | None
    patient_code: str | None = Field(None, description="The same for all of a patient's answers. It is not their id.")
    reference_code: str | None = Field(None, description="The same for all answers of one accession number.")
    outcomes: list[Outcome] = Field(description="Oldest first. The last is the final diagnosis.")


class BatchItem(BaseModel):
    """Has either a prediction or an error."""

    filename: str
    prediction: Prediction | None = Field(default=None, exclude_if=lambda value: value is None)
    error: Problem | None = Field(default=None, exclude_if=lambda value: value is None)


class Batch(BaseModel):
    results: list[BatchItem]
