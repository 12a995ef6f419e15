"""Outputs that have been checked, and the part of a report that only counts them."""

from collections.abc import Sequence

import numpy as np

from coverset.conformal.arrays import Coverage, as_alphas, as_delta, as_labelled
from coverset.conformal.bounds import least_patients
from coverset.conformal.scores import log_softmax
from coverset.errors import InvalidInput
from coverset.evaluation.outputs import Outputs
from coverset.evaluation.results import ClassCount, Evaluation


class Labelled:
    """The last `ignored` columns are in no set, so `names` lacks them."""

    def __init__(self, outputs: Outputs, ignored: int = 0) -> None:
        logits, self.labels, self.patients = as_labelled(outputs.logits, outputs.labels, outputs.patients)
        self.names, self._caveats = tuple(outputs.classes[: logits.shape[1] - ignored]), tuple(outputs.caveats)
        if len(outputs.classes) != logits.shape[1]:
            raise InvalidInput("The outputs need a class name for each column.")
        self.log_p = log_softmax(logits)
        self.likeliest_right = self.log_p.argmax(axis=1) == self.labels
        # Each row's patient, or the row itself where there are no ids.
        self.owners = np.arange(len(logits)) if self.patients is None else self.patients
        self.patient_count = int(self.owners.max(initial=-1)) + 1

    def unmeasured(
        self,
        title: str,
        *,
        highest: Coverage,
        confidence: float | None,
        allow_empty: bool,
        exclude_hardest: int,
        guaranteed_classes: Sequence[int] | None,
        seed: int,
    ) -> Evaluation:
        """The data and the settings, with no results or notes yet. `highest` is the most coverage asked."""
        return Evaluation(
            title,
            unit="image" if self.patients is None else "patient",
            patients=self.patient_count,
            images=len(self.labels),
            accuracy=float(self.likeliest_right.mean()) if len(self.labels) else None,
            splits=0,
            calibration_patients=0,
            seed=seed,
            confidence=confidence,
            allow_empty=allow_empty,
            exclude_hardest=exclude_hardest,
            guaranteed_classes=None if guaranteed_classes is None else tuple(self.names[c] for c in guaranteed_classes),
            classes=self._count(highest, confidence),
            results=(),
            notes=(),
            caveats=self._caveats,
        )

    def _count(self, highest: Coverage, confidence: float | None) -> tuple[ClassCount, ...]:
        classes, delta = self.log_p.shape[1], as_delta(confidence)
        images = np.bincount(self.labels, minlength=classes).tolist()
        patients = np.bincount(np.unique(self.owners * classes + self.labels) % classes, minlength=classes).tolist()
        return tuple(
            ClassCount(name, patients[column], images[column], max(0, least_patients(alpha, delta) - patients[column]))
            for column, (name, alpha) in enumerate(zip(self.names, as_alphas(highest, len(self.names)), strict=True))
        )
