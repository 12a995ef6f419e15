"""What a calibration keeps of its images, and what binds it to one scoring pipeline. It holds no image of theirs."""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coverset.model.engine import Logits

REFERENCE_FILE = "calibration.npz"


@dataclass(frozen=True)
class EngineOutputs:
    """One engine's logits on the calibration images, and on the control images."""

    images: Logits
    controls: Logits


@dataclass(frozen=True)
class Evidence:
    """`patients` are numbered from 0, or absent when the unit is the image. `controls` are encoded drawings."""

    fingerprint: str
    labels: NDArray[np.int64]
    patients: NDArray[np.int64] | None
    salt: str
    uniforms: NDArray[np.float64]
    controls: Sequence[bytes]
    outputs: dict[str, EngineOutputs]

    def to_bytes(self) -> bytes:
        header = {"fingerprint": self.fingerprint, "salt": self.salt, "engines": list(self.outputs)}
        arrays = {"header": np.array(json.dumps(header)), "labels": self.labels, "uniforms": self.uniforms}
        if self.patients is not None:
            arrays["patients"] = self.patients
        for index, control in enumerate(self.controls):
            arrays[f"control_{index}"] = np.frombuffer(control, np.uint8)
        for engine, outputs in self.outputs.items():
            arrays |= {f"{engine}_images": outputs.images, f"{engine}_controls": outputs.controls}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Evidence":
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            return cls(
                fingerprint=header["fingerprint"],
                labels=arrays["labels"],
                patients=arrays.get("patients"),
                salt=header["salt"],
                uniforms=arrays["uniforms"],
                controls=[arrays[name].tobytes() for name in arrays.files if name.startswith("control_")],
                outputs={
                    engine: EngineOutputs(arrays[f"{engine}_images"], arrays[f"{engine}_controls"])
                    for engine in header["engines"]
                },
            )


def uniform(salt: str, digest: bytes) -> float:
    """The randomised scores' `u` for an image: uniform in (0, 1), and the same each time."""
    bits = int.from_bytes(hashlib.sha256(salt.encode() + digest).digest()[:6])
    return (bits + 0.5) / 2**48
