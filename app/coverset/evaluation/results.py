"""What an evaluation found, as plain values that go straight into JSON."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from coverset.conformal import ClassGuarantee, Method, Score


@dataclass(frozen=True)
class Estimate:
    """The mean over the splits, and the range that holds the middle 95% of them."""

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


def to_json(evaluation: Evaluation) -> str:
    return json.dumps(asdict(evaluation), indent=2, allow_nan=False)
