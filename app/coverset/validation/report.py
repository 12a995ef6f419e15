"""A validation as one page to print and sign, with no script and nothing to fetch."""

from jinja2 import ChoiceLoader, PackageLoader

from coverset.evaluation.page import templates
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.validations import Validation

_templates = templates.overlay(
    loader=ChoiceLoader([PackageLoader("coverset.validation"), PackageLoader("coverset.evaluation")])
)


def validation_page(id: str, result: Validation, calibration: StoredCalibration) -> str:
    return _templates.get_template("validation.html").render(id=id, result=result, calibration=calibration)
