"""What a bundle carries for the int8 engine, all of it measured on training and validation images."""

import hashlib
import io
from dataclasses import dataclass
from zipfile import BadZipFile

import numpy as np

from coverset.model.bundle import Bundle, damaged
from coverset.model.engine import Floats

TUNING_FILE = "tuning.npz"


@dataclass(frozen=True)
class Range:
    """For each channel of a layer's input: its mean, and how far it strays from that."""

    mean: Floats
    reach: Floats


@dataclass(frozen=True)
class Tuning:
    """`tokens` is how many patch tokens each block passes on."""

    ranges: dict[str, Range]
    tokens: tuple[int, ...]

    def to_bytes(self, bundle: Bundle) -> bytes:
        ranges = {f"range.{name}": np.stack([each.mean, each.reach]) for name, each in self.ranges.items()}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, weights=_digest(bundle), tokens=self.tokens, **ranges)
        return buffer.getvalue()

    @classmethod
    def of(cls, bundle: Bundle) -> "Tuning | None":
        """None if the bundle has none, or one made for other weights."""
        try:
            with np.load(io.BytesIO((bundle.path / TUNING_FILE).read_bytes()), allow_pickle=False) as arrays:
                names = [name for name in arrays.files if name.startswith("range.")]
                ranges = {name.removeprefix("range."): Range(*arrays[name]) for name in names}
                fits = arrays["weights"].item() == _digest(bundle)
                return cls(ranges, tuple(arrays["tokens"].tolist())) if fits else None
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, EOFError, BadZipFile) as error:
            raise damaged(bundle.name, error) from error


def _digest(bundle: Bundle) -> str:
    return hashlib.sha256(bundle.weights).hexdigest()
