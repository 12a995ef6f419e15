"""How strange an image is to a calibration: whether it is out of scope, and what the alarms see of it."""

import numpy as np

from coverset.calibration.data import CalibrationData, EngineOutputs
from coverset.conformal.arrays import Flags, Floats
from coverset.conformal.drift import ImageDriftTest
from coverset.conformal.outliers import OutlierTest, pooled_limit
from coverset.conformal.runs import RunTest
from coverset.model.scope import Scope

_BLIND = "This calibration can't flag images that are unlike its own. Calibrate again."


class ScopeCheck:
    """It goes by the model's classes, whether or not they are merged or ignored.

    `bundle_scope` is for calibrations of format 1, which were measured against their bundle's summary.
    """

    def __init__(self, data: CalibrationData, outputs: EngineOutputs, bundle_scope: Scope | None) -> None:
        self._data, self._outputs = data, outputs
        self._scope = scope = data.scope or bundle_scope
        self.can_flag = scope is not None
        # Distances stored under another summary mean nothing under this one.
        self._comparable = scope is not None and scope.digest == data.scope_digest
        self.measure = data.scope_digest[:12] if self._comparable else "doubt"
        rows = np.arange(len(data.labels) if self._comparable else 0)
        labels, patients = data.labels[rows], None if data.patients is None else data.patients[rows]
        own = outputs.distances[rows, labels].astype(np.float64)
        self._outliers = scope and OutlierTest(own, labels, patients, scope.limits.tolist(), scope.caps)
        # A format-1 calibration on images far from the bundle's has widened the limits until anything passes.
        is_blind = scope is None or (not data.scope and len(own) and np.median(own - scope.limits[labels]) > 0)
        self.notes = [_BLIND] if is_blind else []
        # An image must be near some class to be in scope, but near the very class that it is to be called.
        self.single_limit = pooled_limit(self._own_strangeness(), data.patients) if data.scope else np.inf

    def distances(self, embeddings: Floats, appearances: Floats) -> Floats:
        return self._scope.distances(embeddings, appearances) if self._scope else np.zeros((len(embeddings), 0))

    def out_of_scope(self, distances: Floats) -> Flags:
        return self._outliers.flags(distances) if self._outliers else np.zeros(len(distances), dtype=bool)

    def p_values(self, distances: Floats) -> list[float] | list[None]:
        if self._outliers and self._comparable:
            return list(self._outliers.p_values(distances).tolist())
        return [None] * len(distances)

    def strangeness(self, logits: Floats, distances: Floats) -> Floats:
        """The distance from the likeliest class that has images or, without a summary, the doubt about that class."""
        if self._comparable:
            likeliest = np.where(np.isfinite(distances), logits, -np.inf).argmax(axis=1)
            return np.take_along_axis(distances, likeliest[:, None], axis=1)[:, 0]
        ranked = np.sort(logits, axis=1)
        doubt: Floats = ranked[:, -2] - ranked[:, -1]
        return doubt

    def run_test(self) -> RunTest | None:
        return RunTest(self._own_strangeness(), self._data.labels, self._data.patients) if self._comparable else None

    def image_drift_test(self) -> ImageDriftTest:
        return ImageDriftTest(self._own_strangeness(), self._data.labels, self._data.patients)

    def _own_strangeness(self) -> Floats:
        return self.strangeness(self._outputs.images, self._outputs.distances).astype(np.float64)
