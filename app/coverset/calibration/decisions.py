"""From a model's outputs to sets, decisions and answers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from coverset import conformal
from coverset.calibration import thresholds
from coverset.calibration.data import CalibrationData, uniform
from coverset.calibration.scope_check import ScopeCheck
from coverset.conformal.arrays import Floats
from coverset.inference.runner import ImageOutputs
from coverset.model.scope import Scope
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import PredictionOptions, coverage_by_class
from coverset.schemas.predictions import Alarm, CalibrationUsed, ClassAnswer, Prediction
from coverset.schemas.wording import UNLIKE


class Decisions(NamedTuple):
    """An entry for each image."""

    sets: conformal.Sets
    scope_p_values: Sequence[float | None]
    strangeness: Floats


class FittedCalibration:
    """A stored calibration's statistics, from the outputs of one of its engines."""

    def __init__(self, stored: StoredCalibration, data: CalibrationData, engine: str, scope: Scope | None) -> None:
        self.id, self.summary, self.salt = stored.id, stored, data.salt
        self.scope_check = check = ScopeCheck(data, data.outputs[engine], scope)
        self.notes = [*data.overlap_notes, *check.notes]
        self.labels = [each.label for each in stored.classes]
        self.ranked = thresholds.rank(data, engine, self.labels, stored)
        # Observations of strangeness are comparable only within one calibration and one way of measuring it.
        self.series = f"{stored.id}:{check.measure}"
        self.run_test = check.run_test()
        self.rule = lru_cache(64)(partial(DecisionRule, self))


class DecisionRule:
    """A calibration at one request's coverage. A whole batch or slide is answered under one."""

    def __init__(self, fitted: FittedCalibration, options: PredictionOptions, alarms: tuple[Alarm, ...] = ()) -> None:
        summary, confidence = fitted.summary, options.confidence or fitted.summary.confidence
        coverage = coverage_by_class(options.coverage, fitted.labels, summary.coverages)
        self._rule, self._fitted = fitted.ranked.rule(coverage, confidence), fitted
        self._allow_empty = summary.allow_empty if options.allow_empty is None else options.allow_empty
        classes = thresholds.describe(self._rule, fitted.labels, approximate=summary.is_approximate)
        self.classes = thresholds.without_guarantee(classes) if alarms else classes
        self.calibration = CalibrationUsed.model_validate(dict(summary) | {"confidence": confidence})
        self.alarms, self.series, self.run_test = list(alarms), fitted.series, fitted.run_test
        caveats = thresholds.caveats(classes, summary, summary.source)
        self.notes = [*(alarm.message for alarm in alarms), *caveats, *fitted.notes]

    def decide(self, outputs: ImageOutputs) -> Decisions:
        u, check = [uniform(self._fitted.salt, digest) for digest in outputs.digests], self._fitted.scope_check
        sets = self._rule.predict(outputs.logits, u=u, allow_empty=self._allow_empty)
        distances = check.distances(outputs.embeddings, outputs.appearances)
        strangeness, is_single = check.strangeness(outputs.logits, distances), np.equal(sets.decisions, "single")
        if (flags := check.out_of_scope(distances) | (is_single & (strangeness > check.single_limit))).any():
            sets = replace(sets, decisions=np.where(flags, "out_of_scope", sets.decisions).tolist())
        return Decisions(sets, check.p_values(distances), strangeness)

    def predictions(self, model: str, decisions: Decisions, ids: Iterable[str]) -> Iterator[Prediction]:
        sets = decisions.sets
        columns = (values.tolist() for values in (sets.in_set, sets.added, sets.probabilities, sets.p_values))
        for id, decision, scope_p_value, *row in zip(
            ids, sets.decisions, decisions.scope_p_values, *columns, strict=True
        ):
            classes = [
                ClassAnswer(**vars(threshold), in_set=in_set, added=added, probability=probability, p_value=p_value)
                for threshold, in_set, added, probability, p_value in zip(self.classes, *row, strict=True)
            ]
            prediction = Prediction(
                id=id,
                model=model,
                prediction_set=[each.label for each in classes if each.in_set],
                decision=decision,
                classes=classes,
                calibration=self.calibration,
                scope_p_value=scope_p_value,
                alarms=self.alarms,
                notes=self.notes,
            )
            yield out_of_scope(prediction, UNLIKE) if decision == "out_of_scope" else prediction


def out_of_scope(prediction: Prediction, reason: str) -> Prediction:
    classes, notes = thresholds.without_guarantee(prediction.classes), [reason, *prediction.notes]
    return prediction.model_copy(update={"decision": "out_of_scope", "classes": classes, "notes": notes})
