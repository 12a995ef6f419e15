"""What runs a network, and which kinds this machine has."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from coverset.images import Pixels
from coverset.model.bundle import Bundle

Logits = NDArray[np.float32]

REFERENCE_ENGINE = "torch-fp32"


class Engine(Protocol):
    """`run` takes (n, height, width, 3) pixels, n one of `batch_sizes`, from up to `streams` threads at once."""

    batch_sizes: Sequence[int]
    streams: int

    def run(self, pixels: Pixels) -> Logits: ...


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def engine_names(bundle: Bundle) -> list[str]:
    """The engines that can run the bundle here, fastest first."""
    return [REFERENCE_ENGINE]


def load_engine(name: str, bundle: Bundle, cache: Path) -> Engine:
    from coverset.model.torch_engine import TorchEngine

    return TorchEngine(bundle)
