"""What training reports while it runs, and when it is done."""

from dataclasses import dataclass

from coverset.model.bundle import ModelConfig


@dataclass(frozen=True)
class Validation:
    """`accuracy` is the mean over classes, with each patient counted once."""

    loss: float
    accuracy: float

    def __str__(self) -> str:
        return f"validation loss {self.loss:.3f}, balanced accuracy {self.accuracy:.1%}"


@dataclass(frozen=True)
class Run:
    """One architecture on one fold. `validation` is that of the weights that were kept."""

    architecture: str
    fold: int
    epochs: int
    validation: Validation | None


@dataclass(frozen=True)
class TrainingResult:
    """`images` counts the training, validation and held-out images of the model that was saved."""

    config: ModelConfig
    chosen: Run
    runs: tuple[Run, ...]
    images: tuple[int, int, int]
    notes: tuple[str, ...]
