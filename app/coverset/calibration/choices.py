"""What a calibration was asked for, checked, and in the terms that `conformal` takes."""

from collections.abc import Sequence
from typing import Any

from coverset import conformal
from coverset.calibration.class_map import ClassMap
from coverset.calibration.data import CalibrationData
from coverset.conformal.arrays import Floats, Indices, as_alphas, as_delta
from coverset.conformal.calibration import ccaps_candidates
from coverset.schemas.calibrations import CalibrationSummary
from coverset.schemas.options import DEFAULT_COVERAGE, CalibrationOptions


class Choices:
    """`counted` are the labels that may decide a threshold: all, unless ccaps names some."""

    def __init__(
        self, class_map: ClassMap, coverage: Sequence[float], given: CalibrationOptions | CalibrationSummary
    ) -> None:
        self.class_map, self.coverage, self.confidence = class_map, coverage, given.confidence
        self.method, self.exclude_hardest = given.method, given.exclude_hardest
        named = [class_map.index(name) for name in given.guaranteed_classes]
        self.guaranteed_classes = [class_map.labels[index] for index in named]
        self.counted = ccaps_candidates(len(coverage), given.method, named or None, given.exclude_hardest)
        self.alphas, self.delta = as_alphas(coverage, len(coverage)), as_delta(given.confidence)
        self.keywords: dict[str, Any] = given.model_dump(include={"method", "score", "exclude_hardest"})
        self.keywords |= {"guaranteed_classes": named or None, "ignored": len(class_map.ignored)}

    @classmethod
    def asked(cls, options: CalibrationOptions, classes: Sequence[str]) -> "Choices":
        class_map = ClassMap.asked(options, classes)
        return cls(class_map, class_map.coverage(options.coverage, [DEFAULT_COVERAGE] * len(class_map.labels)), options)

    @classmethod
    def stored(cls, summary: CalibrationSummary) -> "Choices":
        return cls(ClassMap.stored(summary), summary.coverages, summary)

    def outputs(self, data: CalibrationData, engine: str) -> tuple[Floats, Indices]:
        """The images' logits and true classes, by the class map's columns."""
        return self.class_map.logits(data.outputs[engine].images), self.class_map.true_columns(data.labels)

    def rank(self, data: CalibrationData, engine: str) -> conformal.Calibration:
        return conformal.calibrate(*self.outputs(data, engine), data.patients, u=data.uniforms, **self.keywords)

    def leave_one_out(self, data: CalibrationData, engine: str) -> conformal.LeftOutSets:
        asked = {"coverage": self.coverage, "confidence": self.confidence, **self.keywords}
        return conformal.leave_one_out(*self.outputs(data, engine), data.patients, u=data.uniforms, **asked)
