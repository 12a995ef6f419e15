"""What a model was trained or validated on. Calibrating on any of it would make the guarantee false."""

import hashlib
import json
import secrets
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile

import numpy as np

from coverset.images.signatures import SIDE, Signature
from coverset.model.bundle import damaged

HASHES_FILE = "seen.json"
SIGNATURES_FILE = "signatures.npz"

# What a model inherited no record of: anything that its base trained on, some patients, or some images' signatures.
Gap = Literal["base", "patients", "signatures"]


@dataclass(frozen=True, repr=False, eq=False)
class TrainingHashes:
    """Salted hashes of images' digests and, unless `patients` is None, of patient ids.

    `signatures` recognise altered copies of the images. Bundles from version 0.1.0 have none.
    """

    salt: bytes
    images: frozenset[str]
    patients: frozenset[str] | None
    signatures: Signature | None = None
    gaps: frozenset[Gap] = frozenset()

    @classmethod
    def of(
        cls,
        digests: Iterable[bytes],
        patients: Iterable[str] | None = None,
        signatures: Signature | None = None,
        base: Path | None = None,
    ) -> "TrainingHashes":
        """`base` is the bundle that the model started from. Its hashes are kept, and so its salt must be."""
        inherited = None if base is None else cls.load(base)
        salt = inherited.salt if inherited else secrets.token_bytes(16)
        own = cls(
            salt,
            frozenset(_hash(salt, digest) for digest in digests),
            None if patients is None else frozenset(_hash(salt, patient.casefold().encode()) for patient in patients),
            # Sorted, so that their order tells nothing of labels or patients.
            None if signatures is None else np.unique(signatures, axis=0),
        )
        if inherited:
            return own._joined(inherited)
        return own if base is None else replace(own, gaps=frozenset({"base"}))

    def _joined(self, other: "TrainingHashes") -> "TrainingHashes":
        patients = [each.patients for each in (self, other) if each.patients is not None]
        signatures = [each.signatures for each in (self, other) if each.signatures is not None]
        partial: dict[Gap, bool] = {"patients": len(patients) == 1, "signatures": len(signatures) == 1}
        return TrainingHashes(
            self.salt,
            self.images | other.images,
            frozenset[str]().union(*patients) if patients else None,
            np.unique(np.concatenate(signatures), axis=0) if signatures else None,
            self.gaps | other.gaps | {gap for gap, found in partial.items() if found},
        )

    @classmethod
    def load(cls, bundle_path: Path) -> "TrainingHashes | None":
        """Read a bundle's hashes. An imported model has none."""
        try:
            stored = json.loads((bundle_path / HASHES_FILE).read_bytes())
            patients = None if stored["patients"] is None else frozenset(stored["patients"])
            images, gaps = frozenset(stored["images"]), frozenset(stored.get("gaps", ()))
            return cls(bytes.fromhex(stored["salt"]), images, patients, _signatures(bundle_path), gaps)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile, zlib.error) as error:
            raise damaged(bundle_path.name, error) from error

    def save(self, bundle_path: Path) -> None:
        patients = None if self.patients is None else sorted(self.patients)
        stored = {"salt": self.salt.hex(), "images": sorted(self.images), "patients": patients}
        stored |= {"gaps": sorted(self.gaps)} if self.gaps else {}
        (bundle_path / HASHES_FILE).write_text(json.dumps(stored) + "\n")
        self.save_signatures(bundle_path)

    def save_signatures(self, bundle_path: Path) -> None:
        if self.signatures is not None:
            np.savez_compressed(bundle_path / SIGNATURES_FILE, signatures=self.signatures)

    @property
    def checks_patients(self) -> bool:
        return self.patients is not None and "patients" not in self.gaps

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
