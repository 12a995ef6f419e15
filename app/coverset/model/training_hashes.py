"""What a model was trained or validated on. Calibrating on any of it would make the guarantee false."""

import hashlib
import json
import secrets
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from coverset.images.signatures import SIDE, Signature
from coverset.model.bundle import damaged

HASHES_FILE = "seen.json"
SIGNATURES_FILE = "signatures.npz"


@dataclass(frozen=True, repr=False, eq=False)
class TrainingHashes:
    """Salted hashes of images' digests and, unless `patients` is None, of patient ids.

    `signatures` recognise altered copies of the images. Bundles from version 0.1.0 have none.
    """

    salt: bytes
    images: frozenset[str]
    patients: frozenset[str] | None
    signatures: Signature | None = None

    @classmethod
    def of(
        cls, digests: Iterable[bytes], patients: Iterable[str] | None = None, signatures: Signature | None = None
    ) -> "TrainingHashes":
        salt = secrets.token_bytes(16)
        return cls(
            salt,
            frozenset(_hash(salt, digest) for digest in digests),
            None if patients is None else frozenset(_hash(salt, patient.casefold().encode()) for patient in patients),
            # Sorted, so that their order tells nothing of labels or patients.
            None if signatures is None else np.unique(signatures, axis=0),
        )

    @classmethod
    def load(cls, bundle_path: Path) -> "TrainingHashes | None":
        """Read a bundle's hashes. An imported model has none."""
        try:
            stored = json.loads((bundle_path / HASHES_FILE).read_bytes())
            patients = None if stored["patients"] is None else frozenset(stored["patients"])
            return cls(bytes.fromhex(stored["salt"]), frozenset(stored["images"]), patients, _signatures(bundle_path))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile, zlib.error) as error:
            raise damaged(bundle_path.name, error) from error

    def save(self, bundle_path: Path) -> None:
        patients = None if self.patients is None else sorted(self.patients)
        stored = {"salt": self.salt.hex(), "images": sorted(self.images), "patients": patients}
        (bundle_path / HASHES_FILE).write_text(json.dumps(stored) + "\n")
        self.save_signatures(bundle_path)

    def save_signatures(self, bundle_path: Path) -> None:
        if self.signatures is not None:
            np.savez_compressed(bundle_path / SIGNATURES_FILE, signatures=self.signatures)

    @property
    def checks_patients(self) -> bool:
        return self.patients is not None

    def has_image(self, digest: bytes) -> bool:
        return _hash(self.salt, digest) in self.images

    def has_patient(self, patient: str) -> bool:
        return self.patients is not None and _hash(self.salt, patient.casefold().encode()) in self.patients


def _signatures(bundle_path: Path) -> Signature | None:
    if not (path := bundle_path / SIGNATURES_FILE).exists():
        return None
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        signatures: Signature = arrays["signatures"]
    if signatures.dtype != np.uint8 or signatures.shape[1:] != (SIDE, SIDE):
        raise ValueError(f"{SIGNATURES_FILE} holds no signatures")
    return signatures


def _hash(salt: bytes, value: bytes) -> str:
    return hashlib.blake2b(value, digest_size=10, salt=salt).hexdigest()
