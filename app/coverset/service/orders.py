"""A request that has passed every check that needs no image, and the step from an engine's outputs to its sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coverset.conformal import Sets
from coverset.conformal.arrays import Floats
from coverset.model.evidence import uniform
from coverset.model.runner import Reading
from coverset.service.access import Caller
from coverset.service.answers import Alarm, ClassThreshold
from coverset.service.options import PredictionOptions
from coverset.service.served import BoundCalibration, ServedModel, Terms
from coverset.service.thresholds import without_guarantee
from coverset.store.monitoring import Observation


@dataclass(frozen=True)
class Verdicts:
    """An entry for each image."""

    sets: Sets
    scope_p_values: Sequence[float | None]
    strangeness: Floats


@dataclass(frozen=True)
class Order:
    """A whole batch or slide is answered under one."""

    model: ServedModel
    calibration: BoundCalibration
    terms: Terms
    options: PredictionOptions
    caller: Caller
    alarms: list[Alarm]

    @classmethod
    def of(cls, model: ServedModel, options: PredictionOptions, caller: Caller, id: str | None = None) -> "Order":
        """Under the active calibration, unless `id` names another."""
        calibration = model.bound(id) if id else model.active()
        return cls(model, calibration, calibration.terms(options), options, caller, calibration.alarms())

    @property
    def notes(self) -> list[str]:
        return [*(alarm.message for alarm in self.alarms), *self.terms.notes]

    @property
    def classes(self) -> list[ClassThreshold]:
        return without_guarantee(self.terms.classes) if self.alarms else self.terms.classes

    def verdicts(self, readings: Sequence[Reading], digests: Sequence[bytes]) -> Verdicts:
        """Images and slides' tiles both come here."""
        judge, u = self.calibration.judge, np.array([uniform(self.calibration.salt, digest) for digest in digests])
        logits, embeddings, appearances = map(np.array, zip(*readings, strict=True))
        distances = judge.distances(embeddings, appearances)
        sets = self.terms.rule.predict(logits, u=u, allow_empty=self.terms.allow_empty)
        if (flags := judge.out_of_scope(distances)).any():
            sets = replace(sets, decisions=np.where(flags, "out_of_scope", sets.decisions).tolist())
        return Verdicts(sets, judge.p_values(distances), judge.strangeness(logits, distances))

    def observation(self, unit: str, likelihoods: Floats, strangeness: float) -> Observation:
        """What the alarm on images is to count for a patient or a slide."""
        series, likeliest = self.calibration.series, int(likelihoods.argmax())
        return Observation(series=series, unit_hash=unit, likeliest=likeliest, strangeness=float(strangeness))
