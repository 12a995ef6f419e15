"""Writes a bundle, whole or not at all."""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch
from torch import Tensor

from coverset.errors import Conflict, ModelFailure
from coverset.model.bundle import CONFIG_FILE, WEIGHTS_FILE, ModelConfig
from coverset.model.training_hashes import TrainingHashes

CARD_FILE = "README.md"


def refuse_taken(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise Conflict(f"There is already a model named '{path.name}'. Choose another name.")


def save_bundle(
    path: Path,
    config: ModelConfig,
    state_dict: Mapping[str, Tensor],
    *,
    hashes: TrainingHashes | None,
    card: str,
    half: bool,
) -> None:
    """Save a timm model's `state_dict` as a new bundle. `half` stores the weights in fp16 if they fit in it."""
    refuse_taken(path)
    if not all(tensor.isfinite().all() for tensor in state_dict.values() if tensor.is_floating_point()):
        raise ModelFailure("Some weights are not numbers, so training diverged. Train with a lower learning rate.")
    weights = safetensors.torch.save({name: _stored(tensor, half) for name, tensor in state_dict.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".saving-", dir=path.parent) as scratch:
        # The scratch folder is private. One made inside it follows the umask, so a service's user can read it.
        draft = Path(scratch, "bundle")
        draft.mkdir()
        (draft / WEIGHTS_FILE).write_bytes(weights)
        (draft / CONFIG_FILE).write_text(json.dumps(config.to_json(), indent=2) + "\n")
        (draft / CARD_FILE).write_text(card, encoding="utf-8")
        if hashes is not None:
            hashes.save(draft)
        try:
            draft.rename(path)
        except OSError:
            refuse_taken(path)
            raise


def _stored(tensor: Tensor, half: bool) -> Tensor:
    # The copy also unties shared weights, which safetensors refuses.
    copy = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return copy.half() if half and copy.is_floating_point() and copy.half().isfinite().all() else copy
