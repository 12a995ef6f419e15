"""Which classes have too few patients for the coverage asked. Counts alone decide that."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from coverset.calibration.choices import Choices
from coverset.conformal.arrays import Indices
from coverset.conformal.bounds import least_patients
from coverset.schemas.options import Unit

# A lower level would miss a class more often than not, so none is offered.
_LOWEST_PERCENT = 50


class Shortfall(NamedTuple):
    """`reachable` is the highest coverage, rounded down to a whole percent, that its patients allow."""

    label: str
    patients: int
    needed: int
    asked: float
    reachable: float | None


def patients_by_label(choices: Choices, model_labels: Indices, patients: Sequence[object] | None) -> list[set[object]]:
    """Without `patients`, each image is its own."""
    found: list[set[object]] = [set() for _ in choices.class_map.columns]
    owners = range(len(model_labels)) if patients is None else patients
    for column, owner in zip(choices.class_map.true_columns(model_labels).tolist(), owners, strict=True):
        found[column].add(owner)
    return found[: len(choices.class_map.labels)]


def shortfalls(choices: Choices, patients: Sequence[set[object]], share: float = 1) -> list[Shortfall]:
    """The classes that each block every single answer. Under `marginal`, every class counts all the patients.

    Only a `share` of any patients that are added would calibrate.
    """
    pooled = len(set().union(*patients)) if choices.method == "marginal" else None
    short = []
    for index in choices.counted:
        count = len(patients[index]) if pooled is None else pooled
        if (needed := least_patients(choices.alphas[index], choices.delta) - count) > 0:
            label, asked = choices.class_map.labels[index], choices.coverage[index]
            short.append(Shortfall(label, count, math.ceil(needed / share), asked, _reachable(count, choices.delta)))
    # ccaps leaves out its hardest, and any that tie with one that it counts are counted too.
    needs = sorted((each.needed for each in short), reverse=True)[choices.exclude_hardest :]
    return [each for each in short if needs and each.needed <= needs[0]]


def _reachable(patients: int, delta: Fraction | None) -> float | None:
    percents = range(99, _LOWEST_PERCENT - 1, -1)
    return next((n / 100 for n in percents if least_patients(Fraction(100 - n, 100), delta) <= patients), None)


def shortfall_notes(choices: Choices, short: Sequence[Shortfall], unit: Unit) -> list[str]:
    if not short:
        return []
    if choices.method == "marginal":
        worst = max(short, key=lambda each: each.needed)
        return [f"{_sentence('The upload', worst, unit)} Until then no answer can be single."]
    remedy = (
        f"A class with too few {unit}s is in every set, so no answer can be single. Add {unit}s, ask less coverage "
        "of it, merge it with another (merge=NAME:CLASS,CLASS) or ignore it (ignore=CLASS)."
    )
    return [*(_sentence(each.label, each, unit) for each in short), remedy]


def _sentence(subject: str, short: Shortfall, unit: Unit) -> str:
    reach = f" With those it has, it could reach {short.reachable:.0%}." if short.reachable else ""
    return (
        f"{subject} has {short.patients:,} {unit}(s), and needs {short.needed:,} more for "
        f"{100 * short.asked:g}% coverage.{reach}"
    )
