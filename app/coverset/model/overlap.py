"""Decides whether a labelled image overlaps with the data that made a model."""

from dataclasses import dataclass

from coverset.images import LabelledImage, Limits, PreparedImage, Preprocessing
from coverset.model.seen import Seen


@dataclass(frozen=True)
class OverlapCheck:
    """`trained_on` is None for an imported model, and `tuned_on` for one that was never tuned."""

    trained_on: Seen | None
    tuned_on: Seen | None
    preprocessing: Preprocessing
    limits: Limits

    def problem(self, image: LabelledImage, prepared: PreparedImage) -> str | None:
        """Why the image can't calibrate or evaluate the model, if it can't."""
        if self.trained_on and self.trained_on.has_image(prepared.digest):
            return "The model was trained or validated on this image."
        if self.tuned_on and self.tuned_on.has_image(prepared.digest):
            return "The model was tuned on this image."
        if self.trained_on and image.patient is not None and self.trained_on.has_patient(image.patient):
            return "The model was trained or validated on this patient."
        return None
