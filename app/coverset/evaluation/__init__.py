"""Comparing methods on held-out outputs, and reporting what was found."""

from coverset.evaluation.output_files import read_outputs
from coverset.evaluation.outputs import Outputs, Values
from coverset.evaluation.page import to_html
from coverset.evaluation.results import Evaluation, Result, to_json
from coverset.evaluation.splits import evaluate
from coverset.evaluation.stored import calibration_report
from coverset.evaluation.terminal import to_terminal

__all__ = [
    "Evaluation",
    "Outputs",
    "Result",
    "Values",
    "calibration_report",
    "evaluate",
    "read_outputs",
    "to_html",
    "to_json",
    "to_terminal",
]
