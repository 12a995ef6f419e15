"""Everything that decides how a model is trained. No torch here, so that the CLI's help stays quick."""

from dataclasses import dataclass
from typing import Literal

from coverset.errors import InvalidInput
from coverset.images.preprocessing import ColourPolicy

Preset = Literal["default", "paper", "head-only"]
Precision = Literal["auto", "fp32", "bf16"]

DEIT_SIZES = {size: f"deit_{size}_patch16_224.fb_in1k" for size in ("tiny", "small", "base")}


@dataclass(frozen=True)
class Recipe:
    """The defaults are the default preset. docs/models.md describes the presets.

    An input size, colour policy or tile scale left as None is that of the bundle that training starts from, if any.
    """

    architectures: tuple[str, ...] = (DEIT_SIZES["tiny"],)
    input_size: int | None = None
    depth: int | None = None
    colour: ColourPolicy | None = None
    tile_microns: float | None = None
    views: int = 1
    head_only: bool = False
    head_noise: float = 0.0

    held_out_share: float = 0.0
    validation_share: float = 0.2
    folds: int = 1
    by_patient: bool = True

    epochs: int = 15
    patience: int | None = None
    batch_size: int = 32
    optimiser: Literal["adam", "adamw"] = "adamw"
    schedule: Literal["constant", "warm_then_decay"] = "warm_then_decay"
    learning_rate: float = 5e-4
    layer_decay: float | None = 0.85
    weight_decay: float = 0.05
    gradient_limit: float | None = 1.0
    label_smoothing: float = 0.05
    balance: bool = True

    turns: bool = True
    shift: float = 0.08
    stain: float = 0.05
    patch_share: float = 1.0
    merge: bool = True

    precision: Precision = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        counts = (self.epochs, self.batch_size, self.folds, self.depth, self.patience)
        needs_validation = self.folds > 1 or len(self.architectures) > 1 or self.patience or self.head_only
        rules = {
            "Name at least one architecture.": bool(self.architectures),
            "Epochs, batch size, folds, depth and patience must be at least 1.": all(
                count is None or count >= 1 for count in counts
            ),
            "The input size must be from 32 to 1024.": self.input_size is None or 32 <= self.input_size <= 1024,
            "Views must be 1, 2, 4 or 8.": self.views in (1, 2, 4, 8),
            "The learning rate must lie between 0 and 1.": 0 < self.learning_rate < 1,
            "The held-out and validation shares must be from 0 to 0.5.": all(
                0 <= share <= 0.5 for share in (self.held_out_share, self.validation_share)
            ),
            "The folds would overlap. Lower their number or the validation share.": self.folds * self.validation_share
            < 1.001,
            "This recipe makes choices on validation data, so it needs a validation share above 0.": (
                self.validation_share > 0 or not needs_validation
            ),
            "The patch share must be from 0.05 to 1.": 0.05 <= self.patch_share <= 1,
            "The stain jitter must be from 0 to 0.4.": 0 <= self.stain <= 0.4,
            "The seed must not be negative.": self.seed >= 0,
        }
        for message, holds in rules.items():
            if not holds:
                raise InvalidInput(message)


PRESETS: dict[Preset, Recipe] = {
    "default": Recipe(),
    # Narendra et al., "Ensuring Class-Conditional Coverage for Pathological Workflows".
    "paper": Recipe(
        input_size=224,
        head_noise=0.02,
        held_out_share=0.3,
        folds=5,
        epochs=100,
        patience=5,
        batch_size=512,
        optimiser="adam",
        schedule="constant",
        learning_rate=2e-4,
        layer_decay=None,
        weight_decay=5e-3,
        gradient_limit=None,
        label_smoothing=0.0,
        balance=False,
        turns=False,
        shift=0.0,
        stain=0.0,
        merge=False,
    ),
    "head-only": Recipe(head_only=True),
}
