"""How strange an image is to a calibration: whether it is out of scope, and what the drift alarm sees of it."""

import numpy as np
from scipy.special import softmax

from coverset.conformal.arrays import Flags, Floats, Indices
from coverset.conformal.outliers import OutlierTest
from coverset.model.evidence import EngineOutputs, Evidence
from coverset.model.scope import Scope

Observation = tuple[int, float]


class Judge:
    def __init__(self, evidence: Evidence, outputs: EngineOutputs, scope: Scope | None) -> None:
        self._evidence, self._outputs = evidence, outputs
        # Distances stored under another summary mean nothing under this one.
        self._comparable = scope is not None and scope.digest == evidence.scope
        self.measure = evidence.scope[:12] if self._comparable else "doubt"
        rows = np.arange(len(evidence.labels) if self._comparable else 0)
        labels, patients = evidence.labels[rows], None if evidence.patients is None else evidence.patients[rows]
        own = outputs.distances[rows, labels].astype(np.float64)
        self._outliers = scope and OutlierTest(own, labels, patients, scope.limits.tolist())

    def out_of_scope(self, distances: Floats) -> Flags:
        return self._outliers.flags(distances) if self._outliers else np.zeros(len(distances), dtype=bool)

    def p_values(self, distances: Floats) -> list[float] | list[None]:
        if self._outliers and self._comparable:
            return list(self._outliers.p_values(distances).tolist())
        return [None] * len(distances)

    def strangeness(self, logits: Floats, distances: Floats) -> Floats:
        """The distance from the likeliest class or, without a summary, the doubt about that class."""
        if self._comparable:
            return np.take_along_axis(distances, logits.argmax(axis=1)[:, None], axis=1)[:, 0]
        ranked = np.sort(logits, axis=1)
        doubt: Floats = ranked[:, -2] - ranked[:, -1]
        return doubt

    def input_observations(self) -> list[Observation]:
        """One image of each calibration patient, by its likeliest class."""
        rows = self._one_each(np.arange(len(self._evidence.labels)))
        logits = self._outputs.images[rows]
        strangeness = self.strangeness(logits, self._outputs.distances[rows])
        return list(zip(logits.argmax(axis=1).tolist(), strangeness.tolist(), strict=True))

    def outcome_observations(self, label: int) -> list[Observation]:
        """One image of each calibration patient with the class. The less likely it seemed, the stranger."""
        rows = self._one_each(np.flatnonzero(self._evidence.labels == label))
        chances = softmax(self._outputs.images[rows].astype(np.float64), axis=1)[:, label] if len(rows) else []
        return [(label, -float(chance)) for chance in chances]

    def _one_each(self, rows: Indices) -> Indices:
        # Rows are in the order of their hashes, so a patient's first is a random one.
        patients = self._evidence.patients
        return rows if patients is None else rows[np.unique(patients[rows], return_index=True)[1]]
