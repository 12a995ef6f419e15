"""What a model was trained or validated on. Calibrating on any of it would make the guarantee false."""

import hashlib
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from coverset.model.bundle import damaged

SEEN_FILE = "seen.json"


@dataclass(frozen=True, repr=False)
class Seen:
    """Salted hashes of images' digests and, unless `patients` is None, of patient ids."""

    salt: bytes
    images: frozenset[str]
    patients: frozenset[str] | None

    @classmethod
    def of(cls, digests: Iterable[bytes], patients: Iterable[str] | None = None) -> "Seen":
        salt = secrets.token_bytes(16)
        return cls(
            salt,
            frozenset(_hash(salt, digest) for digest in digests),
            None if patients is None else frozenset(_hash(salt, patient.casefold().encode()) for patient in patients),
        )

    @classmethod
    def load(cls, bundle_path: Path) -> "Seen | None":
        """Read a bundle's hashes. An imported model has none."""
        try:
            stored = json.loads((bundle_path / SEEN_FILE).read_bytes())
            patients = None if stored["patients"] is None else frozenset(stored["patients"])
            return cls(bytes.fromhex(stored["salt"]), frozenset(stored["images"]), patients)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise damaged(bundle_path.name, error) from error

    def save(self, bundle_path: Path) -> None:
        patients = None if self.patients is None else sorted(self.patients)
        stored = {"salt": self.salt.hex(), "images": sorted(self.images), "patients": patients}
        (bundle_path / SEEN_FILE).write_text(json.dumps(stored) + "\n")

    @property
    def checks_patients(self) -> bool:
        return self.patients is not None

    def has_image(self, digest: bytes) -> bool:
        return _hash(self.salt, digest) in self.images

    def has_patient(self, patient: str) -> bool:
        return self.patients is not None and _hash(self.salt, patient.casefold().encode()) in self.patients


def _hash(salt: bytes, value: bytes) -> str:
    return hashlib.blake2b(value, digest_size=10, salt=salt).hexdigest()
