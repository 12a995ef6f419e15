"""A model as data: a folder with timm's `config.json` and `model.safetensors`."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from coverset.errors import DamagedBundle
from coverset.images.preprocessing import Preprocessing

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
# For each view of an image: whether rows and columns swap, and which of the two then flip.
VIEWS = [(swap, axes) for swap in (False, True) for axes in ((), (0, 1), (0,), (1,))]


@dataclass(frozen=True)
class ModelConfig:
    """All that decides a model's output, apart from its weights.

    `views` is how many flips and quarter turns of an image are averaged. `tile_microns` is the side of the square
    of tissue that an image shows, and is absent for a model of single cells or of no fixed scale.
    """

    architecture: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    model_args: dict[str, Any] = field(default_factory=dict)
    views: int = 1
    tile_microns: float | None = None

    def to_json(self) -> dict[str, Any]:
        """Lay the config out as timm does, so that `timm.create_model("local-dir:...")` opens the bundle."""
        return {
            "architecture": self.architecture,
            "num_classes": len(self.classes),
            "label_names": list(self.classes),
            "model_args": self.model_args,
            "pretrained_cfg": {
                "input_size": [3, self.preprocessing.height, self.preprocessing.width],
                "interpolation": self.preprocessing.interpolation,
                "crop_pct": 1.0,
                "crop_mode": "squash",
                "mean": list(self.mean),
                "std": list(self.std),
                "num_classes": len(self.classes),
            },
            "coverset": {
                "format_version": FORMAT_VERSION,
                "colour": self.preprocessing.colour,
                "views": self.views,
                "tile_microns": self.tile_microns,
            },
        }

    @classmethod
    def from_json(cls, config: dict[str, Any]) -> "ModelConfig":
        if "coverset" not in config:
            raise ValueError("it is a plain timm folder, which `coverset import` turns into a bundle")
        inputs, own = config["pretrained_cfg"], config["coverset"]
        if own["format_version"] > FORMAT_VERSION:
            raise ValueError("a newer version of Coverset wrote it")
        _, height, width = inputs["input_size"]
        return cls(
            architecture=config["architecture"],
            classes=tuple(config["label_names"]),
            preprocessing=Preprocessing(height, width, inputs["interpolation"], own["colour"]),
            mean=tuple(inputs["mean"]),
            std=tuple(inputs["std"]),
            model_args=config["model_args"],
            views=own["views"],
            tile_microns=own.get("tile_microns"),
        )


@dataclass(frozen=True)
class Bundle:
    """A bundle as it was when opened. The weights are held, so the fingerprint is that of what runs."""

    path: Path
    config: ModelConfig
    weights: bytes = field(repr=False)

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        try:
            config = ModelConfig.from_json(json.loads((path / CONFIG_FILE).read_bytes()))
            return cls(path, config, (path / WEIGHTS_FILE).read_bytes())
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise damaged(path.name, error) from error

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the weights, classes and preprocessing. Stored calibrations depend on this formula."""
        config, inputs = self.config, self.config.preprocessing
        network = [config.architecture, config.model_args, config.classes, config.mean, config.std, config.views]
        reading = [inputs.height, inputs.width, inputs.interpolation, inputs.colour, config.tile_microns]
        digest = hashlib.sha256(json.dumps([network, reading], sort_keys=True).encode())
        digest.update(self.weights)
        return digest.hexdigest()


def damaged(name: str, error: Exception) -> DamagedBundle:
    cause = error.strerror if isinstance(error, OSError) else f"{type(error).__name__}: {error}"[:200]
    return DamagedBundle(
        f"The bundle of model '{name}' can't be loaded ({cause}). Restore its folder or make it again."
    )
