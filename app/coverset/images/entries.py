"""What a layout says about each image, before it is checked against the classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from coverset.errors import Fault, FaultyRows
from coverset.images.files import File
from coverset.images.tables import Table


@dataclass(frozen=True, slots=True)
class Entry:
    """`labels` holds the names of the image's class, best first."""

    file: File
    labels: tuple[str, ...]
    patient: str | None = None
    row: int | None = None


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    table: Table | None = None


def faulty_rows(faults: Sequence[Fault], advice: str = "") -> FaultyRows:
    """Make the error for these faults, counted by the first sentence of each problem."""
    kinds = Counter(fault.problem.partition(". ")[0].rstrip(".") for fault in faults)
    counts = " ".join(f"{kind} ({count:,})." for kind, count in kinds.most_common())
    return FaultyRows(
        f"The labelled images can't be used. {counts} {advice}"
        "Correct the listed rows and try again: leaving them out could bias the result.",
        sorted(faults, key=lambda fault: (fault.row is None, fault.row)),
    )
