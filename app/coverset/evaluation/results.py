"""What an evaluation found, as plain values that go straight into JSON."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from coverset.conformal import ClassGuarantee, Method, Score
from coverset.schemas.calibrations import Advice


@dataclass(frozen=True)
class Estimate:
    """The mean over the splits and their middle 95% or, for a stored calibration, a 95% interval by patient."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassResult:
    label: str
    asked: float
    coverage: Estimate | None
    """On held-out patients. None if no split held one out."""
    guaranteed: float
    """The share of splits in which the method promised the class its coverage."""
    always_included: float
    """The share of splits in which too few patients put the class in every set."""
    likeliest_right: Estimate | None = None
    """How often the model's likeliest class is this, the true one. Counted as `coverage` is, like the next two."""
    right_single: Estimate | None = None
    """How often the answer is `single` and names this class."""
    wrong_single: Estimate | None = None
    """How often the answer is `single` and names another."""


@dataclass(frozen=True)
class Result:
    """One method and score at one coverage. Coverage counts patients; sizes and shares count images."""

    method: Method
    score: Score
    asked: float | None
    """None if it differs by class."""
    coverage: Estimate
    worst_class: str
    """The class whose mean coverage lies lowest against what was asked."""
    worst_coverage: float
    worst_in_split: Estimate
    """The lowest coverage of any class within a split, which sampling noise pulls below `worst_coverage`."""
    covgap: Estimate
    set_size: Estimate
    size_shares: tuple[float, ...]
    """The share of sets with 0, 1, 2, ... labels."""
    single: float
    ambiguous: float
    empty: float
    undetermined: float
    classes: tuple[ClassResult, ...]


@dataclass(frozen=True)
class ClassCount:
    label: str
    patients: int
    images: int
    patients_needed: int
    """How many more patients it needs for a threshold of its own at the highest coverage asked, using all the data."""


@dataclass(frozen=True)
class Evaluation:
    title: str
    unit: Literal["patient", "image"]
    patients: int
    images: int
    accuracy: float | None
    splits: int
    """For a stored calibration there is one for each patient, which leaves out just that patient."""
    calibration_patients: int
    """How many of the patients each split calibrated on. It measured on all the others."""
    seed: int
    confidence: float | None
    allow_empty: bool
    exclude_hardest: int
    guaranteed_classes: tuple[str, ...] | None
    classes: tuple[ClassCount, ...]
    results: tuple[Result, ...]
    notes: tuple[str, ...]
    guarantees: tuple[ClassGuarantee, ...] | None = None
    """For a stored calibration: what it promises each class."""
    caveats: tuple[str, ...] = ()
    """Warnings about the data. They are also the first of the `notes`."""
    add_likeliest: bool = True
    """Whether the likeliest class joined every set that has labels, as it does in the service's answers."""
    advice: tuple[Advice, ...] = ()
    """For a stored calibration: what would raise its share of single answers, best first."""


def to_json(evaluation: Evaluation) -> str:
    return json.dumps(asdict(evaluation), indent=2, allow_nan=False, default=Advice.model_dump)
