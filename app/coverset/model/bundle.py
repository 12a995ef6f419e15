"""A model as data: a folder with timm's `config.json` and `model.safetensors`."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from safetensors import SafetensorError

from coverset.errors import DamagedBundle
from coverset.images import File, LabelledSet, Level, Limits, Preprocessing, open_labelled
from coverset.model.case_head import CaseHead
from coverset.model.head import Head

# Format 2 has a head of its own. A bundle without one is still written as format 1.
FORMAT_VERSION = 2
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
HEAD_FILE = "head.safetensors"
CASE_HEAD_FILE = "case-head.safetensors"
# Holds the id of the job that is making the bundle, which is hidden until the file is gone.
PENDING_FILE = ".pending"
TUNING_FILE = "tuning.npz"
CALIBRATION_FILE = "calibration.npz"
# For each view of an image: whether rows and columns swap, and which of the two then flip.
VIEWS = [(swap, axes) for swap in (False, True) for axes in ((), (0, 1), (0,), (1,))]


@dataclass(frozen=True)
class ModelConfig:
    """All that decides a model's output, apart from its weights.

    `views` is how many flips and quarter turns of an image are averaged. `tile_microns` is the side of the square
    of tissue that an image shows, and is absent for a model of single cells or of no fixed scale.
    `base_classes` are those of the network, if the bundle has a head of its own that gives `classes` instead.
    A model of whole cases has `image_classes`: those of its base, whose probabilities its case head reads.
    """

    architecture: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    model_args: dict[str, Any] = field(default_factory=dict)
    views: int = 1
    tile_microns: float | None = None
    base_classes: tuple[str, ...] | None = None
    image_classes: tuple[str, ...] | None = None

    @property
    def level(self) -> Level:
        return "image" if self.image_classes is None else "case"

    @property
    def is_adapted(self) -> bool:
        return (self.base_classes, self.image_classes) != (None, None)

    @property
    def for_images(self) -> "ModelConfig":
        """Without any case head."""
        return self if self.image_classes is None else replace(self, classes=self.image_classes, image_classes=None)

    @property
    def network_classes(self) -> tuple[str, ...]:
        return self.for_images.classes if self.base_classes is None else self.base_classes

    def open_labelled(
        self,
        data: Path | Sequence[File],
        table: Path | File | None,
        limits: Limits,
        scratch: Path | None = None,
        keep_going: Callable[[], None] = lambda: None,
    ) -> AbstractContextManager[LabelledSet]:
        """Open labelled data with the model's classes, or else its own, and cut any slides as its predictions do."""
        options: dict[str, Any] = {"preprocessing": self.preprocessing, "scratch": scratch, "keep_going": keep_going}
        return open_labelled(data, table, self.classes or None, self.tile_microns, limits, level=self.level, **options)

    def to_json(self) -> dict[str, Any]:
        """Lay the config out as timm does, so that `timm.create_model("local-dir:...")` opens the bundle."""
        return {
            "architecture": self.architecture,
            "num_classes": len(self.network_classes),
            "label_names": list(self.network_classes),
            "model_args": self.model_args,
            "pretrained_cfg": {
                "input_size": [3, self.preprocessing.height, self.preprocessing.width],
                "interpolation": self.preprocessing.interpolation,
                "crop_pct": 1.0,
                "crop_mode": "squash",
                "mean": list(self.mean),
                "std": list(self.std),
                "num_classes": len(self.network_classes),
            },
            "coverset": {
                "format_version": FORMAT_VERSION if self.is_adapted else 1,
                "colour": self.preprocessing.colour,
                "views": self.views,
                "tile_microns": self.tile_microns,
                **({} if self.base_classes is None else {"head_classes": list(self.for_images.classes)}),
                **({} if self.image_classes is None else {"case_classes": list(self.classes)}),
            },
        }

    def to_bytes(self) -> bytes:
        return (json.dumps(self.to_json(), indent=2) + "\n").encode()

    @classmethod
    def from_json(cls, config: dict[str, Any]) -> "ModelConfig":
        if "coverset" not in config:
            raise ValueError("it is a plain timm folder, which `coverset import` turns into a bundle")
        inputs, own = config["pretrained_cfg"], config["coverset"]
        if own["format_version"] > FORMAT_VERSION:
            raise ValueError("a newer version of Coverset wrote it")
        _, height, width = inputs["input_size"]
        image_classes = tuple(own.get("head_classes", config["label_names"]))
        return cls(
            architecture=config["architecture"],
            classes=tuple(own.get("case_classes", image_classes)),
            preprocessing=Preprocessing(height, width, inputs["interpolation"], own["colour"]),
            mean=tuple(inputs["mean"]),
            std=tuple(inputs["std"]),
            model_args=config["model_args"],
            views=own["views"],
            tile_microns=own.get("tile_microns"),
            base_classes=tuple(config["label_names"]) if "head_classes" in own else None,
            image_classes=image_classes if "case_classes" in own else None,
        )


@dataclass(frozen=True, eq=False)
class Bundle:
    """A bundle as it was when opened. The weights are held, so the fingerprint is that of what runs."""

    path: Path
    config: ModelConfig
    weights: bytes = field(repr=False)
    head: Head | None = field(default=None, repr=False)
    case_head: CaseHead | None = field(default=None, repr=False)

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        try:
            config = ModelConfig.from_json(json.loads((path / CONFIG_FILE).read_bytes()))
            head = None if config.base_classes is None else Head.from_bytes((path / HEAD_FILE).read_bytes())
            case_head = CaseHead.from_bytes((path / CASE_HEAD_FILE).read_bytes()) if config.level == "case" else None
            weights = (path / WEIGHTS_FILE).read_bytes()
        except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise damaged(path.name, error) from error
        with _OPENING:
            # Models on one base share one copy of its weights.
            weights = next((each.weights for each in _OPEN if each.weights == weights), weights)
            _OPEN.add(bundle := cls(path, config, weights, head, case_head))
        return bundle

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the weights, classes and preprocessing. Stored calibrations depend on these formulas."""
        if not self.config.is_adapted:
            return self.network_fingerprint
        digest = hashlib.sha256(json.dumps([self.network_fingerprint, self.config.classes]).encode())
        for head in filter(None, [self.head, self.case_head]):
            digest.update(b"".join(np.asarray(array).tobytes() for array in vars(head).values()))
        return digest.hexdigest()

    @cached_property
    def network_fingerprint(self) -> str:
        """The same for every head on one network."""
        config, inputs = self.config, self.config.preprocessing
        network = [
            config.architecture,
            config.model_args,
            config.network_classes,
            config.mean,
            config.std,
            config.views,
        ]
        reading = [inputs.height, inputs.width, inputs.interpolation, inputs.colour, config.tile_microns]
        digest = hashlib.sha256(json.dumps([network, reading], sort_keys=True).encode())
        digest.update(self.weights)
        return digest.hexdigest()


_OPEN: WeakSet[Bundle] = WeakSet()
_OPENING = threading.Lock()


def damaged(name: str, error: Exception) -> DamagedBundle:
    cause = error.strerror if isinstance(error, OSError) else f"{type(error).__name__}: {error}"[:200]
    return DamagedBundle(
        f"The bundle of model '{name}' can't be loaded ({cause}). Restore its folder or make it again."
    )
