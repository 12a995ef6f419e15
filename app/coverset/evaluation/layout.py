"""What the terminal and the page share: how results are grouped, and which classes there is room for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from coverset.evaluation.results import ClassResult, Evaluation, Result

MOST_CLASSES = 30


@dataclass(frozen=True)
class Level:
    """The results that were asked for the same coverage."""

    asked: float | None
    results: Sequence[Result]
    columns: Sequence[int]
    """The classes to show, in their own order: all, or the least covered if there are too many."""


def levels(evaluation: Evaluation) -> list[Level]:
    groups = groupby(evaluation.results, key=lambda result: [each.asked for each in result.classes])
    return [_level(list(results)) for _, results in groups]


def _level(results: Sequence[Result]) -> Level:
    def surplus(column: int) -> float:
        measured = (result.classes[column] for result in results)
        return min((each.coverage.mean - each.asked for each in measured if each.coverage), default=1.0)

    least_covered = sorted(range(len(results[0].classes)), key=surplus)[:MOST_CLASSES]
    return Level(results[0].asked, results, sorted(least_covered))


def coverage_is_informative(result: ClassResult) -> bool:
    """Whether a calibration's own data could show the class's coverage to be poor."""
    return result.coverage is not None and not (result.guaranteed or result.always_included)


def other_notes(evaluation: Evaluation) -> Sequence[str]:
    """The notes that are left once the caveats have had a place of their own."""
    return evaluation.notes[len(evaluation.caveats) :]


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"
