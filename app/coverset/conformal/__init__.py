"""Prediction sets with a coverage guarantee for every class: arrays in, arrays out."""

from coverset.conformal.calibration import Calibration, calibrate
from coverset.conformal.decisions import Decision
from coverset.conformal.methods import METHODS, Method
from coverset.conformal.rule import ClassGuarantee, Rule, Sets
from coverset.conformal.scores import SCORES, Score

__all__ = [
    "METHODS",
    "SCORES",
    "Calibration",
    "ClassGuarantee",
    "Decision",
    "Method",
    "Rule",
    "Score",
    "Sets",
    "calibrate",
]
