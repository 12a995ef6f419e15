"""Prediction sets with a coverage guarantee for every class: arrays in, arrays out."""

from coverset.conformal.calibration import Calibration, calibrate
from coverset.conformal.decisions import Decision
from coverset.conformal.left_out import LeftOutSets, leave_one_out
from coverset.conformal.methods import METHODS, Method
from coverset.conformal.rule import ClassGuarantee, Rule, Sets
from coverset.conformal.scores import SCORES, Score

__all__ = [
    "METHODS",
    "SCORES",
    "Calibration",
    "ClassGuarantee",
    "Decision",
    "LeftOutSets",
    "Method",
    "Rule",
    "Score",
    "Sets",
    "calibrate",
    "leave_one_out",
]
