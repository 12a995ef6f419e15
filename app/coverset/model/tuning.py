"""What a bundle carries that was measured on sample images: which engines are accurate enough."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverset.model.bundle import TUNING_FILE, Bundle
from coverset.model.plan import Plan, Range
from coverset.model.scope import Scope
from coverset.model.training_hashes import TrainingHashes


@dataclass(frozen=True)
class Tuning:
    """`hashes` holds the sample images, which calibration refuses just as it does training images.

    `bf16` allows those engines, for a network without a `plan` for int8.
    Only format 1 wrote a `scope`. It is kept for the calibrations that were measured against it.
    """

    plan: Plan | None = None
    scope: Scope | None = None
    hashes: TrainingHashes | None = None
    bf16: bool = False

    def to_bytes(self, bundle: Bundle) -> bytes:
        arrays: dict[str, Any] = {"fingerprint": bundle.network_fingerprint, "bf16": self.bf16}
        if self.plan:
            arrays["tokens"] = self.plan.tokens
            arrays |= {f"range.{name}": np.stack([each.mean, each.reach]) for name, each in self.plan.ranges.items()}
        if self.scope:
            arrays |= self.scope.to_arrays()
        if self.hashes:
            arrays |= {"seen.salt": self.hashes.salt.hex(), "seen.images": sorted(self.hashes.images)}
            if self.hashes.signatures is not None:
                arrays["seen.signatures"] = self.hashes.signatures
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def of(cls, bundle: Bundle) -> "Tuning":
        """Empty if the bundle has none, or one made for other weights or another input."""
        path = bundle.path / TUNING_FILE
        if not path.exists():
            return cls()
        with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as arrays:
            return (
                cls._from_arrays(dict(arrays)) if arrays["fingerprint"].item() == bundle.network_fingerprint else cls()
            )

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Any]) -> "Tuning":
        ranges = {key.removeprefix("range."): Range(*arrays[key]) for key in arrays if key.startswith("range.")}
        hashes = None
        if "seen.salt" in arrays:
            salt, images = bytes.fromhex(arrays["seen.salt"].item()), frozenset(arrays["seen.images"].tolist())
            hashes = TrainingHashes(salt, images, None, arrays.get("seen.signatures"))
        return cls(
            Plan(ranges, tuple(arrays["tokens"].tolist())) if ranges else None,
            Scope.from_arrays(arrays),
            hashes,
            bool(arrays.get("bf16")),
        )
