"""Decides whether a labelled image overlaps with the data that made a model."""

from collections.abc import Callable
from pathlib import Path

from PIL import Image

from coverset.images import LabelledImage, Limits, PreparedImage, Preprocessing, decode
from coverset.images.copies import CopyIndex
from coverset.images.preprocessing import pixel_digest
from coverset.images.signatures import is_plain
from coverset.model.training_hashes import TrainingHashes

Refuse = Callable[[LabelledImage, PreparedImage], str | None]


class OverlapCheck:
    """`trained_on` is None for an imported model, and `tuned_on` for one that was never tuned. Safe on any thread.

    `also` may find a further reason against an image.
    """

    def __init__(
        self,
        trained_on: TrainingHashes | None,
        tuned_on: TrainingHashes | None,
        preprocessing: Preprocessing,
        limits: Limits,
        also: Refuse | None = None,
    ) -> None:
        self._also = also
        self._trained_on, self._colour, self._limits = trained_on, preprocessing.colour, limits
        self._uses = {
            use: hashes for use, hashes in (("trained or validated", trained_on), ("tuned", tuned_on)) if hashes
        }
        self._indexes = {
            use: CopyIndex(hashes.signatures) for use, hashes in self._uses.items() if hashes.signatures is not None
        }
        # A trained model is tuned on its training images, so their signatures serve for both.
        self._has_signatures = next(iter(self._uses), None) in self._indexes and not (
            trained_on and "signatures" in trained_on.gaps
        )

    def problem(self, image: LabelledImage, prepared: PreparedImage) -> str | None:
        """Why the image can't calibrate or evaluate the model, if it can't."""
        if use := self._use_of([prepared.digest]):
            return f"The model was {use} on this image."
        if self._uses and (use := self._use_of_original(image, prepared)):
            return f"This is a flipped, turned, resized or recompressed copy of an image that the model was {use} on."
        if self._trained_on and image.patient is not None and self._trained_on.has_patient(image.patient):
            return "The model was trained or validated on this patient."
        return self._also(image, prepared) if self._also else None

    def _use_of(self, digests: list[bytes]) -> str | None:
        return next((use for use, hashes in self._uses.items() if any(map(hashes.has_image, digests))), None)

    def _use_of_original(self, image: LabelledImage, prepared: PreparedImage) -> str | None:
        for use, index in self._indexes.items():
            if index.has_copy(prepared.signature):
                return use
        if self._has_signatures and not is_plain(prepared.signature):
            return None
        # Signatures can't tell here. Hashes still find lossless flips and turns, at the cost of decoding again.
        whole = decode(image.file.read(), self._colour, self._limits)
        return self._use_of([pixel_digest(whole.transpose(turn)) for turn in Image.Transpose])


def overlap_notes(bundle_path: Path, has_patients: bool, use: str = "calibration") -> list[str]:
    """What the check could not rule out, for a calibration with or without patient ids."""
    harm = "the guarantee doesn't hold" if use == "calibration" else "these figures flatter it"
    hashes, ending = TrainingHashes.load(bundle_path), f"was not checked. If it did, {harm}."
    if hashes is None:
        return [f"The model was imported, so whether it trained on the {use}'s images {ending}"]
    notes = []
    if "base" in hashes.gaps:
        notes.append(f"The model's base was imported, so whether that trained on the {use}'s images {ending}")
    if not (hashes.checks_patients and has_patients):
        subject = "model or its base" if "patients" in hashes.gaps else "model"
        notes.append(f"Whether the {subject} trained on other images of the {use}'s patients {ending}")
    return notes
