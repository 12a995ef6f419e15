"""Whether a validation passes."""

import math
from collections.abc import Iterator, Mapping, Sequence

from coverset.conformal.bounds import coverage_lower_bound
from coverset.evaluation.layout import percent
from coverset.evaluation.notes import percent_asked
from coverset.schemas.options import Unit
from coverset.schemas.validations import ClassValidation, Criterion, ValidationOptions

# The chance that a calibration whose classes are all exactly at their levels fails, shared out among them.
_FALSE_FAILURE = 0.05
_TELLING_GAP = 0.1
# Images of the wrong tissue get wide sets, which would pass for coverage.
_MOST_OUT_OF_SCOPE = 0.2


def patients_to_tell(level: float) -> int:
    """With this many and no miss, the coverage is no more than ten points under its level, at 95% confidence."""
    return max(2, math.ceil(math.log(0.05) / math.log(max(level - _TELLING_GAP, 0.01))))


def judge(
    classes: Sequence[ClassValidation], decisions: Mapping[str, float], options: ValidationOptions, unit: Unit
) -> Iterator[Criterion]:
    for each in classes:
        needed = options.min_patients or patients_to_tell(each.asked)
        covered = each.patients * (each.coverage or 0)
        highest = 1 - coverage_lower_bound(
            each.patients, covered, each.patients == each.images, _FALSE_FAILURE / len(classes)
        )
        checks = [
            (f"At least {needed} {unit}s", f"{each.patients:,}", each.patients >= needed),
            (
                f"Coverage not significantly under {percent_asked(each.asked)}",
                f"{percent(each.coverage)}, at most {percent(highest)}" if each.patients else "not measured",
                bool(each.patients) and highest >= each.asked,
            ),
        ]
        if (least := options.min_lower_bound) is not None:
            checks.append((f"Coverage surely {percent_asked(least)} or more", percent(each.low), each.low >= least))
        if (most := options.max_wrong_single) is not None:
            wrong = each.wrong_single.value if each.wrong_single else None
            met = wrong is not None and wrong <= most
            checks.append((f"Wrong single answers at most {percent_asked(most)}", percent(wrong), met))
        for requirement, found, met in checks:
            yield Criterion(label=each.label, requirement=requirement, found=found, met=met)
    single, flagged = decisions["single"], decisions["out_of_scope"]
    requirement = f"Out of scope at most {percent_asked(_MOST_OUT_OF_SCOPE)}"
    yield Criterion(label=None, requirement=requirement, found=percent(flagged), met=flagged <= _MOST_OUT_OF_SCOPE)
    if (least := options.min_single) is not None:
        requirement = f"Single answers at least {percent_asked(least)}"
        yield Criterion(label=None, requirement=requirement, found=percent(single), met=single >= least)
