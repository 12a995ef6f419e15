"""The kinds of job. A new one needs a handler, a row here and a route that submits it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType

from pydantic import BaseModel

from coverset.jobs.adapt import run_adaptation
from coverset.jobs.analyse_slide import run_slide
from coverset.jobs.answer_case import run_case
from coverset.jobs.attempt import Attempt, LastStep
from coverset.jobs.calibrate import run_calibration
from coverset.jobs.validate import run_validation
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.cases import CaseAnswer, CaseCounts
from coverset.schemas.models import Adaptation
from coverset.schemas.slides import SlideSummary
from coverset.schemas.validations import Validation


@dataclass(frozen=True)
class JobKind:
    """`shared` says that every key may see such a job, and not only its own and the admins'.

    A purge removes the job and its result files, and counts them under `purged_as`. Only a kind that holds nothing of
    any one patient may say None.
    """

    run: Callable[[Attempt], LastStep]
    result: type[BaseModel] | UnionType
    shared: bool
    purged_as: str | None


KINDS = {
    "calibration": JobKind(run_calibration, StoredCalibration, shared=True, purged_as=None),
    "slide": JobKind(run_slide, SlideSummary, shared=False, purged_as="slides"),
    "case": JobKind(run_case, CaseAnswer | CaseCounts, shared=False, purged_as="cases"),
    "adaptation": JobKind(run_adaptation, Adaptation, shared=True, purged_as=None),
    "validation": JobKind(run_validation, Validation, shared=True, purged_as=None),
}
