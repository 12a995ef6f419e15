"""From a model's outputs to sets, decisions and answers."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from coverset import conformal
from coverset.calibration import thresholds
from coverset.calibration.choices import Choices
from coverset.calibration.data import CalibrationData, uniform
from coverset.calibration.scope_check import ScopeCheck
from coverset.conformal.arrays import Floats, Indices
from coverset.conformal.counts import ShareEstimator
from coverset.conformal.drift import AuditTest
from coverset.inference.runner import ImageOutputs
from coverset.model.scope import Scope
from coverset.schemas.calibrations import StoredCalibration
from coverset.schemas.options import PredictionOptions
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
        self.fewest_images = data.fewest_images or 1
        self.scope_check = check = ScopeCheck(data, data.outputs[engine], scope)
        self.notes = [*data.overlap_notes, *check.notes]
        self._data, self.engine, self._choices = data, engine, Choices.stored(stored)
        self.class_map, self.ranked = self._choices.class_map, self._choices.rank(data, engine)
        # Observations of strangeness are comparable only within one calibration and one way of measuring it.
        self.series = f"{stored.id}:{check.measure}"
        self.run_test = check.run_test()
        self.rule = lru_cache(64)(partial(DecisionRule, self))

    @cached_property
    def share_estimator(self) -> ShareEstimator:
        return ShareEstimator(*self._probabilities())

    def audit_test(self, label: str) -> AuditTest:
        labels = self.class_map.labels
        return AuditTest.for_class(*self._probabilities(), labels.index(label), len(labels), self.salt + label)

    def _probabilities(self) -> tuple[Floats, Indices, Indices | None]:
        """With their labels and patients."""
        logits, labels = self._choices.outputs(self._data, self.engine)
        return softmax(logits.astype(np.float64), axis=1), labels, self._data.patients


class DecisionRule:
    """A calibration at one request's coverage. A whole batch or slide is answered under one."""

    def __init__(self, fitted: FittedCalibration, options: PredictionOptions, alarms: tuple[Alarm, ...] = ()) -> None:
        summary, confidence = fitted.summary, options.confidence or fitted.summary.confidence
        self.class_map = fitted.class_map
        coverage = self.class_map.coverage(options.coverage, summary.coverages)
        self._rule, self.fitted = fitted.ranked.rule(coverage, confidence), fitted
        self._allow_empty = summary.allow_empty if options.allow_empty is None else options.allow_empty
        classes = thresholds.describe(self._rule, self.class_map, approximate=summary.is_approximate)
        self.classes = thresholds.without_guarantee(classes) if alarms else classes
        self.calibration = CalibrationUsed.model_validate(dict(summary) | {"confidence": confidence})
        self.alarms, self.series, self.run_test = list(alarms), fitted.series, fitted.run_test
        caveats = thresholds.caveats(classes, summary, summary.source)
        self.notes = [*(alarm.message for alarm in alarms), *caveats, *fitted.notes]

    def decide(self, outputs: ImageOutputs) -> Decisions:
        distances = self.fitted.scope_check.distances(outputs.embeddings, outputs.appearances)
        return self.decide_at(outputs.logits, outputs.digests, distances)

    def decide_at(self, logits: Floats, digests: Sequence[bytes], distances: Floats) -> Decisions:
        """For images or cases whose distances from the classes are known."""
        u = [uniform(self.fitted.salt, digest) for digest in digests]
        sets = self._rule.predict(self.class_map.logits(logits), u=u, allow_empty=self._allow_empty)
        return checked(sets, logits, distances, self.fitted.scope_check)

    def predictions(self, model: str, decisions: Decisions) -> Iterator[Prediction]:
        sets = decisions.sets
        answered, of_ignored = np.hsplit(sets.probabilities, [len(self.classes)])
        columns = (values.tolist() for values in (of_ignored, sets.in_set, sets.added, answered, sets.p_values))
        for decision, scope_p_value, ignored, *row in zip(
            sets.decisions, decisions.scope_p_values, *columns, strict=True
        ):
            classes = [
                ClassAnswer(**vars(threshold), in_set=in_set, added=added, probability=probability, p_value=p_value)
                for threshold, in_set, added, probability, p_value in zip(self.classes, *row, strict=True)
            ]
            prediction = Prediction(
                id=new_id(),
                model=model,
                prediction_set=[each.label for each in classes if each.in_set],
                decision=decision,
                classes=classes,
                calibration=self.calibration,
                scope_p_value=scope_p_value,
                alarms=self.alarms,
                notes=self.notes,
                ignored_probabilities=dict(zip(self.class_map.ignored, ignored, strict=True)),
            )
            yield out_of_scope(prediction, UNLIKE) if decision == "out_of_scope" else prediction


def checked(sets: conformal.Sets, logits: Floats, distances: Floats, check: ScopeCheck) -> Decisions:
    strangeness, is_single = check.strangeness(logits, distances), np.equal(sets.decisions, "single")
    if (flags := check.out_of_scope(distances) | (is_single & (strangeness > check.single_limit))).any():
        sets = replace(sets, decisions=np.where(flags, "out_of_scope", sets.decisions).tolist())
    return Decisions(sets, check.p_values(distances), strangeness)


def new_id() -> str:
    """Ids that begin with the time fall together in the record's index."""
    return f"{time.time_ns() // 10**6:012x}{secrets.token_hex(10)}"


def out_of_scope(prediction: Prediction, reason: str) -> Prediction:
    classes, notes = thresholds.without_guarantee(prediction.classes), [reason, *prediction.notes]
    return prediction.model_copy(update={"decision": "out_of_scope", "classes": classes, "notes": notes})
