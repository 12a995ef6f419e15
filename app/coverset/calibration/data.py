"""What a calibration keeps of its images, and what binds it to one scoring pipeline."""

import hashlib
import io
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coverset.images.signatures import Signature
from coverset.inference.engine import Floats, Logits
from coverset.model.scope import Scope

# The share of an exact adaptation's patients that calibrate. The others fit the head.
EXACT_SHARE = 0.5

_OPTIONAL_HEADERS = ("known_patients", "duplicates", "notes", "cross_fitted", "fewest_images", "plan")


@dataclass(frozen=True)
class EngineOutputs:
    """One engine's logits on the calibration images and on the controls, and the images' distances from the classes."""

    images: Logits
    controls: Logits
    distances: Floats


@dataclass(frozen=True)
class CalibrationData:
    """`patients` are numbered from 0, or absent when the unit is the image. `controls` are encoded drawings.

    `scope_digest` names the summary that the distances were measured from, if there was one. That is `scope`, or in
    format 1 the bundle's. `known_patients` is how many the ids showed, whatever the unit. `cross_fitted` says that
    these patients also fitted the model's head, and that each was scored by a head that had not seen them.
    Where each row is a whole case, `fewest_images` is the least that a new one may have. `plan` is the digest of the
    int8 engine's.
    """

    fingerprint: str
    labels: NDArray[np.int64]
    patients: NDArray[np.int64] | None
    salt: str
    uniforms: NDArray[np.float64]
    controls: Sequence[bytes]
    outputs: dict[str, EngineOutputs]
    scope_digest: str = ""
    scope: Scope | None = None
    known_patients: int | None = None
    duplicates: int = 0
    notes: Sequence[str] = ()
    cross_fitted: bool = False
    fewest_images: int | None = None
    plan: str | None = None
    # A 12 by 12 grey sketch of each image, in no order, by which a validation knows altered copies.
    signatures: Signature | None = None
    # Not stored here. The store keeps keyed hashes of them, where a purge reaches.
    patient_ids: Collection[str] = ()
    # Not stored, since they follow from the bundle.
    overlap_notes: Sequence[str] = ()
    # Not stored: the same upload has just made the model.
    adapted: bool = False

    @property
    def patient_count(self) -> int | None:
        return self.known_patients if self.patients is None else len(set(self.patients.tolist()))

    @property
    def share_of_upload(self) -> float:
        return EXACT_SHARE if self.adapted and not self.cross_fitted else 1

    def has_thresholds_of(self, other: "CalibrationData") -> bool:
        """Whether both come from the same labelled images through the same engines."""

        def parts(each: CalibrationData) -> list[Any]:
            return [
                each.fingerprint,
                each.salt,
                each.labels,
                each.patients,
                *(part.images for part in each.outputs.values()),
            ]

        return len(self.outputs) == len(other.outputs) and all(map(np.array_equal, parts(self), parts(other)))

    def to_bytes(self) -> bytes:
        header = {
            "fingerprint": self.fingerprint,
            "salt": self.salt,
            "scope": self.scope_digest,
            "known_patients": self.known_patients,
            "duplicates": self.duplicates,
            "notes": self.notes,
            "cross_fitted": self.cross_fitted,
            "fewest_images": self.fewest_images,
            "plan": self.plan,
            "engines": list(self.outputs),
        }
        arrays: dict[str, Any] = {
            "header": np.array(json.dumps(header)),
            "labels": self.labels,
            "uniforms": self.uniforms,
            **(self.scope.to_arrays() if self.scope else {}),
        }
        arrays |= {name: each for name in ("patients", "signatures") if (each := getattr(self, name)) is not None}
        for index, control in enumerate(self.controls):
            arrays[f"control_{index}"] = np.frombuffer(control, np.uint8)
        for engine, outputs in self.outputs.items():
            arrays |= {f"{engine}_{part}": array for part, array in vars(outputs).items()}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "CalibrationData":
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            return cls(
                fingerprint=header["fingerprint"],
                labels=arrays["labels"],
                patients=arrays.get("patients"),
                signatures=arrays.get("signatures"),
                salt=header["salt"],
                uniforms=arrays["uniforms"],
                controls=[arrays[name].tobytes() for name in arrays.files if name.startswith("control_")],
                scope_digest=header["scope"],
                scope=Scope.from_arrays(arrays),
                **{name: header[name] for name in _OPTIONAL_HEADERS if name in header},
                outputs={
                    engine: EngineOutputs(*(arrays[f"{engine}_{part}"] for part in ("images", "controls", "distances")))
                    for engine in header["engines"]
                },
            )


def uniform(salt: str, digest: bytes) -> float:
    """The randomised scores' `u` for an image: uniform in (0, 1), and the same each time."""
    bits = int.from_bytes(hashlib.sha256(salt.encode() + digest).digest()[:6])
    return (bits + 0.5) / 2**48
