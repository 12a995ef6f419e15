"""Refuses what a calibration has seen. The model's own check covers what it was trained on."""

from collections.abc import Callable, Collection

from coverset.calibration.data import CalibrationData, uniform
from coverset.images import LabelledImage, PreparedImage
from coverset.images.copies import CopyIndex


class CalibrationOverlap:
    """`patients` are the calibration's, as `hash_patient` gives them. Safe on any thread."""

    def __init__(self, data: CalibrationData, patients: Collection[str], hash_patient: Callable[[str], str]) -> None:
        self._salt, self._uniforms = data.salt, set(data.uniforms.tolist())
        self._copies = None if data.signatures is None else CopyIndex(data.signatures)
        self._patients, self._hash_patient = patients, hash_patient

    def has(self, digest: bytes) -> bool:
        """A calibration's uniforms are 48-bit hashes of its images or cases, so even the oldest ones can tell."""
        return uniform(self._salt, digest) in self._uniforms

    def problem(self, image: LabelledImage, prepared: PreparedImage) -> str | None:
        if self.has(prepared.digest):
            return "The calibration was made on this image."
        if self._copies and self._copies.has_copy(prepared.signature):
            return "This is one of the calibration's images, or a flipped, turned, resized or recompressed copy."
        if image.patient is not None and self._hash_patient(image.patient) in self._patients:
            return "The calibration was made on this patient."
        return None

    def notes(self, has_patients: bool) -> list[str]:
        unchecked = ["other images of the calibration's patients"] * (not (self._patients and has_patients))
        unchecked += ["altered copies of the calibration's images"] * (self._copies is None)
        return [f"Whether the upload holds {each} could not be checked." for each in unchecked]
