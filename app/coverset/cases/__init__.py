"""Answers for whole cases. `fit_cases` takes bags of features from any encoder."""

from coverset.cases.bags import CaseModel, fit_cases

__all__ = ["CaseModel", "fit_cases"]
