"""A labelled data set, decoded once into a file, so that its pixels needn't fit in memory."""

import csv
import hashlib
import io
import json
import math
import statistics
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from coverset.errors import TooLarge, UnreadableImage
from coverset.images import LabelledImage, LabelledScan, LabelledSet, Limits, Pixels, Preprocessing, decode
from coverset.images.decoding import image_format
from coverset.images.signatures import Signature
from coverset.model.training_hashes import TrainingHashes
from coverset.training.tuner import OnStage

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Examples:
    """`patients` are codes. Without ids, each image is its own patient."""

    classes: tuple[str, ...]
    images: list[LabelledImage]
    digests: list[bytes]
    signatures: Signature
    pixels: Pixels
    labels: Indices
    patients: Indices

    @property
    def identity(self) -> str:
        """Changes with any image, label or patient."""
        digest = hashlib.sha256(json.dumps([self.classes, self.labels.tolist(), self.patients.tolist()]).encode())
        digest.update(b"".join(self.digests))
        return digest.hexdigest()

    def hashes(self, rows: Indices, with_patients: bool, base: Path | None = None) -> TrainingHashes:
        """The copies that the scan left out need no record: they match the signatures of the images that it kept."""
        patients = (str(self.images[row].patient) for row in rows) if with_patients else None
        return TrainingHashes.of((self.digests[row] for row in rows), patients, self.signatures[rows], base)


def choose_input_size(labelled: LabelledSet, limits: Limits) -> int:
    """About twice the images' side, up to DeiT's own 224: smaller patches of tissue give smaller sets."""
    sides = []
    for image in labelled.images[:: math.ceil(len(labelled.images) / 15)]:
        # The scan that follows lists every unreadable image.
        with suppress(UnreadableImage, TooLarge):
            sides.append(max(decode(image.file.read(), limits=limits).size))
    return min(224, max(64, 32 * round(statistics.median(sides or [224]) / 16)))


def load_examples(
    labelled: LabelledSet, preprocessing: Preprocessing, limits: Limits, scratch: Path, on_progress: OnStage
) -> Examples:
    """Decode as calibration and prediction do. The file in `scratch` has no name, so no crash leaves pixels behind."""
    images, digests, signatures = [], [], []
    scan = LabelledScan(labelled, preprocessing, limits, on_progress=partial(on_progress, "Reading images"))
    with TemporaryFile(dir=scratch) as file:
        for image, prepared in scan:
            file.write(prepared.pixels.tobytes())
            images.append(image)
            digests.append(prepared.digest)
            signatures.append(prepared.signature)
        file.flush()
        pixels = np.memmap(file, np.uint8, "r", shape=(len(images), preprocessing.height, preprocessing.width, 3))
    ids = [image.patient or index for index, image in enumerate(images)]
    labels = np.array([image.label for image in images])
    patients = np.unique(ids, return_inverse=True)[1]
    return Examples(labelled.classes, images, digests, np.stack(signatures), pixels, labels, patients)


def write_archive(path: Path, examples: Examples, rows: Indices) -> None:
    """Write some of the images, byte for byte, as an archive that `calibrate` and `evaluate` read."""
    has_patients = examples.images[0].patient is not None
    columns = ["file", "label", "patient"] if has_patients else ["file", "label"]
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(columns)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    with zipfile.ZipFile(draft, "w") as archive:
        for row in rows:
            image = examples.images[row]
            data = image.file.read()
            name = f"images/{row:06d}.{str(image_format(data)).lower().replace(' ', '')}"
            archive.writestr(name, data)
            table.writerow([name, examples.classes[image.label], image.patient][: len(columns)])
        archive.writestr("labels.csv", text.getvalue())
    draft.replace(path)
